"""`pytest -m gpu`: every plugin on one CUDA device."""

import warnings
from typing import get_args

import pytest
import torch
from helpers import demo_of, resumed, weights

import shiftbench
from shiftbench import registry
from shiftbench.engine.training import Training
from shiftbench.testing import Trial

pytestmark = pytest.mark.gpu

PLUGINS = registry.plugin_names()
VARIANTS = [
    (name, variant)
    for name in PLUGINS
    if (field := registry.load_plugin(name).config.model_fields.get("variant"))
    for variant in get_args(field.annotation)
    if variant not in (field.default, "clip")
]
# torchvision's box sampling and eigendecompositions wait; and so does SHOT, to cluster each epoch.
WAITING = {"faster-rcnn", "oshot", "meca", "shot"}


@pytest.fixture
def waits(monkeypatch):
    """The lines at which a training step, after a stage's first, made the host wait."""
    found, start, end = set(), Training.on_train_batch_start, Training.on_train_batch_end

    def watch(self, *arguments):
        start(self, *arguments)
        torch.cuda.set_sync_debug_mode("warn" if self._module.global_step else "default")

    def stop(self, *arguments):
        torch.cuda.set_sync_debug_mode("default")
        end(self, *arguments)

    def note(message, category, file, line, *_):
        if "synchronizing CUDA operation" in str(message):
            found.add(f"{file}:{line}")

    monkeypatch.setattr(Training, "on_train_batch_start", watch)
    monkeypatch.setattr(Training, "on_train_batch_end", stop)
    with warnings.catch_warnings(action="always"):
        warnings.showwarning = note
        yield found
    torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("name", PLUGINS)
def test_a_run_opens_on_a_cpu(name):
    run = shiftbench.fit(name, accelerator="gpu", steps=100)
    headline = registry.load(registry.TASKS, run.record["task"]).headline
    on_cpu = shiftbench.evaluate(run, demo_of(name).target, accelerator="cpu")
    assert run.record["hardware"]["device"] == torch.cuda.get_device_name()
    assert on_cpu.metrics[headline] == pytest.approx(run.metrics[headline], abs=0.05)


@pytest.mark.parametrize(("name", "variant"), [*((name, None) for name in PLUGINS), *VARIANTS])
def test_no_step_waits_for_the_gpu(name, variant, waits):
    method = {"variant": variant} if variant else {}
    assert Trial(name, "trial", accelerator="gpu", batch_size=24, method=method).run.predictions
    assert bool(waits) == (name in WAITING and variant != "shot-im"), waits


def test_a_stopped_run_resumes(tiny, monkeypatch):
    options = tiny | {"accelerator": "gpu", "precision": 32, "method": {"optimizer": "sgd"}}
    again, unbroken = (
        resumed(monkeypatch, "erm", "erm", 2, **options),
        shiftbench.fit("erm", **options),
    )
    torch.testing.assert_close(weights(again), weights(unbroken), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("options", [{"precision": 16}, {"precision": 32}, {"compile": True}])
def test_other_arithmetic_learns_too(options):
    run = shiftbench.fit("erm", accelerator="gpu", **options)
    assert run.metrics["source_val_accuracy"] > 0.8


def test_auto_chooses_and_exports():
    run = shiftbench.auto(accelerator="gpu")
    assert run.metrics["accuracy"] >= run.metrics["source_only_accuracy"]
    assert shiftbench.export(run, "model.pt2").difference < 1e-3
