import math

import numpy as np
import pytest
import torch
import torchvision.ops
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score, roc_auc_score, roc_curve

from shiftbench import metrics
from shiftbench.metrics import Detections, Objects, voc_ap

scores = st.lists(st.integers(-8, 8), min_size=1, max_size=45)
corner, side = st.integers(0, 30), st.integers(1, 30)
boxes = st.lists(
    st.builds(lambda x, y, w, h: [x, y, x + w, y + h], corner, corner, side, side),
    min_size=1,
    max_size=6,
)


def cell(number):
    return [20 * number, 0, 20 * number + 10, 10]


def ranking(cells):
    return Detections([cell(n) for n in cells], [0] * len(cells), np.linspace(1, 0.1, len(cells)))


def test_ap_of_hit_miss_ignored_hit_duplicate():
    truth = Objects([cell(n) for n in range(4)], [0] * 4, [False, False, False, True])
    ap = voc_ap([truth], [ranking([0, 9, 3, 1, 0])])[0]
    assert ap == pytest.approx((0.545455, 0.555556, 3), abs=1e-6)


def test_recall_of_exactly_three_tenths_counts():
    truth = Objects([cell(n) for n in range(10)], [0] * 10, [False] * 10)
    assert voc_ap([truth], [ranking([0, 1, 2])])[0].eleven_point == pytest.approx(4 / 11)


def test_a_detection_claims_its_best_overlap_even_if_taken():
    truth = Objects([[0, 0, 10, 10], [1, 0, 11, 10]], [0, 0], [False, False])
    twice = Detections([[0, 0, 10, 10]] * 2, [0, 0], [0.9, 0.8])
    assert voc_ap([truth], [twice])[0].area == 0.5


def test_empty_images_and_classes_without_objects():
    truth = [Objects([], [], []), Objects([cell(0), cell(1), cell(2)], [0, 1, 2], [0, 1, 0])]
    found = [Detections([cell(0)], [0], [0.9]), Detections([cell(0)], [0], [0.5])]
    assert voc_ap(truth, found) == {0: (0.5, 0.5, 1), 2: (0, 0, 1)}
    assert voc_ap(truth, [Detections([], [], [])] * 2)[0].area == 0


def test_inclusive_pixels_are_added_once():
    assert metrics.box_iou([[0, 0, 9, 9]], [[0, 0, 4, 9]], inclusive=True).item() == 0.5


@given(boxes, boxes)
def test_iou_agrees_with_torchvision(first, second):
    expected = torchvision.ops.box_iou(torch.tensor(first).double(), torch.tensor(second).double())
    np.testing.assert_allclose(metrics.box_iou(first, second), expected)


@given(boxes)
def test_perfect_detections_score_one(found):
    found = np.unique(found, axis=0)
    zeros = np.zeros(len(found), dtype=int)
    ap = voc_ap([Objects(found, zeros, zeros)], [Detections(found, zeros, zeros + 1)])[0]
    assert ap[:2] == (1, 1)


@given(scores, scores, st.sampled_from([0, 30, 1e9]))
def test_ranking_metrics_agree_with_scikit_learn(known, unknown, shift):
    truth, both = [1] * len(known) + [0] * len(unknown), known + unknown
    false, true, _ = roc_curve(truth, both, drop_intermediate=False)
    known, unknown = np.add(known, shift), np.add(unknown, shift)
    assert metrics.auroc(known, unknown) == pytest.approx(roc_auc_score(truth, both))
    assert metrics.fpr95(known, unknown) == pytest.approx(false[np.argmax(true >= 0.95)])


def test_ranking_worked_example():
    known, unknown = [0.9, 0.8, 0.7, 0.4], [0.6, 0.4, 0.3, 0.2, 0.1]
    assert metrics.auroc(known, unknown) == 0.925
    assert metrics.fpr95(known, unknown) == 0.4
    assert metrics.fpr95(known, unknown, interpolate=True) == pytest.approx(0.36)
    assert metrics.fpr95_unknown_positive(known, unknown) == 0.25
    assert math.isnan(metrics.auroc(known, []))
    assert math.isnan(metrics.fpr95([], unknown))


def test_the_two_fpr95_definitions_have_their_own_names():
    known, unknown = -np.arange(100), -np.array([50.5] * 10 + [200] * 90)
    assert metrics.fpr95(known, unknown) == pytest.approx(0.10)
    assert metrics.fpr95_unknown_positive(known, unknown) == pytest.approx(0.49)
    assert metrics.auroc(known, unknown) == pytest.approx(0.951)


def test_raw_scores_are_never_squashed():
    assert metrics.auroc([30, 31], [20, 21]) == metrics.auroc([1.1, 1.2], [0.8, 0.9]) == 1


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 5)), min_size=1))
def test_class_accuracy_ignores_classes_that_are_only_predicted(pairs):
    truth, predicted = zip(*pairs, strict=True)
    mean = np.mean(list(metrics.class_accuracies(truth, predicted).values()))
    assert mean == pytest.approx(balanced_accuracy_score(truth, predicted))


def test_hos_averages_classes():
    truth, closest = [0] * 6 + [1, 1] + [-1] * 5, [0] * 6 + [1, 1] + [0] * 5
    rejected = [0] * 7 + [1] + [1, 1, 1, 0, 0]
    found = metrics.open_set_metrics(truth, closest, rejected, np.zeros(13))
    assert [found[name] for name in ("os_star", "unk", "hos", "os")] == pytest.approx(
        [0.75, 0.6, 2 / 3, 0.7]
    )


def test_owr_h_counts_rejections_as_errors():
    truth, closest = [0] * 10 + [-1] * 5, [0] * 7 + [1] * 8
    rejected = [1, 1] + [0] * 8 + [1, 1, 1, 1, 0]
    found = metrics.open_set_metrics(truth, closest, rejected, np.zeros(15))
    names = ("accuracy_without_rejection", "accuracy", "unk", "owr_h")
    assert [found[name] for name in names] == pytest.approx([0.7, 0.5, 0.8, 0.615385])
