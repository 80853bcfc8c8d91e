"""Pascal VOC average precision (Everingham et al., 2010)."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Objects(NamedTuple):
    """One image's true boxes (K, 4), class indices (K,) and difficult flags (K,)."""

    boxes: ArrayLike
    labels: ArrayLike
    difficult: ArrayLike


class Detections(NamedTuple):
    """One image's predicted boxes (K, 4), class indices (K,) and scores (K,)."""

    boxes: ArrayLike
    labels: ArrayLike
    scores: ArrayLike


class ClassAP(NamedTuple):
    """A class's AP in both of VOC's forms, and how many objects it was owed."""

    eleven_point: float
    area: float
    objects: int


def box_iou(first: ArrayLike, second: ArrayLike, *, inclusive: bool = False) -> np.ndarray:
    """IoU (N, M) of corner boxes. `inclusive` counts both end pixels, as VOC's own kit does."""
    a = np.asarray(first, dtype=np.float64).reshape(-1, 1, 4)
    b = np.asarray(second, dtype=np.float64).reshape(1, -1, 4)

    def area(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return (high - low + inclusive).clip(min=0).prod(-1)

    shared = area(np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:]))
    union = area(a[..., :2], a[..., 2:]) + area(b[..., :2], b[..., 2:]) - shared
    return np.divide(shared, union, out=np.zeros_like(shared), where=union > 0)


def _envelope(hits: ArrayLike) -> np.ndarray:
    """The best precision at each rank or beyond, then a 0."""
    found = np.cumsum(hits)
    precision = found / np.arange(1, len(found) + 1)
    return np.append(np.maximum.accumulate(precision[::-1])[::-1], 0.0)


def interpolated_precision(hits: ArrayLike, objects: int, steps: int) -> float:
    """The mean, over recalls from 0 to 1 in `steps`, of the best precision from there on."""
    # In integers, since a float grid puts 0.3, 0.6 and 0.7 just out of reach.
    reached = np.searchsorted(steps * np.cumsum(hits), np.arange(steps + 1) * objects)
    return float(_envelope(hits)[reached].mean())


def average_precision(hits: ArrayLike, objects: int) -> ClassAP:
    """AP of a ranking, given whether each detection is a true positive, best first."""
    area = _envelope(hits)[:-1][np.asarray(hits, dtype=bool)].sum() / objects
    return ClassAP(interpolated_precision(hits, objects, 10), float(area), objects)


def voc_ap(
    truth: Sequence[Objects],
    detections: Sequence[Detections],
    *,
    iou: float = 0.5,
    inclusive: bool = False,
) -> dict[int, ClassAP]:
    """The AP of each class that has an object which is not difficult.

    A detection claims the object of its class that it overlaps most. It is ignored if that object
    is difficult, and false if a better-scored detection has claimed it.
    """
    owed: dict[int, int] = defaultdict(int)
    ranked: dict[int, list[tuple[float, bool]]] = defaultdict(list)
    for objects, found in zip(truth, detections, strict=True):
        labels, difficult = np.asarray(objects.labels), np.asarray(objects.difficult, dtype=bool)
        for label in labels[~difficult].tolist():
            owed[label] += 1
        predicted, scores = np.asarray(found.labels), np.asarray(found.scores, dtype=np.float64)
        overlaps = box_iou(found.boxes, objects.boxes, inclusive=inclusive)
        overlaps *= predicted[:, None] == labels
        taken = set()
        for place in np.argsort(-scores, kind="stable"):
            hit = False
            if overlaps[place].max(initial=0) >= iou:
                best = overlaps[place].argmax()
                if difficult[best]:
                    continue
                hit = best not in taken
                taken.add(best)
            ranked[int(predicted[place])].append((scores[place], hit))
    return {
        label: average_precision([hit for _, hit in sorted(ranked[label], key=lambda r: -r[0])], n)
        for label, n in sorted(owed.items())
    }
