"""Writes docs/results.md from the template and the run records in benchmarks/results.

Usage: python benchmarks/results_page.py [TABLE METHOD RUN...]

With arguments, those runs first replace METHOD's records in TABLE.json. The `records.json` of a
`bench` is such a file too.
"""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from shiftbench import Run
from shiftbench.grid.formats import markdown
from shiftbench.grid.records import Record, read_records, write_records
from shiftbench.grid.table import MISSING, Table

RESULTS = Path(__file__).with_name("results")
PAGE = RESULTS.parents[1] / "docs" / "results.md"


def add(name: str, method: str, folders: Sequence[str]) -> None:
    path = RESULTS / f"{name}.json"
    records = [r for r in read_records(path) if r.method != method] if path.exists() else []
    for run in map(Run, folders):
        config = run.record["config"]
        names = [Path(target).name for target in config["target"]]
        records.append(Record.of(run, method, "+".join(names)))
    write_records(path, records)


def table(
    name: str,
    metric: str,
    published: Mapping[str, str],
    baseline: str | None = None,
    each_target: bool = True,
) -> str:
    """The rows of `published`, in its order, each with the figure that is quoted for it."""
    records = read_records(RESULTS / f"{name}.json")
    records = [record for method in published for record in records if record.method == method]
    found = Table(records, metric, baseline, sorted({record.target for record in records}))
    header, *rows = found.rows
    shown = [
        place for place, title in enumerate(header) if each_target or title not in found.targets
    ]
    quoted = ["Quoted", *(published.get(row[0]) or MISSING for row in rows)]
    lines = [[row[place] for place in shown] for row in found.rows]
    if any(published.values()):
        lines = [[*line, last] for line, last in zip(lines, quoted, strict=True)]
    return markdown(lines, found.notes).strip()


def page() -> str:
    templates = Environment(
        loader=FileSystemLoader(RESULTS), undefined=StrictUndefined, keep_trailing_newline=True
    )
    return templates.get_template("page.md.jinja").render(table=table)


if __name__ == "__main__":
    if sys.argv[1:]:
        add(sys.argv[1], sys.argv[2], sys.argv[3:])
    PAGE.write_text(page(), encoding="utf-8")
