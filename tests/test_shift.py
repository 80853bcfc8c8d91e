"""Measuring a shift on features, and `inspect`."""

import shutil
from pathlib import Path

import pytest
import torch
from helpers import blobs, near, write_domain, write_file
from hypothesis import given
from hypothesis import strategies as st

import shiftbench
from shiftbench.shift import NeighbourGraph, Survey, judging
from shiftbench.shift.unknowns import otsu_share


@given(st.integers(1, 40), st.integers(1, 8))
def test_propagation_keeps_shares_that_sum_to_one(count, neighbours):
    points = torch.randn(count, 3, generator=torch.Generator().manual_seed(count))
    graph = NeighbourGraph(points, neighbours)
    assert graph.spread(points.softmax(1), 0.9).sum(1).tolist() == near([1] * count)
    assert graph.communities().unique().tolist() == list(range(graph.communities().max() + 1))


def test_modularity_and_communities_of_two_separate_pairs():
    graph = NeighbourGraph(torch.tensor([[1, 0], [1, 0.1], [0, 1], [0.1, 1]]), 1)
    assert graph.communities().tolist() == [0, 0, 1, 1]
    labellings = ([0, 0, 1, 1], [0, 0, 0, 0], [0, 1, 0, 1])
    assert [graph.modularity(torch.tensor(labels)) for labels in labellings] == near([0.5, 0, -0.5])


@given(st.lists(st.floats(0, 1), min_size=2, max_size=30, unique=True))
def test_otsus_split_leaves_the_least_variance(values):
    scores = torch.tensor(sorted(values), dtype=torch.float64)

    def left(count):
        return sum((part - part.mean()).square().sum() for part in (scores[:count], scores[count:]))

    assert left(round(len(scores) * otsu_share(scores).item())) == near(
        min(map(left, range(1, len(scores))))
    )


@pytest.mark.parametrize(("classes", "share"), [(range(6), 0), (range(3), 0), (range(9), 1 / 3)])
def test_unknown_classes_are_told_from_a_shift_and_from_missing_ones(classes, share):
    (source, labels), (target, truth) = blobs(range(6)), blobs(classes, shift=1)
    survey = Survey(source, labels, 0 * labels, target, 6)
    assert survey.shifted
    assert survey.unknown.float().mean() == near(share, 0.03)
    assert (truth[survey.unknown] >= 6).float().sum() >= 0.9 * survey.unknown.sum()


def test_a_class_of_two_kinds_is_not_taken_for_an_unknown_one():
    features, kinds = blobs([0, 1, 2, 3, 4, 5, 0, 1, 2, 6, 7, 8], count=80)
    labels = kinds.where(kinds < 6, kinds - 6)
    assert not Survey(features[::2], labels[::2], 0 * labels[::2], features[1::2], 6).unknown.any()


def test_the_estimate_follows_the_accuracy_and_no_shift_is_seen_as_none():
    source, labels = blobs(range(6))
    survey = Survey(source[::2], labels[::2], 0 * labels[::2], source[1::2], 6)
    spoiled = labels[1::2].where(torch.arange(180) % 4 > 0, -1)
    assert judging.estimated_accuracy(survey, spoiled) == near(0.75, 0.03)
    assert not survey.shifted


SMALL = {"backbone": "demo", "image_size": 32}


def test_inspect_audits_the_files_and_measures_the_shift(colours):
    night = colours["target"]
    (night / "red").rename(night / "Red")
    (night / "green").rename(night / "gren")
    shutil.copy(colours["source"] / "red/0.png", night / "blue/copy.png")
    write_file(night / "blue/broken.png", "<b>no image")
    found = shiftbench.inspect(**colours, **SMALL)
    assert found.audit.counts["night"] == {"blue": 14, "gren": 13, "red": 13}
    assert (found.audit.spellings, found.audit.only_in_target) == (
        [["red", "Red"]],
        {"gren": ["green"]},
    )
    assert ["broken.png" in line for line in found.audit.unreadable] == [True]
    assert [(g.across_domains, g.under_other_labels) for g in found.audit.duplicates] == [
        (True, True)
    ]
    assert found.figures["estimated_source_only_accuracy"] > 0.9
    assert found.report.read_text().count("<circle") == 26 + 40


def test_inspect_still_audits_data_that_cannot_be_fitted(colours):
    found = shiftbench.inspect(
        source=colours["source"],
        target=write_domain("t", ["red<i>x", "blue"]),
        known="nothing",
        **SMALL,
    )
    assert not found.figures
    assert "red<i>x" not in found.report.read_text()
    assert "red&lt;i&gt;x" in found.report.read_text()
    with pytest.raises(shiftbench.InputError, match="not from `inspect`"):
        shiftbench.inspect(**colours, **SMALL, out="t")
    assert not Path("t/report.html").exists()
