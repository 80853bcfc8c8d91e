"""What a table needs of a run, small enough to commit and free of paths."""

import csv
import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from shiftbench.config import source_rule
from shiftbench.files import read_json, write_json
from shiftbench.runs import Run

_UNADAPTED = "source_only_"


@dataclass(frozen=True, kw_only=True)
class Record:
    """One run's place in a table, and its results.

    Attributes:
        rule: Its `--select`.
        labels_spent: How many target labels each rule read, in it and in what it started from.
        score: What that rule made of its model, higher being better.
        classes_in_use: Of its target predictions, under a label-free rule.
        minutes: What it would take alone: a shared stage counts in every run that has it.
        trial: The values that a search gave it.
        folder: Its run folder, from the table's.
    """

    method: str
    target: str
    seed: int
    plugin: str
    backbone: str
    image_size: int
    rule: str
    metrics: dict[str, float]
    minutes: float
    labels_spent: dict[str, int] = field(default_factory=dict)
    score: float | None = None
    classes_in_use: float | None = None
    trial: dict[str, Any] = field(default_factory=dict)
    folder: str | None = None
    machine: str = ""

    @classmethod
    def of(
        cls,
        run: Run,
        method: str,
        target: str,
        trial: Mapping[str, Any] | None = None,
        folder: str | None = None,
    ) -> Self:
        """The record of a finished run."""
        facts, config = run.record, run.record["config"]
        seconds = facts["seconds"]["predict"] + sum(s["seconds"] for s in facts["stages"].values())
        hardware, kept = facts["hardware"], _kept_candidate(run)
        return cls(
            method=method,
            target=target,
            seed=config["seed"],
            plugin=config["plugin"],
            backbone=os.path.basename(config["backbone"]),
            image_size=config["image_size"],
            rule=config["select"],
            metrics=run.metrics,
            minutes=round(seconds / 60, 2),
            labels_spent=facts["target_labels_spent"],
            score=kept.get(config["select"]),
            classes_in_use=kept.get("classes_in_use"),
            machine=f"{hardware['device']}, {hardware['cores']} cores, {facts['precision']}, "
            f"torch {facts['versions']['torch']}",
            trial=dict(trial or {}),
            folder=folder,
        )

    def unadapted(self, method: str) -> Self | None:
        """The run's model before it adapted, as a record of its own, if that was scored."""
        own = self.metrics.items()
        metrics = {k.removeprefix(_UNADAPTED): v for k, v in own if k.startswith(_UNADAPTED)}
        before = replace(
            self, method=method, metrics=metrics, rule=source_rule(self.rule), minutes=0
        )
        return before if metrics else None


def _kept_candidate(run: Run) -> dict[str, float]:
    """The scores of the last model that the run's rule chose."""
    path, rule = run.path / "selection.csv", run.record["config"]["select"]
    if not path.exists():
        return {}
    with path.open(encoding="utf-8", newline="") as file:
        kept = [row for row in csv.DictReader(file) if row["kept"] == "True" and row.get(rule)]
    return {n: float(kept[-1][n]) for n in (rule, "classes_in_use") if kept and kept[-1][n]}


def write_records(path: Path, records: Iterable[Record]) -> None:
    """As a JSON list."""
    write_json(path, list(map(asdict, records)))


def read_records(path: str | os.PathLike[str]) -> list[Record]:
    """What `write_records` wrote."""
    return [Record(**values) for values in read_json(Path(path))]
