"""Laying out curves for inline SVG."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

LEFT, RIGHT, TOP, BOTTOM = 46, 290, 10, 130


class Chart(NamedTuple):
    """One curve, in SVG coordinates, with the values at the ends of its axes."""

    title: str
    points: list[tuple[float, float]]
    low: float
    high: float
    last_step: int
    unit: str


def charts(rows: Sequence[Mapping[str, Any]]) -> list[Chart]:
    """A chart for each logged figure of each stage, the total loss first."""
    stages: dict[str, dict[str, list[tuple[int, float]]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        for name in row.keys() - {"stage", "step"}:
            stages[row["stage"]][name].append((row["step"], row[name]))
    return [
        _chart(f"{stage}: {name}", curves[name])
        for stage, curves in stages.items()
        for name in sorted(curves, key=lambda name: (name != "loss", name[:4] != "val_", name))
    ]


def series(metrics: Mapping[str, float], headline: str) -> list[Chart]:
    """A chart for each family of numbered metrics, such as `episode_1_hos` and `episode_2_hos`."""
    families = defaultdict(list)
    for name, value in metrics.items():
        if match := re.fullmatch(rf"(\w+)_(\d+)_{re.escape(headline)}", name):
            families[match[1]].append((int(match[2]), value))
    return [
        _chart(f"target: {headline}", sorted(curve), unit, from_zero=False)
        for unit, curve in families.items()
        if len(curve) > 1
    ]


def _chart(
    title: str, curve: list[tuple[int, float]], unit: str = "step", *, from_zero: bool = True
) -> Chart:
    values, last_step = [value for _, value in curve], curve[-1][0]
    low, high = min(0, *values) if from_zero else min(values), max(values)
    points = [
        (
            round(LEFT + (RIGHT - LEFT) * step / last_step, 1),
            round(BOTTOM - (BOTTOM - TOP) * (value - low) / (high - low or 1), 1),
        )
        for step, value in curve
    ]
    return Chart(title, points, low, high, last_step, unit)
