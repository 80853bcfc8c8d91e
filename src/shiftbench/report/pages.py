"""Filling the templates. Jinja escapes every value, so users' text stays text."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from shiftbench.files import write_text
from shiftbench.report import charts
from shiftbench.report.examples import Example
from shiftbench.report.pictures import data_uri
from shiftbench.runs import flatten

if TYPE_CHECKING:
    from shiftbench.workflows.results import Results


def _figure(value: Any) -> str:
    return f"{100 * value:.1f}%" if isinstance(value, float) else str(value)


def _write(folder: Path, template: str, **values: Any) -> Path:
    environment = Environment(
        loader=PackageLoader("shiftbench.report"), autoescape=True, undefined=StrictUndefined
    )
    environment.filters.update(data_uri=data_uri, figure=_figure)
    write_text(folder / "report.html", environment.get_template(template).render(values))
    return folder / "report.html"


def write_report(
    folder: Path,
    record: Mapping[str, Any],
    headline: str,
    results: "Results",
    curves: Sequence[Mapping[str, Any]],
    examples: Sequence[Example],
    pictures: Mapping[str, str] | None = None,
) -> Path:
    """The page of one run, or of one evaluation of it."""
    metrics = results.metrics
    return _write(
        folder,
        "run.html",
        record=record,
        options=flatten(record["config"]),
        headline=headline if headline in metrics or "accuracy" not in metrics else "accuracy",
        results=results,
        charts=[*charts.series(metrics, headline), *charts.charts(curves)],
        frame=charts,
        examples=examples,
        pictures=pictures or {},
    )


def write_comparison(folder: Path, table: Sequence[Sequence[str]]) -> Path:
    """A table whose first column names run folders beside the page."""
    return _write(folder, "comparison.html", header=table[0], rows=table[1:])
