"""Filling the templates. Jinja escapes every value, so users' text stays text."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from shiftbench.files import write_text
from shiftbench.report import charts, diagnosis
from shiftbench.report.examples import galleries
from shiftbench.report.pictures import data_uri
from shiftbench.runs import flatten
from shiftbench.tasks import MAIN, Views

if TYPE_CHECKING:
    from shiftbench.engine.job import Job
    from shiftbench.workflows.results import Results


def _figure(value: Any, name: str = "") -> str:
    if name.endswith("_px"):
        return f"{value:.2f}"
    return f"{100 * value:.1f}%" if isinstance(value, float) else str(value)


def write_page(folder: Path, template: str, **values: Any) -> Path:
    """Fill a template, as the folder's `report.html`."""
    environment = Environment(
        loader=PackageLoader("shiftbench.report"), autoescape=True, undefined=StrictUndefined
    )
    environment.filters.update(data_uri=data_uri, figure=_figure)
    write_text(
        folder / "report.html", environment.get_template(template).render(values, frame=charts)
    )
    return folder / "report.html"


def write_report(
    folder: Path,
    record: Mapping[str, Any],
    job: Job,
    views: Views,
    results: Results,
    curves: Sequence[Mapping[str, Any]] = (),
    pictures: Mapping[str, str] | None = None,
) -> Path:
    """The page of one run, or of one evaluation of it."""
    metrics, task, data, headline = results.metrics, job.task, job.data, job.task.headline
    pairs = []
    if task.names_one_class:
        pairs = diagnosis.answers(task, data.target, views[MAIN], data.classes)
    return write_page(
        folder,
        "run.html",
        record=record,
        options=flatten(record["config"]),
        headline=headline if headline in metrics or "accuracy" not in metrics else "accuracy",
        results=results,
        candidates=record.get("candidates"),
        charts=[*charts.series(metrics, headline), *charts.charts(curves)],
        confusion=diagnosis.confusion(pairs, data.classes),
        histogram=diagnosis.score_histogram(pairs, views[MAIN]) if pairs else None,
        galleries=galleries(task, data, views),
        pictures=pictures or {},
    )


def write_comparison(folder: Path, table: Sequence[Sequence[str]]) -> Path:
    """A table whose first column names run folders beside the page."""
    return write_page(folder, "comparison.html", header=table[0], rows=table[1:])
