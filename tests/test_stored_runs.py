"""A run that a release stored opens in every later one, and still gives the same answers."""

import json

import pytest
from stored_runs import STORED, answers, unpack

import shiftbench
from shiftbench import registry
from shiftbench.grid.records import Record
from shiftbench.runs import FORMAT_VERSION


@pytest.mark.parametrize(
    "path", sorted(STORED.glob("*/*.json")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_a_stored_run_opens_and_predicts_as_it_did(path, tmp_path):
    stored = json.loads(path.read_text())
    run = shiftbench.Run(unpack(stored, tmp_path / "run"))
    assert Record.of(run, "method", "target").metrics == stored["files"]["metrics.json"]
    for found, expected in zip(answers(run, tmp_path / "images"), stored["answers"], strict=True):
        assert found == [x if isinstance(x, str) else pytest.approx(x, rel=1e-2) for x in expected]


def test_every_plugin_has_a_stored_run_of_this_format():
    stored = {path.stem for path in STORED.glob(f"format-{FORMAT_VERSION}/*.json")}
    assert stored >= set(registry.plugin_names())
