"""Scoring predictions, and writing them down."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shiftbench.data.names import name_key
from shiftbench.data.prepare import ShiftData
from shiftbench.engine.job import Job
from shiftbench.files import write_csv, write_json, write_text
from shiftbench.tasks import MAIN, Prediction, Views
from shiftbench.workflows.selecting import selection_mark

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")


@dataclass(frozen=True)
class Results:
    """What a model made of some images.

    Attributes:
        metrics: As in `metrics.json`.
        per_class: One row for each class in the labels.
        predictions: The rows of `predictions.csv`, by path.
        notes: What was left out or decided about the data.
    """

    metrics: dict[str, float]
    per_class: list[dict[str, Any]]
    predictions: list[dict[str, Any]]
    notes: list[str]


def prefixed(prefix: str, metrics: Mapping[str, float]) -> dict[str, float]:
    """Another view's metrics, without the counts that it shares with the main one."""
    return {f"{prefix}_{k}": v for k, v in metrics.items() if k != "n" and not k.startswith("n_")}


def _overlap(data: ShiftData) -> list[str]:
    """A note of the target's unknown classes that the model met in auxiliary images."""
    met = set(map(name_key, data.auxiliary_classes))
    unknown = {name for sample in data.target for name in sample.class_names} - set(data.classes)
    names = sorted(name for name in unknown if name_key(name) in met)
    note = (
        f"{len(names)} of the target's {len(unknown)} unknown classes were trained on as auxiliary "
        f"classes, so they are not truly unseen: {', '.join(names)}."
    )
    return [note] if names else []


def _by_domain(job: Job, predictions: Sequence[Prediction]) -> dict[str, float]:
    """The headline figure of each target domain, if there are several."""
    groups, headline, metrics = defaultdict(list), job.task.headline, {}
    for sample, prediction in zip(job.data.target, predictions, strict=True):
        groups[sample.domain].append((sample, prediction))
    for domain, pairs in sorted(groups.items()) if len(groups) > 1 else ():
        truth, found = zip(*pairs, strict=True)
        if headline in (scores := job.task.score(truth, found, job.data.classes).metrics):
            metrics[f"{headline}_on_{domain}"] = scores[headline]
    return metrics


def score(job: Job, views: Views, record: Mapping[str, Any]) -> Results:
    """Compare each view of the target with its labels. `record` is the model's `run.json`."""
    data, task = job.data, job.task
    main = task.score(data.target, views[MAIN], data.classes)
    metrics = dict(main.metrics)
    for name in (name for name in views if name != MAIN):
        metrics |= prefixed(name, task.score(data.target, views[name], data.classes).metrics)
    metrics |= _by_domain(job, views[MAIN])
    metrics |= task.diagnose(data.target, views[MAIN], data.classes)
    if metrics["n"] != len(data.target):
        metrics["n_predicted"] = len(data.target)
    if data.skipped:
        metrics["n_skipped"] = len(data.skipped)
    notes = [*data.notes, *main.notes, *_overlap(data)]
    if spent := record["target_labels_spent"]:
        metrics |= {f"n_{rule}_selection_labels": count for rule, count in spent.items()}
        notes.insert(0, selection_mark(spent))
    pairs = sorted(zip(data.target, views[MAIN], strict=True), key=lambda pair: pair[0].path)
    rows = [{"path": s.path, **row} for s, found in pairs for row in task.rows(found, data.classes)]
    return Results(metrics, main.per_class, rows, notes)


def write_predictions(path: Path, columns: Sequence[str], rows: list[dict[str, Any]]) -> None:
    """JSON Lines or CSV, by the file's extension."""
    if path.suffix.lower() in JSON_LINES_SUFFIXES:
        write_text(path, "".join(json.dumps(row) + "\n" for row in rows))
    else:
        write_csv(path, ("path", *columns), rows)


def write_results(folder: Path, job: Job, results: Results) -> None:
    """`predictions.csv`, `per_class.csv`, `skipped.txt` and `metrics.json`."""
    write_predictions(folder / "predictions.csv", job.task.columns, results.predictions)
    if results.per_class:
        write_csv(folder / "per_class.csv", list(results.per_class[0]), results.per_class)
    if job.data.skipped:
        write_text(folder / "skipped.txt", "\n".join(job.data.skipped) + "\n")
    write_json(folder / "metrics.json", results.metrics)
