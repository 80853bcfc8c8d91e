import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from helpers import flags, write_file

import shiftbench
from shiftbench import registry
from shiftbench.cli import main


def install(monkeypatch, distribution, entry_points, source=""):
    folder = Path(f"site-{distribution}").absolute()
    info = folder / f"{distribution}-1.0.dist-info"
    write_file(info / "METADATA", f"Name: {distribution}\nVersion: 1.0\n")
    write_file(info / "entry_points.txt", f"[shiftbench.plugins]\n{entry_points}\n")
    write_file(folder / f"{distribution}.py", source)
    monkeypatch.syspath_prepend(folder)


def printed_config(capsys, *arguments):
    assert main(["fit", *arguments, "--print-config"]) == 0
    return yaml.safe_load(capsys.readouterr().out)


@pytest.mark.parametrize(
    "arguments",
    [
        ["--help"],
        ["plugins"],
        ["fit", "--plugin", "erm", "--help"],
        ["bench", "--help"],
    ],
    ids=" ".join,
)
def test_help_imports_nothing_heavy(arguments):
    line = [sys.executable, "-X", "importtime", "-m", "shiftbench", *arguments]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    imported = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
    assert "pydantic" in imported
    assert not imported & {"torch", "numpy", "lightning", "PIL"}


def test_help_shows_the_presets_defaults(capsys):
    with pytest.raises(SystemExit):
        main(["fit", "--plugin", "faster-rcnn", "--preset", "paper", "--help"])
    text = " ".join(capsys.readouterr().out.split())
    assert "--method.head mlp|c4" in text
    assert "[70000]" in text


def test_flags_override_yaml_which_overrides_the_preset(capsys):
    write_file(
        "c.yaml", "plugin: erm\npreset: paper\nsource: a\nseed: 3\nmethod:\n  lr: 1e-2\n  hue: 0.1"
    )
    config = printed_config(capsys, "--config", "c.yaml", "--method.hue", "0.2", "--known", "2")
    assert (config["seed"], config["steps"], config["known"]) == (3, 30_000, 2)
    assert config["source"] == [str(Path("a").absolute())]
    method = config["method"]
    assert (method["lr"], method["hue"], method["optimizer"]) == (0.01, 0.2, "sgd")


def test_a_printed_config_reads_back(capsys):
    config = printed_config(capsys, "--plugin", "faster-rcnn", "--preset", "paper", "--source", "a")
    write_file("c.yaml", yaml.safe_dump(config))
    assert printed_config(capsys, "--config", "c.yaml") == config


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit", "Name a method"),
        ("fit --plugin prob", "Did you mean 'probe'"),
        ("fit --plugin erm --method.jiter 1", "Did you mean '--method.jitter'"),
        ("fit --plugin erm --steps 0", "--steps: Input should be greater"),
        ("fit --plugin erm --method.lr nan", "--method.lr"),
        ("fit --plugin erm --config typo.yaml", "Did you mean 'steps'"),
        ("fit --plugin erm --config absent.yaml", "No such file"),
        ("fit --plugin erm --source absent", "absent does not exist"),
        ("fit --plugin erm --backbone resnet188", "Did you mean 'resnet18'"),
        ("fit --plugin erm --num-nodes 2", "torchrun"),
        ("evaluate . --target x", "not a run folder"),
    ],
)
def test_mistakes_get_a_short_message(capsys, arguments, message):
    write_file("typo.yaml", "stepps: 3")
    assert main(arguments.split()) == 2
    assert message in capsys.readouterr().err


def test_a_broken_plugin_breaks_no_other(monkeypatch, capsys):
    install(monkeypatch, "shattered", "shattered = shattered:plugin", "import no_such_module")
    install(
        monkeypatch,
        "future",
        "future = future:plugin",
        (
            "from shiftbench import Plugin\nplugin = Plugin(api_version=9, summary='', task='', "
            "setting='stream', model='', stages='')"
        ),
    )
    assert main(["plugins"]) == 0
    listing = capsys.readouterr().out
    assert "shattered 1.0 is broken: ModuleNotFoundError" in listing
    assert "needs plugin API 9" in listing
    assert "Source-only training" in listing
    assert main(["fit", "--plugin", "shattered"]) == 2
    assert main(["fit", "--plugin", "erm", "--print-config"]) == 0


def test_a_name_used_twice_names_both_owners(monkeypatch, capsys):
    install(monkeypatch, "rival", "erm = rival:plugin")
    assert main(["fit", "--plugin", "erm"]) == 2
    assert "rival 1.0 and shiftbench" in capsys.readouterr().err


def test_a_missing_plugin_gets_its_install_command(monkeypatch, capsys):
    monkeypatch.setitem(registry.FIRST_PARTY, "absent", ("style", "absent"))
    assert main(["fit", "--plugin", "absent"]) == 2
    assert "pip install . ./plugins/style ./plugins/absent" in capsys.readouterr().err


def test_fit_evaluate_predict(tiny, capsys):
    assert main(["fit", *flags(plugin="erm", out="run", **tiny)]) == 0
    run = shiftbench.Run("run")
    assert f"{run.metrics['accuracy']:.4f}" in capsys.readouterr().out
    assert main(["evaluate", "run", *flags(target=tiny["target"], out="again")]) == 0
    assert Path("again/predictions.csv").read_text() == Path("run/predictions.csv").read_text()
    assert main(["predict", "run", str(tiny["target"] / "red/0.png"), "--out", "one.jsonl"]) == 0
    row = json.loads(Path("one.jsonl").read_text())
    (stored,) = (found for found in run.predictions if found["path"] == row["path"])
    assert row["prediction"] == stored["prediction"]
    assert row["score"] == pytest.approx(float(stored["score"]), abs=0.02)


def test_demo_runs_offline_and_shows_a_shift(capsys):
    assert main(["demo"]) == 0
    assert "erm" in capsys.readouterr().out
    assert 'href="./erm/report.html"' in Path("runs/demo/report.html").read_text()
    for name, metric in (("erm", "accuracy"), ("faster-rcnn", "map50")):
        metrics = shiftbench.Run(f"runs/demo/{name}").metrics
        assert metrics[f"source_val_{metric}"] > 0.85
        assert 0.25 < metrics[metric] < metrics[f"source_val_{metric}"] - 0.03


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("be", "bench"),
        ("fit --plugin er", "erm"),
        ("fit --plugin erm --method.sm", "--method.smoothing"),
        ("fit --plugin missing --select ora", "oracle"),
        ("check fas", "faster-rcnn"),
    ],
)
def test_completion_in_bash(typed, offered):
    script = """
        eval "$(shiftbench completion bash)"
        export COMP_LINE="shiftbench $1" COMP_TYPE=9
        export COMP_POINT=${#COMP_LINE}
        $(complete -p shiftbench | awk '{print $(NF - 1)}') shiftbench 2>/dev/null
        echo ${COMPREPLY[@]}
    """
    path = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}
    done = subprocess.run(["bash", "-c", script, "-", typed], capture_output=True, env=path)
    assert done.stdout.decode().split() == [offered]
