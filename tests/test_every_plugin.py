"""Checks that run on every installed plugin."""

import random
import shutil
from pathlib import Path

import pytest
import torch
from helpers import demo_of, weights

import shiftbench
from shiftbench import registry

INSTALLED = [info.name for info in shiftbench.plugins() if info.plugin]
# A plugin that brings its own task also brings its own test of this, in that task's layout.
OF_CORE_TASKS = [
    name
    for name in INSTALLED
    if registry.load(registry.TASKS, registry.load_plugin(name).task).__module__.startswith(
        "shiftbench."
    )
]


def targets(task):
    """A few demo target images three times: labelled, with labels permuted, and without."""
    (full,) = task.demo().target
    images = sorted(path for path in full.rglob("*") if path.suffix in (".png", ".jpg"))
    images = images[:: len(images) // (5 if task.has_boxes else 30)]
    donors = {"true": images, "permuted": random.Random(0).sample(images, len(images))}
    for version in ("true", "permuted", "hidden"):
        for number, image in enumerate(images):
            copy = Path(version, f"{number}{image.suffix}")
            donor = donors[version][number] if version in donors else None
            if donor and not task.has_boxes:
                copy = copy.parent / donor.parent.name / copy.name
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(image, copy)
            if donor and task.has_boxes:
                shutil.copy(full / "Annotations" / f"{donor.stem}.xml", copy.with_suffix(".xml"))
        yield version


def answers(rows):
    return sorted((Path(row["path"]).name, *map(str, list(row.values())[1:])) for row in rows)


@pytest.mark.parametrize("name", OF_CORE_TASKS)
def test_target_labels_change_no_weight_and_no_prediction(name):
    plugin = registry.load_plugin(name)
    task = registry.load(registry.TASKS, plugin.task)()
    demo = task.demo()
    options = {
        **plugin.presets.get("demo", {}),
        "steps": 6,
        "backbone": "demo",
        "known": demo.known,
    }
    true, *others = (
        shiftbench.fit(name, source=demo.source, target=target, accelerator="cpu", **options)
        for target in targets(task)
    )
    assert true.predictions
    assert task.headline in true.metrics
    assert task.headline not in others[-1].metrics
    for other in others:
        torch.testing.assert_close(weights(other), weights(true), rtol=0, atol=0)
        assert answers(other.predictions) == answers(true.predictions)
    reloaded = shiftbench.evaluate(true, "true", accelerator="cpu")
    assert answers(reloaded.predictions) == answers(true.predictions)


@pytest.mark.gpu
@pytest.mark.parametrize("name", INSTALLED)
def test_runs_on_a_gpu_and_opens_on_a_cpu(name):
    run = shiftbench.fit(name, accelerator="gpu")
    task = registry.load(registry.TASKS, run.record["task"])()
    on_cpu = shiftbench.evaluate(run, demo_of(name).target, accelerator="cpu")
    assert on_cpu.metrics[task.headline] == pytest.approx(run.metrics[task.headline], abs=0.05)
