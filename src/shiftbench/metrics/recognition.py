"""Accuracy, and the telling of known from unknown. A higher score means more familiar."""

import math

import numpy as np
from numpy.typing import ArrayLike

UNKNOWN_INDEX = -1


def class_accuracies(truth: ArrayLike, predicted: ArrayLike) -> dict[int, float]:
    """The recall of each class that occurs in `truth`."""
    classes, places, counts = np.unique(truth, return_inverse=True, return_counts=True)
    hits = np.bincount(places, np.asarray(truth) == np.asarray(predicted), len(classes))
    return dict(zip(classes.tolist(), (hits / counts).tolist(), strict=True))


def _sorted(scores: ArrayLike) -> np.ndarray:
    return np.sort(np.asarray(scores, dtype=np.float64))


def auroc(known: ArrayLike, unknown: ArrayLike) -> float:
    """The chance that a known image outscores an unknown one, ties counting half.

    NaN if either group is empty.
    """
    known, unknown = _sorted(known), _sorted(unknown)
    if not (len(known) and len(unknown)):
        return math.nan
    below = np.searchsorted(unknown, known, "left") + np.searchsorted(unknown, known, "right")
    return float(below.sum() / (2 * len(known) * len(unknown)))


def fpr95(known: ArrayLike, unknown: ArrayLike, *, interpolate: bool = False) -> float:
    """The share of unknown images accepted at the highest threshold that accepts 95% of known ones.

    With `interpolate`, the ROC curve is read at exactly 95%, which differs only under ties.
    NaN if either group is empty.
    """
    known, unknown = _sorted(known), _sorted(unknown)
    if not (len(known) and len(unknown)):
        return math.nan
    threshold = known[len(known) // 20]
    false_at = np.mean(unknown >= threshold)
    if not interpolate:
        return float(false_at)
    true_rates = [np.mean(known > threshold), np.mean(known >= threshold)]
    return float(np.interp(0.95, true_rates, [np.mean(unknown > threshold), false_at]))


def fpr95_unknown_positive(known: ArrayLike, unknown: ArrayLike) -> float:
    """The share of known images rejected once 95% of unknown ones are: OpenOOD's FPR95."""
    return fpr95(-_sorted(unknown), -_sorted(known))


def harmonic_mean(first: float, second: float) -> float:
    """0 if both are 0."""
    return 2 * first * second / (first + second) if first + second else 0.0


def open_set_metrics(
    truth: ArrayLike, closest: ArrayLike, rejected: ArrayLike, scores: ArrayLike
) -> dict[str, float]:
    """Every open-set figure that the data defines.

    Args:
        truth: Class indices, with `UNKNOWN_INDEX` for images of unknown classes.
        closest: The known class that each image is most like.
        rejected: Whether each image was called unknown.
        scores: Each image's familiarity.
    """
    truth, closest, scores = np.asarray(truth), np.asarray(closest), np.asarray(scores)
    rejected, known = np.asarray(rejected, dtype=bool), truth != UNKNOWN_INDEX
    predicted = np.where(rejected, UNKNOWN_INDEX, closest)
    recalls = class_accuracies(truth, predicted)
    metrics = {}
    if known.any():
        metrics["accuracy"] = float(np.mean(predicted[known] == truth[known]))
        metrics["accuracy_without_rejection"] = float(np.mean(closest[known] == truth[known]))
        metrics["os_star"] = float(np.mean([r for c, r in recalls.items() if c != UNKNOWN_INDEX]))
    if not known.all():
        metrics["unk"] = recalls[UNKNOWN_INDEX]
    if known.any() and not known.all():
        groups = scores[known], scores[~known]
        metrics["os"] = float(np.mean(list(recalls.values())))
        metrics["hos"] = harmonic_mean(metrics["os_star"], metrics["unk"])
        metrics["owr_h"] = harmonic_mean(metrics["accuracy"], metrics["unk"])
        metrics["auroc"] = auroc(*groups)
        metrics["fpr95"] = fpr95(*groups)
        metrics["fpr95_unknown_positive"] = fpr95_unknown_positive(*groups)
    return metrics
