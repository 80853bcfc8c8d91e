"""Where a classifier goes wrong: its confusions, and its scores."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from shiftbench.data import Sample
from shiftbench.data.names import UNKNOWN
from shiftbench.report.charts import BOTTOM, LEFT, RIGHT, TOP
from shiftbench.tasks import Prediction, Task

_MOST_CLASSES = 32
_BINS = 30


class Confusion(NamedTuple):
    """For each true class, the count and the share of its images under each of `columns`."""

    columns: list[str]
    rows: dict[str, list[tuple[int, float]]]
    hidden: int


class Histogram(NamedTuple):
    """The outline of each group's scores in SVG coordinates, each scaled to its own peak."""

    outlines: dict[str, list[tuple[float, float]]]
    low: float
    high: float
    threshold: float | None = None
    threshold_x: float | None = None


def answers(
    task: Task, truth: Sequence[Sample], predictions: Sequence[Prediction], classes: Sequence[str]
) -> list[tuple[str | None, str]]:
    """Each image's right answer, if it has one, and the model's."""
    known, other = set(classes), UNKNOWN if task.rejects else None
    return [
        (
            s.label if s.label is None or s.label in known else other,
            task.rows(p, classes)[0]["prediction"],
        )
        for s, p in zip(truth, predictions, strict=True)
    ]


def confusion(pairs: Sequence[tuple[str | None, str]], classes: Sequence[str]) -> Confusion | None:
    """Of many classes, only those in the most mistakes are shown."""
    counts = Counter((right, given) for right, given in pairs if right is not None)
    sizes, involved = Counter[str](), Counter[str]()
    for (right, given), count in counts.items():
        sizes[right] += count
        involved.update(dict.fromkeys((right, given), count * (right != given)))
    shown = {name for name, _ in involved.most_common(_MOST_CLASSES)}
    columns = [name for name in dict.fromkeys((*classes, UNKNOWN)) if name in shown]
    rows = {
        right: [(counts[right, given], counts[right, given] / sizes[right]) for given in columns]
        for right in columns
        if sizes[right]
    }
    return Confusion(columns, rows, len(involved) - len(shown)) if rows else None


def histogram(groups: Mapping[str, Sequence[float]], threshold: float | None = None) -> Histogram:
    """The axis leaves out the lowest and highest half percent, which join the outer bins."""
    low, high = np.quantile(np.concatenate(list(groups.values())), [0.005, 0.995]).tolist()
    if threshold is not None:
        low, high = min(low, threshold), max(high, threshold)
    span, edges = high - low or 1, np.linspace(LEFT, RIGHT, _BINS + 1).round(1)
    outlines = {}
    for name, scores in groups.items():
        counts, _ = np.histogram(((np.asarray(scores) - low) / span).clip(0, 1), _BINS, (0, 1))
        heights = (BOTTOM - (BOTTOM - TOP) * counts / counts.max()).round(1)
        points = zip(
            edges.repeat(2).tolist(), [BOTTOM, *heights.repeat(2).tolist(), BOTTOM], strict=True
        )
        outlines[f"{name} ({len(scores)})"] = list(points)
    place = None if threshold is None else LEFT + (RIGHT - LEFT) * (threshold - low) / span
    return Histogram(outlines, low, high, threshold, place)


def score_histogram(
    pairs: Sequence[tuple[str | None, str]], predictions: Sequence[Prediction]
) -> Histogram:
    """Known against unknown images if there are both; else right against wrong answers."""
    has_unknowns = any(right == UNKNOWN for right, _ in pairs)
    groups = defaultdict(list)
    for (right, given), prediction in zip(pairs, predictions, strict=True):
        if right is None:
            name = "without a label"
        elif has_unknowns:
            name = "unknown classes" if right == UNKNOWN else "known classes"
        else:
            name = "right" if right == given else "wrong"
        groups[name].append(prediction["score"])
    return histogram(dict(sorted(groups.items())), predictions[0].get("threshold"))
