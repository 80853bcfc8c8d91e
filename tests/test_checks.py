"""Each check rejects a plugin that was built to break it, and a new project passes them all."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from helpers import write_file

import shiftbench
from shiftbench import InputError, TrainingError
from shiftbench.cli import main
from shiftbench.testing import CHECKS, CheckFailed, Trial, checks

pytestmark = pytest.mark.usefixtures("toys")

BROKEN = [
    (checks.light_import, "toy", "imports torch"),
    (checks.public_imports, "toy", r"shiftbench.errors.SettingError \(toy_plugins.py, line \d+"),
    (checks.config_round_trip, "toy-doubling", "rate has another value"),
    (checks.tiny_fit, "toy-diverging", "not finite"),
    (checks.reload, "toy-unsaved", "predicts differently"),
    (checks.resume, "toy-forgetful", "Resuming changed the tensor"),
    (checks.two_ranks, "toy-ranked", "Two ranks predict differently"),
    (checks.label_blindness, "toy-peeking", "labels permuted, the tensor"),
]


def test_every_check_has_its_broken_plugin():
    assert tuple(check for check, _, _ in BROKEN) == CHECKS


@pytest.mark.parametrize(("check", "name", "message"), BROKEN)
def test_a_check_rejects(check, name, message):
    with pytest.raises((CheckFailed, TrainingError), match=message):
        check(Trial(name, "trial"))


def test_ranks_that_hang_are_ended(monkeypatch):
    monkeypatch.setattr(checks, "_SECONDS_FOR_TWO_RANKS", 2)
    with pytest.raises(CheckFailed, match="hang"):
        checks.two_ranks(Trial("toy", "trial", method={"pause": 100}))


def test_the_command_runs_every_check_and_fails(capsys, monkeypatch):
    quick = tuple(check for check in CHECKS if check not in (checks.two_ranks, checks.light_import))
    monkeypatch.setattr("shiftbench.workflows.check.CHECKS", quick)
    assert main(["check", "toy-forgetful"]) == 1
    printed = capsys.readouterr()
    assert [line.split()[0] for line in printed.out.splitlines()].count("passed") == 5
    assert "FAILED  resume" in printed.out
    assert "failed 1 of 6 checks" in printed.err


def test_a_new_project_installs_and_passes_its_own_tests():
    project, site = shiftbench.new("my-method2"), Path("site").absolute()
    install = ["pip", "install", "--no-deps", "--no-build-isolation", "--target", site, "."]
    for line in (install, ["pytest"]):
        environment = os.environ | {"PYTHONPATH": str(site)}
        subprocess.run([sys.executable, "-m", *line], cwd=project, env=environment, check=True)
    release = yaml.safe_load((project / ".github/workflows/release.yml").read_text())
    assert (project / release["jobs"]["test"]["uses"]).is_file()
    assert (site / "shiftbench_my_method2/py.typed").is_file()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("MixStyle", "lower-case"),
        ("../x", "lower-case"),
        ("erm", "taken"),
        ("mine", "not an empty"),
    ],
)
def test_new_refuses_and_overwrites_nothing(name, message):
    notes = write_file("shiftbench-mine/README.md", "mine")
    with pytest.raises(InputError, match=message):
        shiftbench.new(name)
    assert notes.read_text() == "mine"
