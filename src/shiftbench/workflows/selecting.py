"""What a `--select` rule needs, and the account of what it did."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from shiftbench.config import LABEL_FREE_RULES, SOURCE_WEIGHTED_RULES, TARGET_LABEL_RULES, RunConfig
from shiftbench.engine.job import Job
from shiftbench.engine.selection import UNADAPTED, Candidate
from shiftbench.errors import InputError
from shiftbench.files import write_csv
from shiftbench.plugin import Plugin
from shiftbench.tasks import ClassificationModule

_MARKS = {
    "oracle": "ORACLE: the model was chosen on {} target labels, which are also those scored. Its "
    "figures are an upper bound, not an unsupervised result.",
    "labelled": "Weakly supervised: the model was chosen on {} target labels.",
}


def check_rule(config: RunConfig, plugin: Plugin) -> None:
    """Refuse a rule that the method cannot be judged by."""
    rule = config.select
    if plugin.setting == "source-free" and rule in ("source-val", *SOURCE_WEIGHTED_RULES):
        raise InputError(
            f"--select {rule} needs source images, and '{config.plugin}' adapts without any. "
            "Use --select im, or last."
        )
    if rule in LABEL_FREE_RULES and not issubclass(
        resolve_name(plugin.model), ClassificationModule
    ):
        raise InputError(f"--select {rule} is for closed-set classifiers only.")


def labels_spent(job: Job) -> dict[str, int]:
    """How many target labels each rule read, in this run and in those that it starts from."""
    start, rule = job.blueprint.start, job.blueprint.config.select
    spent = Counter(start.record.get("target_labels_spent", {}) if start else {})
    if rule in TARGET_LABEL_RULES:
        spent[rule] += len(job.data.selection)
    return dict(spent)


def selection_mark(spent: Mapping[str, int]) -> str:
    """The warning on every output of such a model."""
    return " ".join(_MARKS[rule].format(count) for rule, count in spent.items())


def _hindsight(job: Job, candidate: Candidate) -> dict[str, float]:
    """The candidate's accuracy on the images that it was judged by, once the choice is made."""
    scored = {sample.key: sample for sample in job.data.target}
    if "predicted" not in candidate or any(s.key not in scored for s in job.data.selection):
        return {}
    truth = [scored[sample.key] for sample in job.data.selection]
    predictions = [{"label": label, "score": 0} for label in candidate["predicted"]]
    metrics = job.task.score(truth, predictions, job.data.classes).metrics
    return {"target_accuracy": metrics["accuracy"]} if "accuracy" in metrics else {}


def write_selection(folder: Path, job: Job, records: Mapping[str, dict[str, Any]]) -> list[str]:
    """Move the stages' candidates from their records to `selection.csv`, and give notes on them."""
    rows = [
        {
            "stage": stage,
            "candidate": candidate["name"],
            "kept": candidate["name"] == record["kept"],
        }
        | candidate["scores"]
        | {"classes_in_use": candidate.get("classes_in_use")}
        | _hindsight(job, candidate)
        for stage, record in records.items()
        for candidate in record.pop("candidates")
    ]
    if rows:
        write_csv(folder / "selection.csv", list({key: 0 for row in rows for key in row}), rows)
    rule, kept = job.blueprint.config.select, [row["candidate"] for row in rows if row["kept"]]
    if rule not in ("source-val", "last") and not any(rule in row for row in rows):
        return [f"This method gave --select {rule} nothing to choose among."]
    if kept and kept[-1] == UNADAPTED:
        return [f"By --select {rule}, adapting did not help, so the source model is kept."]
    return []
