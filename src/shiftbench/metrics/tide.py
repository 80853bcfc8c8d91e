"""TIDE (Bolya et al., 2020): how much AP50 each kind of detection error costs."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from shiftbench.metrics.voc import Detections, Objects, box_iou, interpolated_precision

_MATCH, _BACKGROUND = 0.5, 0.1
_RECALL_STEPS = 100
_HIT = "hit"
_DETECTION_ERRORS = ("cls", "loc", "both", "dupe", "bkg")


class _Verdict(NamedTuple):
    """A detection's kind, and the class in which mending it would make it a hit, if any."""

    label: int
    score: float
    kind: str
    mended: int | None = None


def _error(overlaps: np.ndarray, same: np.ndarray) -> tuple[str, int | None]:
    """An unmatched detection's kind of error, and the object that it nearly found."""
    own, other = overlaps * same, overlaps * ~same
    if _BACKGROUND <= own.max(initial=0) <= _MATCH:
        return "loc", int(own.argmax())
    if other.max(initial=0) >= _MATCH:
        return "cls", int(other.argmax())
    if own.max(initial=0) >= _MATCH:
        return "dupe", None
    return "bkg" if overlaps.max(initial=0) <= _BACKGROUND else "both", None


def _judge(objects: Objects, found: Detections, missed: Counter[int]) -> Iterator[_Verdict]:
    """One image's verdicts. Objects that no detection comes near are counted in `missed`."""
    scores = np.asarray(found.scores, dtype=np.float64)
    order = np.argsort(-scores, kind="stable")
    scores, predicted = scores[order], np.asarray(found.labels, dtype=int)[order]
    labels, hard = np.asarray(objects.labels, dtype=int), np.asarray(objects.difficult, dtype=bool)
    overlaps, same = box_iou(found.boxes, objects.boxes)[order], predicted[:, None] == labels
    excused = ((overlaps * same)[:, hard] >= _MATCH).any(1)
    overlaps, same, labels = overlaps[:, ~hard], same[:, ~hard], labels[~hard]
    free, unmatched = np.ones(len(labels), dtype=bool), []
    for place, open_overlaps in enumerate(overlaps * same):
        if (open_overlaps * free).max(initial=0) >= _MATCH:
            free[(open_overlaps * free).argmax()] = False
            yield _Verdict(predicted[place], scores[place], _HIT)
        elif not excused[place]:
            unmatched.append(place)
    for place in unmatched:
        kind, near = _error(overlaps[place], same[place])
        mended = None
        if near is not None and free[near]:  # Only the best-scored claim is promoted.
            free[near], mended = False, labels[near]
        yield _Verdict(predicted[place], scores[place], kind, mended)
    missed.update(labels[free].tolist())


def _mean_ap(verdicts: Sequence[_Verdict], owed: Mapping[int, int]) -> float:
    """The mean 101-point AP of ranked verdicts. A class owed nothing counts only if detected."""
    hits: dict[int, list[bool]] = {label: [] for label in owed}
    for verdict in verdicts:
        hits[verdict.label].append(verdict.kind == _HIT)
    found = [
        interpolated_precision(hits[label], count, _RECALL_STEPS) if count else 0.0
        for label, count in owed.items()
        if count or hits[label]
    ]
    return fmean(found) if found else 0.0


def tide(truth: Sequence[Objects], detections: Sequence[Detections]) -> dict[str, float]:
    """The 101-point `map50`, and what it would gain if each kind of error alone were mended.

    Only classes with objects are scored. A detection of a difficult object is left out.
    """
    owed: Counter[int] = Counter()
    for objects in truth:
        owed.update(np.asarray(objects.labels)[~np.asarray(objects.difficult, bool)].tolist())
    missed: Counter[int] = Counter()
    judged = (v for pair in zip(truth, detections, strict=True) for v in _judge(*pair, missed))
    ranked = sorted(judged, key=lambda verdict: -verdict.score)

    def mended(kind: str | None) -> list[_Verdict]:
        changed = (
            _Verdict(v.mended, v.score, _HIT) if v.kind == kind and v.mended is not None else v
            for v in ranked
        )
        return [v for v in changed if v.kind != kind and v.label in owed]

    verdicts = mended(None)
    hits = [verdict for verdict in verdicts if verdict.kind == _HIT]
    found = Counter(verdict.label for verdict in hits)
    better = {kind: _mean_ap(mended(kind), owed) for kind in _DETECTION_ERRORS} | {
        "miss": _mean_ap(verdicts, {label: owed[label] - missed[label] for label in owed}),
        "false_positives": _mean_ap(hits, owed),
        "false_negatives": _mean_ap(verdicts, {label: found[label] for label in owed}),
    }
    base = _mean_ap(verdicts, owed)
    return {"map50": base} | {kind: max(value - base, 0.0) for kind, value in better.items()}
