import pytest
import torch
import torch.nn.functional as F
from helpers import assert_same_run, blobs, near, resumed, weights
from hypothesis import given
from hypothesis import strategies as st
from timm.layers import convert_sync_batchnorm

import shiftbench
from shiftbench.engine import training
from shiftbench.nn import diversity, entropy
from shiftbench.nn.weights import place
from shiftbench_plr import functional
from shiftbench_plr.inferring import among_neighbours, graph_of


def test_negative_loss_and_its_gradient():
    logits = torch.tensor([[2.0, 1, 0, -1]], requires_grad=True)
    loss = functional.negative_loss(logits, torch.tensor([[1, 3]]))
    loss.backward()
    assert loss.item() == near(0.151464)
    assert logits.grad[0].tolist() == near([-0.110604, 0.114519, -0.014969, 0.011054])


def test_negative_loss_of_a_certain_model_is_finite():
    logits = torch.tensor([[0.0, 30, 0]], requires_grad=True)
    loss = functional.negative_loss(logits, torch.tensor([[1]]))
    loss.backward()
    assert (loss.item(), *logits.grad[0].tolist()) == near((29.3069, -0.5, 1, -0.5), 1e-4)


def test_with_two_classes_it_is_cross_entropy():
    logits, labels = torch.tensor([[1.0, -1], [0.3, 2]]), torch.tensor([0, 0])
    residual = functional.residual_labels(labels, 2, 3, 1)
    assert functional.negative_loss(logits, residual[2]) == near(F.cross_entropy(logits, labels))


@given(st.integers(2, 12), st.integers(1, 4), st.integers(1, 3))
def test_residual_labels_are_wrong_and_disjoint_where_they_can_be(classes, members, each):
    each, labels = min(each, classes - 1), torch.arange(classes)
    dealt = functional.residual_labels(labels, classes, members, each)
    assert dealt.shape == (members, classes, each)
    assert (dealt != labels[:, None]).all()
    if members * each < classes:
        assert all(len(dealt[:, image].unique()) == members * each for image in labels)


def test_relabelling():
    rows = [[95, 3, 2], [92, 5, 3], [30, 60, 10], [45, 50, 5], [1, 4, 95]]
    shares, labels = torch.tensor(rows) / 100, torch.tensor([0, 0, 0, 0, 1])
    assert functional.relabel(shares, labels, 0.9).tolist() == [0, 0, 1, 0, 2]
    assert functional.relabel(shares, labels, 0.99).equal(labels)


def test_ranks_count_within_a_class():
    scores, labels = torch.tensor([0.1, 0.9, 0.5, 0.7]), torch.tensor([2, 0, 2, 0])
    assert functional.ranks_in_class(scores, labels).tolist() == [1, 0, 0, 1]


def test_neighbours_mend_scattered_wrong_labels():
    features, labels = blobs([0, 1, 2])
    noisy = labels.where(torch.arange(len(labels)) % 4 > 0, (labels + 1) % 3)
    graph = graph_of([features[:, :4], features[:, :3]], 10)
    assert among_neighbours(graph, 5.0 * F.one_hot(noisy)).argmax(1).equal(labels)


def test_synthesis_terms():
    assert functional.total_variation(torch.tensor([[[[0.0, 3], [4, 0]]]])) == near(5)
    batch = torch.tensor([[1.0, 0], [3, 4]])
    assert functional.statistics_gap(batch, torch.zeros(2), torch.ones(2)) == near(5.828427)


def test_information_maximisation():
    logits = torch.tensor([[0.9, 0.1], [0.2, 0.8]]).log()
    assert entropy(logits).mean() - diversity(logits) == near(-0.275396)


def test_centroids_correct_a_stray_label_and_skip_unused_classes():
    features = torch.tensor([[5.0, 0], [6, 0], [5, 1], [0, 5], [0, 6], [1, 5]])
    logits = 5.0 * F.one_hot(torch.tensor([0, 0, 2, 2, 2, 2]), 3)
    assert functional.centroid_labels(features, logits).tolist() == [0, 0, 0, 2, 2, 2]


@pytest.mark.parametrize("name", ["plr", "shot"])
def test_adapting_helps_on_the_demo(name):
    metrics = shiftbench.fit(name).metrics
    assert metrics["accuracy"] > metrics["source_only_accuracy"] + 0.1


@pytest.mark.parametrize(
    ("name", "stage", "method"),
    [
        ("plr", "refine", {"distort": True}),
        ("plr", "synthesise", {"variant": "continual", "synthetic_images": 3}),
        ("shot", "adapt", {}),
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(tiny, monkeypatch, name, stage, method):
    options = tiny | {"steps": 9, "select": "last", "method": method}
    assert_same_run(
        resumed(monkeypatch, name, stage, 3, **options), shiftbench.fit(name, **options)
    )


def test_the_continual_variant_keeps_the_head_and_needs_no_source(tiny):
    start = shiftbench.fit("erm", **tiny)
    options = {"init": start, "target": tiny["target"], "steps": 3, "batch_size": 6, "devices": 2}
    run = shiftbench.fit("plr", **options, select="last", method={"variant": "continual"})
    before, after = weights(start), weights(run)
    assert after["head.weight"].equal(before["head.weight"])
    assert not after[name := "encoder.net.layer3.0.bn1.weight"].equal(before[name])
    assert "Synthetic source images" in run.report.read_text()


def test_synthesis_finds_the_batch_norms_that_several_gpus_swap_in(tiny, monkeypatch):
    options = tiny | {"select": "last", "method": {"variant": "continual", "synthetic_images": 3}}
    plain = shiftbench.fit("plr", **options, out="plain")
    monkeypatch.setattr(training, "place", lambda own, to: place(convert_sync_batchnorm(own), to))
    assert_same_run(plain, shiftbench.fit("plr", **options, out="swapped"))


def test_no_confident_label_is_an_error_where_none_is_trusted_by_rank(tiny):
    with pytest.raises(shiftbench.TrainingError, match="No target label is confident"):
        shiftbench.fit("plr", **tiny, method={"least_share": 0})
