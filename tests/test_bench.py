"""`bench` from its options to its folder."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from helpers import COMMAND, assert_same_run, table, wait_for, write_domain, write_file, write_image

import shiftbench
from shiftbench import InputError
from shiftbench.cli import main
from shiftbench.config import BenchOptions
from shiftbench.grid.cells import choose_methods, lay_out, task_of
from shiftbench.grid.records import read_records
from shiftbench.grid.running import environments
from shiftbench.grid.search import trials

pytestmark = pytest.mark.usefixtures("toys", "colours")

TINY = {"data": "data", "backbone": "demo", "image_size": 32, "steps": 4, "batch_size": 6}


def test_a_killed_bench_repeats_no_finished_work(monkeypatch, capsys):
    write_file(
        "grid.yaml", "methods: [toy]\ndata: data\nseeds: [0, 1]\nmethod: {plain: true, pause: 0.05}"
    )
    monkeypatch.setenv("TOY_LOG", str(log := Path("log").absolute()))
    line = ["bench", "grid.yaml", "--checkpoint-seconds", "0", "--accelerator", "cpu"]
    process = subprocess.Popen([*COMMAND, *line])
    try:
        wait_for(lambda: log.exists() and log.read_text().count("step-4") == 3)
    finally:
        process.kill()
    assert process.wait() == -signal.SIGKILL
    assert main(line) == 0
    assert "2 of 4 runs are left" in capsys.readouterr().err
    assert log.read_text().count("step") - 4 * 8 in (0, 1)  # The step that was cut short.
    written = Path("runs/bench/table.csv").read_text()
    assert main(line) == 0
    assert "0 of 4 runs are left" in capsys.readouterr().err
    assert Path("runs/bench/table.csv").read_text() == written
    write_image("data/day/red/new.png")
    assert main(line) == 1
    assert "have changed" in capsys.readouterr().err


def test_sigterm_saves_the_running_cell(monkeypatch):
    monkeypatch.setenv("TOY_LOG", str(log := Path("log").absolute()))
    line = [
        "bench",
        "--methods",
        "toy",
        "--data",
        "data",
        "--steps",
        "99999",
        "--accelerator",
        "cpu",
    ]
    process = subprocess.Popen([*COMMAND, *line])
    try:
        wait_for(lambda: log.exists() and "step-3" in log.read_text())
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
    finally:
        process.kill()
    assert len(list(Path("runs/bench/cells").glob("*/run.json"))) == 1
    assert list(Path("runs/bench/cells").glob("*/work/first.ckpt"))


def test_an_error_or_a_crash_takes_only_its_own_cell(monkeypatch):
    monkeypatch.setenv("TOY_SIGNAL", "0:SIGKILL:step-9")
    methods = [
        {"plugin": "toy", "name": "crash", "steps": 10},
        {"plugin": "toy", "method.nan_at": 2},
        "toy",
    ]
    result = shiftbench.bench(methods=methods, data="data", target="NIGHT", seeds=0, baseline="toy")
    assert [record.method for record in result.records] == ["toy"]
    assert "died" in result.failures["crash on night, seed 0"]
    assert "not finite" in result.failures["toy nan_at=2 on night, seed 0"]
    assert "failed, and are left out: 2" in (result.path / "table.md").read_text()
    assert read_records(result.path / "records.json") == result.records


def test_cells_share_a_source_model_that_is_each_ones_own():
    methods = ["erm", "toy-source-model", {"plugin": "toy-source-model", "method.lr": 0.01}]
    result = shiftbench.bench(methods=methods, target="night", seeds=1, val_checks=2, **TINY)
    assert len(list(result.path.glob("shared/*/erm-*"))) == 2
    runs = [shiftbench.Run(result.path / record.folder) for record in result.records]
    assert runs[0].record["stages"] == runs[1].record["stages"] != runs[2].record["stages"]
    alone = shiftbench.fit("toy-source-model", target="night", seed=1, val_checks=2, **TINY)
    assert_same_run(alone, runs[1])


def test_a_search_through_submitit():
    search = {"method.stop_at": [1, -1]}
    options = {"data": "data", "target": "night", "seeds": 0, "method.plain": True, "steps": 20}
    result = shiftbench.bench(
        methods="toy", search=search, cluster="local", jobs=2, oracle=True, **options
    )
    short, long = result.records
    assert short.score < long.score == 1
    row = table(result.path, "table.csv")[0]
    assert float(row["mean"]) == float(row["ORACLE_mean"]) == long.metrics["accuracy"]
    assert len(list(result.path.glob("logs/*_result.pkl"))) == 2
    assert "(chosen)" in (result.path / "report.html").read_text()


def cells(*methods, **options):
    own = {name: options.pop(name) for name in BenchOptions.model_fields if name in options}
    asked = BenchOptions(methods=methods, **own)
    rows, baseline = choose_methods(asked, {**options, "method": {}})
    return lay_out(asked, rows, task_of(rows)), baseline


@pytest.mark.parametrize(
    ("options", "targets"),
    [
        ({"data": "data"}, ["day", "dusk", "night"]),
        ({"data": "data", "source": "Day"}, ["dusk", "night"]),
        ({"data": "data", "benchmark": "toy-benchmark"}, ["away"]),
        ({"source": "data/day", "target": ["data/dusk", "data/night"]}, ["dusk", "night"]),
        ({}, ["demo"]),
    ],
)
def test_the_targets(options, targets):
    write_domain("data/dusk")
    assert [cell.target for cell in cells("erm", seeds=[0, 0], **options)[0]] == targets


def test_a_declared_baseline_is_added_with_the_same_network_and_length():
    (added, own), baseline = cells(
        "{plugin: toy-rival, steps: 7}", seeds=0, target="day", data="data"
    )
    assert (baseline, added.method, own.method) == ("erm", "erm", "toy-rival steps=7")
    assert (added.config.steps, added.config.image_size) == (7, 16)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["erm", "erm"]}, "twice"),
        ({"methods": ["erm", "faster-rcnn"]}, "one task"),
        ({"methods": "erm", "seed": 1}, "--seeds"),
        ({"methods": "erm", "stepz": 1}, "Did you mean 'steps'"),
        ({"methods": "erm", "baseline": "x"}, "not one of"),
        ({"methods": "erm", "search": {"seed": [1, 2]}}, "not seed"),
        ({"methods": "erm", "search": {"method.lr": 3}}, "needs a list"),
        ({"methods": "erm", "search": {"method.lr": [1, -1]}}, "--method.lr"),
        ({"methods": "erm", "search": {"steps": [1, 2]}, "select": "last"}, "needs a rule"),
        (
            {"methods": "erm", "search": {"method.lr": {"uniform": [1, 2]}}, "trials": 10**9},
            "limit",
        ),
        ({"methods": "erm", "out": "data"}, "not from `bench`"),
        ({"plugin": "erm"}, "--methods"),
    ],
)
def test_mistakes_show_before_anything_runs(options, message):
    with pytest.raises(InputError, match=message):
        shiftbench.bench(**options)
    assert not os.path.exists("runs")


def test_trials():
    assert len(trials({"steps": [1, 2], "method.lr": [1, 2, 3]}, None, 99)) == 6
    search = {"method.lr": {"log-uniform": ["1e-5", 0.1]}, "method.hue": {"uniform": [0.2, 0.3]}}
    many = trials(search, 200, 999)
    assert trials(search, None, 999) == many[:20]
    assert all(0.2 <= trial["method.hue"] <= 0.3 for trial in many)
    assert 80 < sum(trial["method.lr"] < 1e-3 for trial in many) < 120


def test_each_worker_gets_its_own_gpus():
    def gpus(*arguments):
        return [share.get("CUDA_VISIBLE_DEVICES") for share in environments(*arguments)]

    assert gpus(None, 2, ["4", "5", "6", "7", "8"]) == ["4,5", "6,7"]
    assert gpus(3, 1, ["0", "1"]) == ["0", "1", "0"]
    assert gpus(None, 1, []) == [None]
