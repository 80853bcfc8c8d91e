"""Every installed plugin passes `shiftbench check`."""

import pytest
from helpers import demo_of

import shiftbench
from shiftbench import registry
from shiftbench.testing import CHECKS, Trial


@pytest.fixture(scope="module", params=registry.plugin_names())
def trial(request, tmp_path_factory):
    return Trial(request.param, tmp_path_factory.mktemp("trial"))


@pytest.mark.parametrize("check", CHECKS)
def test_conformance(trial, check):
    check(trial)


@pytest.mark.gpu
def test_runs_on_a_gpu_and_opens_on_a_cpu(trial):
    run, headline = shiftbench.fit(trial.name, accelerator="gpu"), trial.task.headline
    on_cpu = shiftbench.evaluate(run, demo_of(trial.name).target, accelerator="cpu")
    assert on_cpu.metrics[headline] == pytest.approx(run.metrics[headline], abs=0.05)
