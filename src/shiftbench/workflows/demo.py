"""`demo`: installed methods side by side on the built-in data."""

import os
from dataclasses import dataclass
from pathlib import Path

from shiftbench import registry
from shiftbench.report import write_comparison
from shiftbench.runs import Run
from shiftbench.workflows.fit import fit


@dataclass(frozen=True)
class Demo:
    """The demo's runs by plugin, its table with a header row, and its page."""

    runs: dict[str, Run]
    table: list[tuple[str, ...]]
    report: Path


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{100 * value:.1f}"


def demo(out: str | os.PathLike[str] = "runs/demo") -> Demo:
    """Fit, offline, each installed plugin that asks to be shown, and compare them."""
    runs: dict[str, Run] = {}
    table: list[tuple[str, ...]] = [
        ("method", "task", "metric", "source %", "target, unadapted %", "target %", "seconds")
    ]
    shown = [(info.plugin, info.name) for info in registry.plugins() if info.plugin]
    for plugin, name in sorted(shown, key=lambda pair: (pair[0].task, pair[1])):
        if plugin.in_demo:
            runs[name] = run = fit(name, out=Path(out, name))
            metric = registry.load(registry.TASKS, plugin.task).headline
            keys = (f"source_val_{metric}", f"source_only_{metric}", metric)
            figures = [_percent(run.metrics.get(key)) for key in keys]
            table.append(
                (name, plugin.task, metric, *figures, f"{run.record['seconds']['total']:.0f}")
            )
    return Demo(runs, table, write_comparison(Path(out), table))
