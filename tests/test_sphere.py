import pytest
import torch

from shiftbench.nn import class_means, sphere
from shiftbench.nn.lars import LARS


def at(*degrees):
    angles = torch.tensor(degrees).double().deg2rad()
    return torch.stack([angles.cos(), angles.sin()], 1)


@pytest.mark.parametrize(("temperature", "loss"), [(0.5, 0.361123), (0.07, 0.002677)])
def test_contrastive_loss_worked_example(temperature, loss):
    found = sphere.supervised_contrastive(
        at(0, 90, 30, 120), torch.tensor([0, 1, 0, 1]), temperature
    )
    assert found.item() == pytest.approx(loss, abs=1e-6)


def test_sphere_geometry_worked_example():
    means = class_means(at(-10, 10, 70, 110, 170, 190), torch.tensor([0, 0, 1, 1, 2, 2]), 3)
    assert sphere.sparsity_and_compactness(means) == pytest.approx((0.5, 0.015115), abs=1e-6)
    nearest = sphere.distances(at(15, 25, 40), means).amin(1)
    assert nearest.tolist() == pytest.approx([0.017037, 0.046846, 0.116978], abs=1e-6)


def test_lars_worked_example():
    weight = torch.tensor([3.0, 4.0], requires_grad=True)
    weight.grad = torch.tensor([0.6, 0.8])
    LARS([weight], lr=0.5, decay=0.1).step()
    assert weight.tolist() == pytest.approx([2.9985, 3.9980], abs=1e-6)


@pytest.mark.parametrize(
    ("theta", "phi", "alpha"), [(0.5, 0.015115, 0.057525), (0.05, 0.1, 0), (0.3, 0, 0), (0, 0.1, 0)]
)
def test_self_paced_radius_worked_example(theta, phi, alpha):
    assert sphere.self_paced_radius(theta, phi) == pytest.approx(alpha, abs=2e-6)


def test_the_covering_radius_holds_95_percent():
    means, embeddings = at(0, 180), at(*range(1, 81))
    inside = sphere.distances(embeddings, means).amin(1) < sphere.covering_radius(embeddings, means)
    assert 76 <= inside.sum() <= 77
    assert sphere.covering_radius(means, means) == 0.5
