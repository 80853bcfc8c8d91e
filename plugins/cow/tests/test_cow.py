import shutil

import pytest
import torch
from helpers import weights, write_domain

import shiftbench
from shiftbench import InputError
from shiftbench_cow import functional
from shiftbench_cow.module import COWModule

SMALL = {"backbone": "demo", "image_size": 32, "steps": 2, "accelerator": "cpu"}


@pytest.mark.parametrize(
    ("theta", "phi", "tau"),
    [
        (0.2, 0.1, 0.101799),
        (0.25, 0.1, 0.125125),
        (0.3, 0.1, 0.144666),
        (0.4, 0.04, 0.156566),
        (0.05, 0.1, 0),
        (0.3, 0, 0),
    ],
)
def test_threshold_worked_example(theta, phi, tau):
    assert functional.radius(theta, phi, 5) == pytest.approx(tau, abs=1e-6)


@pytest.mark.parametrize(("classes", "quota"), [(11, 181), (16, 125), (21, 95)])
def test_memory_quotas(classes, quota):
    labels = torch.arange(300 * classes) % classes
    kept = functional.thinned(labels, 2000)
    assert len(set(kept)) == len(kept)
    assert labels[kept].bincount().tolist() == [quota] * classes


def test_episode_sizes():
    assert functional.episode_sizes(21, (), 0) == [11, 5, 5]
    assert functional.episode_sizes(3, (), 0) == [2, 1]
    assert functional.episode_sizes(4, (), 6) == [4]
    for asked, message in (((2, 1), "adds up to 3"), ((1, 3), "at least two")):
        with pytest.raises(InputError, match=message):
            functional.episode_sizes(4, asked, 0)


@pytest.mark.parametrize(
    ("variant", "expected"),
    [
        ("cow", [(44, 0.05), (64, 0.072727), (84, 0.095455), (104, 0.118182)]),
        ("no-replay", [(44, 0.05), (20, 0.072727), (20, 0.095455), (20, 0.118182)]),
        ("nno", [(44, 0.05)]),
    ],
)
def test_batches_and_rates_grow_with_the_classes(monkeypatch, variant, expected):
    seen, losses = [], COWModule.losses

    def watch(self, batch):
        assert set(batch.labels.bincount().tolist()) <= {0, 2}
        seen.append(
            (2 * len(batch.labels), round(self.trainer.optimizers[0].param_groups[0]["lr"], 6))
        )
        return losses(self, batch)

    monkeypatch.setattr(COWModule, "losses", watch)
    method = {
        "variant": variant,
        "episodes": [11, 5, 5, 5],
        "cap": 1,
        "warmup_steps": 0,
        "memory": 52,
    }
    source = write_domain("s", [f"class {number}" for number in range(26)], 3)
    run = shiftbench.fit(
        "cow", preset="paper", source=source, **(SMALL | {"steps": 1}), method=method
    )
    assert seen == expected
    assert len(weights(run)["memory_labels"]) == (0 if variant == "no-replay" else 52)
    assert weights(run)["threshold"] < 0


def test_an_episode_ends_at_its_first_passing_check_or_at_the_cap():
    def fit(margin):
        method = {"margin": margin, "check_every": 1, "cap": 3}
        return shiftbench.fit("cow", source=write_domain("s"), known=2, **SMALL, method=method)

    easy, impossible = fit(0), fit(1e9)
    assert [run.record["stages"]["learn-1"]["steps"] for run in (easy, impossible)] == [2, 6]
    assert ["reached its cap" in " ".join(run.notes) for run in (easy, impossible)] == [False, True]


def test_classes_are_added_to_a_finished_run_without_its_source():
    target = write_domain("t", ["blue", "green", "grey", "red"], 4)
    first = shiftbench.fit(
        "cow", source=write_domain("s", ["green", "red"]), target=target, **SMALL
    )
    shutil.rmtree("s")
    later = {"source": write_domain("more", ["blue", "RED"]), "target": target, **SMALL}
    second = shiftbench.fit("cow", init=first, **later)
    assert second.classes == ("green", "red", "blue")
    assert weights(second)["memory_labels"].bincount().tolist() == [10, 10, 10]
    assert second.metrics["accuracy_without_rejection"] == second.metrics["unk"] == 1
    assert second.metrics["owr_h"] == second.metrics["episode_1_owr_h"]
    with pytest.raises(InputError, match="already has every class"):
        shiftbench.fit("cow", init=second, **later)
