import math
import shutil

import pytest
import torch
from helpers import weights, write_domain
from hypothesis import given
from hypothesis import strategies as st

import shiftbench
from shiftbench import InputError
from shiftbench_resend.config import ReSeNDConfig
from shiftbench_resend.functional import normality, pair_loss, r_squared, scramble
from shiftbench_resend.network import Relation
from shiftbench_resend.pairs import PairSampler

SMALL = {"backbone": "demo", "image_size": 32, "steps": 2, "batch_size": 8, "accelerator": "cpu"}


def fit(known=None, init=None, source="s", **method):
    return shiftbench.fit(
        "resend", source=source, target="t", known=known, init=init, method=method, **SMALL
    )


@pytest.fixture
def _letters():
    write_domain("s", "abcde", 4)
    write_domain("t", "abcx", 3)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"loss": "bce"}, 0.6794),
        ({"loss": "softmax"}, 0.6794),
        ({"loss": "focal"}, 0.0833),
        ({"loss": "focal", "focal_on": "softmax"}, 0.0833),
        ({"loss": "mse"}, 1.0817),
        ({"loss": "hinge"}, 0.0417),
    ],
)
def test_losses_worked_example(options, expected):
    config = ReSeNDConfig(**options)
    outputs = torch.tensor([[0.2, 0], [-0.1, 0], [0.005, 0]])[:, : config.outputs]
    loss = pair_loss(outputs, torch.tensor([True, True, False]), config)
    assert loss.item() == pytest.approx(expected, abs=1e-4)


def test_r_squared_worked_example():
    angles = torch.tensor([0, 60, 120, 180.0]).deg2rad()
    points, same = torch.stack([angles.cos(), angles.sin()], 1), torch.arange(4) < 2
    assert r_squared(points, same) == pytest.approx(0.692308, abs=1e-6)
    assert math.isnan(r_squared(points, torch.ones(4, dtype=torch.bool)))
    assert math.isnan(r_squared(torch.ones(4, 2), same))


def test_normality_worked_example():
    similarities = torch.tensor([[2.0, 2, 0], [1, -2, -2]])
    assert normality(similarities)[1].tolist() == pytest.approx([0.4683, 0.9094], abs=1e-4)
    assert normality(similarities, softmax=False)[1].tolist() == [2, 1]


def test_pair_sampling_worked_example():
    labels = torch.tensor([0, 1, 0, 2, 1, 0])
    sampler = PairSampler(labels, negatives=20, batch_size=189, seed=0)
    first, second = labels[sampler(0)].T
    assert (sampler.pass_length, (first == second).sum()) == (189, 9)
    assert first.bincount().tolist() == [63, 63, 63]
    assert not torch.equal(sampler(0), sampler(1))


@given(st.lists(st.integers(1, 5), min_size=2, max_size=5), st.integers(1, 3), st.integers(1, 50))
def test_every_image_is_an_anchor_in_each_pass(sizes, negatives, batch_size):
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    sampler = PairSampler(labels, negatives, batch_size, seed=1)
    steps = math.ceil(sampler.pass_length / batch_size)
    pairs = torch.cat([sampler(step) for step in range(steps)])[: sampler.pass_length]
    assert torch.equal(sampler(0), PairSampler(labels, negatives, batch_size, seed=1)(0))
    anchors, partners = pairs[labels[pairs[:, 0]] == labels[pairs[:, 1]]].T
    assert len(anchors) == len(sizes) * max(sizes)
    assert set(anchors.tolist()) == set(range(len(labels)))
    assert torch.equal(anchors == partners, torch.tensor(sizes)[labels[anchors]] == 1)


def test_the_published_network_size():
    with torch.device("meta"):
        relation = Relation(512, 768, 4, 12, 1, torch.float32)
    assert sum(parameter.numel() for parameter in relation.parameters()) == 28_944_896


def test_the_relation_is_symmetric_and_its_grid_matches_single_pairs():
    relation, (features, prototypes) = Relation(6, 8, 2, 2, 1, torch.float32), torch.randn(2, 3, 6)
    grid = relation.similarities(features, prototypes)
    torch.testing.assert_close(grid, relation.similarities(prototypes, features).T)
    pair = torch.stack([features[2], prototypes[1]])[None]
    torch.testing.assert_close(grid[2, 1], relation(pair)[0, 0])


def test_scrambling_keeps_each_pairs_geometry():
    pairs = torch.rand(5, 2, 16)
    moved = scramble(pairs)
    torch.testing.assert_close(moved @ moved.mT, pairs @ pairs.mT)
    assert not torch.allclose(moved, pairs)


@pytest.mark.usefixtures("_letters")
@pytest.mark.parametrize(("known", "trained"), [(2, "cde"), (4, "abcd"), (None, "abcde")])
def test_it_trains_on_the_other_classes_or_else_the_known_ones(known, trained):
    run = fit(known)
    assert run.record["auxiliary_classes"] == list(trained)
    assert ("not truly unseen: c." in run.report.read_text()) == (known == 2)
    assert 0 <= run.metrics["r_squared"] <= 1


@pytest.mark.usefixtures("_letters")
def test_pretraining_data_loses_the_targets_images_and_its_overlap_is_remembered():
    shutil.copytree("t/a", write_domain("extra", "XYZ", 2) / "copied")
    first = fit(2, pretrain_data="extra")
    assert first.record["auxiliary_classes"] == ["X", "Y", "Z"]
    assert "3 auxiliary images are also scored" in " ".join(first.notes)
    shutil.rmtree("extra")
    second = fit(3, init=first)
    assert list(second.record["stages"]) == ["prototypes"]
    assert torch.equal(*(weights(run)["relation.head.weight"] for run in (first, second)))
    for result in (second, shiftbench.evaluate(second, "t", accelerator="cpu")):
        assert "not truly unseen: x." in " ".join(result.notes)
    with pytest.raises(InputError, match=r"needs --method\.depth 2\."):
        fit(3, init=first, depth=1)


@pytest.mark.usefixtures("_letters")
def test_one_pretraining_class_is_refused():
    with pytest.raises(InputError, match="two classes at least"):
        fit(pretrain_data=write_domain("extra", "q", 3))


@pytest.mark.usefixtures("_letters")
def test_the_encoder_learns_unless_it_is_frozen():
    frozen, tuned = (weights(fit(frozen=choice, few_classes=False)) for choice in (True, False))
    assert not torch.equal(*(found["encoder.net.bn1.weight"] for found in (frozen, tuned)))


def test_a_relation_learned_on_four_digits_names_six_others():
    metrics = shiftbench.fit("resend", accelerator="cpu").metrics
    assert metrics["accuracy_without_rejection"] > 0.45  # Chance is 0.17.
