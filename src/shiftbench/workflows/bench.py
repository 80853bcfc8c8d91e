"""`bench`: methods x targets x seeds, and the table of their results."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from shiftbench.config import BenchOptions
from shiftbench.engine.interrupts import interruptible
from shiftbench.engine.world import World
from shiftbench.errors import InputError, ShiftbenchError, suggestion
from shiftbench.files import write_csv, write_text
from shiftbench.grid import formats
from shiftbench.grid.cells import Cell, choose_methods, lay_out, task_of
from shiftbench.grid.records import Record, write_records
from shiftbench.grid.running import hire, run_all
from shiftbench.grid.table import CSV_COLUMNS, Table
from shiftbench.grid.worker import Order
from shiftbench.options import merge, read_yaml, validate
from shiftbench.progress import announce
from shiftbench.report import write_page
from shiftbench.runs import RECORD, Run, read_record
from shiftbench.workflows.planning import data_fingerprint, plan

_CELLS = "cells"


@dataclass(frozen=True)
class Bench:
    """A grid's results.

    Attributes:
        records: One for each finished run.
        failures: Why each other cell failed, by its description.
        path: The folder of the runs and tables.
    """

    table: Table
    records: list[Record]
    failures: dict[str, str]
    path: Path

    @property
    def notes(self) -> list[str]:
        """The table's, and the number of failures."""
        missing = f"Runs that failed, and are left out: {len(self.failures)}."
        return [*self.table.notes, *[missing] * bool(self.failures)]


def bench(config: str | os.PathLike[str] | None = None, **options: Any) -> Bench:
    """Fit methods x targets x seeds, and tabulate them. The same call again does what is left.

    Args:
        config: A YAML file of options, which the other arguments override.
        **options: The flags of `shiftbench bench`, with underscores. Those of `fit` apply to
            every method.

    Raises:
        InputError: Bad options. A cell that fails raises nothing; see `Bench.failures`.
        Interrupted: Ctrl-C or SIGTERM, after the running cells saved their work.
    """
    common = merge(read_yaml(config) if config else {}, options)
    own = {name: common.pop(name) for name in BenchOptions.model_fields if name in common}
    if "plugin" in common or not own.get("methods"):
        raise InputError("Name the plugins with --methods. `shiftbench plugins` lists them.")
    asked = validate(BenchOptions, own)
    methods, baseline = choose_methods(asked, common)
    task = task_of(methods)
    cells, folder = lay_out(asked, methods, task), Path(asked.out).expanduser().absolute()
    with interruptible(), _holding(folder):
        problems = _finish(cells, asked, folder)
        records = [
            Record.of(Run(folder / c.folder), c.method, c.target, c.trial, c.folder.as_posix())
            for c in cells
            if c.folder not in problems
        ]
        metric, targets = asked.metric or task.headline, [cell.target for cell in cells]
        names = {name for record in records for name in record.metrics}
        if asked.metric and records and metric not in names:
            raise InputError(f"--metric {metric}: no run has it.{suggestion(metric, names)}")
        failures = {str(cell): problems[cell.folder] for cell in cells if cell.folder in problems}
        table = Table(records, metric, baseline, targets, asked.oracle)
        result = Bench(table, records, failures, folder)
        _write(result)
    return result


@contextmanager
def _holding(folder: Path) -> Iterator[None]:
    if folder.exists() and not (folder / _CELLS).is_dir() and any(folder.iterdir()):
        raise InputError(f"{folder} exists and is not from `bench`. Choose another --out.")
    (folder / _CELLS).mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / _CELLS / ".lock", timeout=2)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"Another bench is running in {folder}.") from None
    try:
        yield
    finally:
        lock.release()


def _is_finished(cell: Cell, run: Path) -> bool:
    """Whether the run is done; and if so, it must be of the data as that is now."""
    if not (run / RECORD).exists() or not (record := read_record(run))["finished"]:
        return False
    if record["data_fingerprint"] != data_fingerprint(
        plan(cell.config, {}, World(torch.device("cpu")))
    ):
        raise InputError(
            "Its images, labels or initial weights have changed. Choose another --out."
        )
    return True


def _finish(cells: Sequence[Cell], asked: BenchOptions, folder: Path) -> dict[Path, str]:
    """Run what is left. Returns why each failed cell did, by its folder."""
    distinct, problems, orders = {cell.folder: cell for cell in cells}, {}, {}
    for name, cell in distinct.items():
        try:
            if not _is_finished(cell, folder / name):
                options = cell.config.model_dump(mode="json") | {"out": str(folder / name)}
                orders[name] = Order(options, str(folder / "shared"))
        except ShiftbenchError as error:
            problems[name] = str(error)
    announce(f"{len(orders)} of {len(distinct)} runs are left to do.")
    if orders:
        widest = max((distinct[name].config for name in orders), key=lambda config: config.devices)
        with closing(run_all(orders, hire(asked, widest, folder / "logs"))) as ended:
            for count, (name, problem) in enumerate(ended, 1):
                announce(f"[{count}/{len(orders)}] {distinct[name]}: {problem or 'done'}")
                if problem:
                    problems[name] = problem
    return problems


def _write(result: Bench) -> None:
    folder, table, notes = result.path, result.table, result.notes
    write_records(folder / "records.json", result.records)
    write_text(folder / "table.md", formats.markdown(table.rows, notes))
    write_text(folder / "table.tex", formats.latex(table.rows, notes))
    write_csv(folder / "table.csv", CSV_COLUMNS, table.numbers())
    chosen = [record for summary in table.summaries for record in summary.chosen.values()]
    write_page(folder, "bench.html", result=result, chosen=chosen)
