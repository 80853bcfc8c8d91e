import numpy as np
import pytest
import torch
from helpers import assert_same_run, near, resumed, table

import shiftbench
from shiftbench_coral.functional import alignment, covariance, covariance_gap, logarithm

SOURCE = torch.tensor([[1, 0], [-1, 0], [0, 1], [0, -1]], dtype=torch.float64)
TARGET = torch.tensor([[2, 2], [-2, -2], [1, -1], [-1, 1]], dtype=torch.float64)


def test_closed_form():
    exact = alignment(SOURCE, TARGET, 0)
    assert exact[0].tolist() == near([2.121320, 0.707107])
    torch.testing.assert_close(covariance(SOURCE @ exact), covariance(TARGET))
    assert alignment(SOURCE, TARGET, 1)[0].tolist() == near([1.566287, 0.383071])


def test_closed_form_agrees_with_skada():
    from skada import CORALAdapter

    random = np.random.default_rng(0)
    source, target = (random.normal(size=(80, 5)) @ random.normal(size=(5, 5)) for _ in range(2))
    source, target = source - source.mean(0), target - target.mean(0)
    joined, domains = np.concatenate([source, target]), np.repeat([1, -1], 80)
    theirs = CORALAdapter(reg=None).fit_transform(joined, sample_domain=domains)[:80]
    ours = source @ alignment(torch.tensor(source), torch.tensor(target), 0).numpy()
    np.testing.assert_allclose(ours, theirs, atol=1e-8)


@pytest.mark.parametrize(
    ("scale", "logarithmic", "expected"),
    [(1, False, 1.388889), (1, True, 0.300283), (10, False, 13888.888889), (10, True, 0.300283)],
)
def test_penalties(scale, logarithmic, expected):
    assert covariance_gap(scale * SOURCE, scale * TARGET, logarithmic=logarithmic) == near(expected)


def test_the_logarithms_gradient_at_equal_eigenvalues():
    own = covariance(SOURCE).requires_grad_()
    ((logarithm(own, 0) - logarithm(covariance(TARGET), 0)).square().sum() / 16).backward()
    assert own.grad[0].tolist() == near([-0.259930, -0.129965])
    matrix = torch.tensor([[1.0, 0], [0, 4]], requires_grad=True)
    logarithm(matrix, 0).sum().backward()
    assert matrix.grad.flatten().tolist() == near([1, 0.462098, 0.462098, 0.25])


def test_the_logarithms_gradient_of_a_singular_covariance():
    rows = torch.randn(3, 6, generator=torch.Generator().manual_seed(0)).double().requires_grad_()
    assert torch.autograd.gradcheck(lambda x: logarithm(covariance(x), 1e-3), rows)


@pytest.mark.parametrize(("name", "options"), [("coral", {"select": "last"}), ("deep-coral", {})])
def test_aligning_helps_on_the_demo(name, options):
    metrics = shiftbench.fit(name, **options).metrics
    assert metrics["accuracy"] > metrics["source_only_accuracy"] + 0.03


def test_meca_picks_its_weight_by_entropy_and_resumes(tiny, monkeypatch):
    options = tiny | {"method": {"weights": [0.1, 50], "layer": "features", "width": 2}}
    run = resumed(monkeypatch, "meca", "align-2", 2, **options)
    assert_same_run(run, shiftbench.fit("meca", **options))
    rows = [row for row in table(run, "selection.csv") if row["stage"] == "weight"]
    assert [row["candidate"] for row in rows] == ["0.1", "50"]
    assert max(rows, key=lambda row: float(row["entropy"]))["kept"] == "True"


def test_a_batch_too_small_for_the_logarithm_is_refused(tiny):
    with pytest.raises(shiftbench.InputError, match="--batch-size 6"):
        shiftbench.fit("meca", **tiny | {"batch_size": 2})
