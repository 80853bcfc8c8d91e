import shutil

import pytest
import torch
from helpers import weights, write_domain

import shiftbench
from shiftbench import InputError
from shiftbench.nn import class_means
from shiftbench.nn.lars import LARS
from shiftbench_cow import functional
from shiftbench_cow.module import COWModule

SMALL = {"backbone": "demo", "image_size": 32, "steps": 2, "accelerator": "cpu"}


def at(*degrees):
    angles = torch.tensor(degrees).double().deg2rad()
    return torch.stack([angles.cos(), angles.sin()], 1)


@pytest.mark.parametrize(("temperature", "loss"), [(0.5, 0.361123), (0.07, 0.002677)])
def test_contrastive_loss_worked_example(temperature, loss):
    found = functional.supervised_contrastive(
        at(0, 90, 30, 120), torch.tensor([0, 1, 0, 1]), temperature
    )
    assert found.item() == pytest.approx(loss, abs=1e-6)


def test_sphere_geometry_worked_example():
    means = class_means(at(-10, 10, 70, 110, 170, 190), torch.tensor([0, 0, 1, 1, 2, 2]), 3)
    assert functional.sparsity_and_compactness(means) == pytest.approx((0.5, 0.015115), abs=1e-6)
    nearest = functional.distances(at(15, 25, 40), means).amin(1)
    assert nearest.tolist() == pytest.approx([0.017037, 0.046846, 0.116978], abs=1e-6)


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


def test_lars_worked_example():
    weight = torch.tensor([3.0, 4.0], requires_grad=True)
    weight.grad = torch.tensor([0.6, 0.8])
    LARS([weight], lr=0.5, decay=0.1).step()
    assert weight.tolist() == pytest.approx([2.9985, 3.9980], abs=1e-6)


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
    assert [run.record["stages"]["learn-1"]["step"] for run in (easy, impossible)] == [2, 6]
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
