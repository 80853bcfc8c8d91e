"""The manual's commands run, on small stand-ins for the data that they name."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
import yaml
from helpers import write_domain, write_file

import shiftbench
from shiftbench.cli import main
from shiftbench.cli.parsing import parse
from shiftbench.config import BenchOptions
from shiftbench.grid.cells import choose_methods
from shiftbench.grid.records import read_records
from shiftbench.options import merge, resolve

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("plugins/*/README.md")]
SMALL = ["--backbone", "demo", "--image-size", "32"]
SHORT = [*SMALL, "--steps", "2", "--batch-size", "6"]
# No network is reached, and the grid is one that a test can wait for.
SHRINKING = {"inspect": SMALL, "auto": SMALL, "fit": SHORT, "bench": [*SHORT, "--seeds", "0"]}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    for block in blocks(page, "sh"):
        for line in block.replace("\\\n", " ").splitlines():
            if found := re.search(r"(^|&& |-m |    )shiftbench ([^|]*)", line):
                yield shlex.split(found[2], comments=True)


def follow(tutorial):
    for command in commands(ROOT / "docs/tutorials" / tutorial):
        if "adain-dg" in command:
            command[command.index("adain-dg")] = (
                "{plugin: adain-dg, method.style_encoder: backbone}"
            )
        assert main([*command, *SHRINKING.get(command[0], ())]) == 0, command
        yield command


def test_the_engineers_tutorial():
    write_domain("photos")
    write_domain("checked", ["red", "green", "other"])
    for number, path in enumerate(write_domain("unsorted").glob("*/*.png")):
        write_file(f"deployment/{number}.png", "").write_bytes(path.read_bytes())
    assert [command[0] for command in follow("engineer.md")][-1] == "export"
    assert {"os_star", "unk"} <= set(
        yaml.safe_load(Path("runs/site-checked/metrics.json").read_text())
    )
    assert Path("site.onnx").exists()


def test_the_researchers_tutorial():
    for domain in ("photo", "sketch"):
        write_domain(f"pacs/{domain}")
    assert len(list(follow("researcher.md"))) == 3
    assert len(read_records("runs/pacs/records.json")) == 6
    assert "ORACLE" in Path("runs/tuned/table.tex").read_text()


def test_the_authors_tutorial_takes_under_sixty_lines(monkeypatch):
    sources = [
        block.partition("\n") for block in blocks(ROOT / "docs/tutorials/author.md", "python")
    ]
    assert sum(source.count("\n") for _, _, source in sources) < 60
    for command in follow("author.md"):
        if command[0] == "new":
            for name, _, source in sources:
                Path(name.removeprefix("# ")).write_text(source)
            # What `pip install -e` does.
            site = Path("shiftbench-mixstyle/src").absolute()
            write_file(site / "mixstyle-1.dist-info/METADATA", "Name: mixstyle\nVersion: 1\n")
            entry = "[shiftbench.plugins]\nmixstyle = shiftbench_mixstyle:plugin\n"
            write_file(site / "mixstyle-1.dist-info/entry_points.txt", entry)
            monkeypatch.syspath_prepend(site)
    plain, mixed = read_records("runs/mixstyle/records.json")
    assert (plain.method, mixed.method) == ("erm", "mixstyle")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_other_command_is_valid(page):
    for command in commands(page):
        options = parse(command)
        if options.pop("command") == "fit":
            options.pop("init", None)
            assert resolve(options).plugin == options["plugin"]


GRIDS = [path.read_text() for path in sorted(ROOT.glob("benchmarks/grids/*.yaml"))]


@pytest.mark.parametrize(
    "grid", [*GRIDS, *blocks(ROOT / "docs/bench.md", "yaml")], ids=lambda grid: grid.split()[-1]
)
def test_every_grid_is_valid(grid):
    common = merge(yaml.safe_load(grid), {"data": "data"})
    asked = BenchOptions(**{n: common.pop(n) for n in BenchOptions.model_fields if n in common})
    methods, _ = choose_methods(asked, common)
    assert len({resolve(method.options) for method in methods}) == len(asked.methods)


def test_the_results_page_is_that_of_the_records_and_has_every_plugin():
    script = runpy.run_path(str(ROOT / "benchmarks/results_page.py"))
    assert script["page"]() == script["PAGE"].read_text(encoding="utf-8")
    measured = {r.plugin for path in script["RESULTS"].glob("*.json") for r in read_records(path)}
    assert measured >= {*shiftbench.registry.FIRST_PARTY, "erm", "probe", "faster-rcnn"}
