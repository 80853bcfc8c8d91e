"""`auto`: try methods, choose one without target labels, and leave its run."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor

from shiftbench import registry
from shiftbench.config import AutoOptions
from shiftbench.engine.job import Job
from shiftbench.engine.predicting import predict_target
from shiftbench.errors import ShiftbenchError
from shiftbench.options import validate
from shiftbench.runs import WEIGHTS, WORK, Run
from shiftbench.shift import Survey, judging
from shiftbench.tasks import MAIN, ShiftModule
from shiftbench.workflows.executing import Choice
from shiftbench.workflows.fit import AUTO_TASK, carry_out
from shiftbench.workflows.inputs import take_datasets
from shiftbench.workflows.planning import plan
from shiftbench.workflows.results import prefixed
from shiftbench.workflows.surveying import Surveyed, configure, surveyed

_CLEARLY_ABLER = 0.02


@dataclass
class _Candidate:
    """A method, and its labels of the surveyed target: -1 for unknown.

    Attributes:
        run: Its trial, if it had to be fitted to give those.
    """

    job: Job
    labels: Tensor
    options: dict[str, Any] = field(default_factory=dict)
    run: Run | None = None

    @property
    def name(self) -> str:
        shown = [f"{key}={value}" for key, value in self.options.items() if key != "unknowns"]
        return " ".join([self.job.blueprint.config.plugin, *shown])

    @property
    def source_accuracy(self) -> float:
        metrics = self.run.metrics if self.run else {}
        return metrics.get(f"source_val_{self.job.task.selection_metric}", 0)


def auto(**options: Any) -> Run:
    """Try methods, choose one without target labels, and leave it as a deployable run.

    Args:
        **options: The flags of `shiftbench auto`, with underscores. `source` and `target` also take
            torch datasets.
    """
    started, datasets = time.time(), take_datasets(options)
    chosen = validate(AutoOptions, options)
    with surveyed("auto", chosen, datasets) as found, ExitStack() as stack:
        # Only trials that take minutes are worth keeping, for a resume.
        trials = Path(
            f"{found.out.absolute()}-trials"
            if chosen.budget
            else stack.enter_context(tempfile.TemporaryDirectory())
        )
        baseline, module = _trial(found.job, found, trials)
        predictions = found.job.predict(module, found.world)[MAIN]
        before = found.job.task.score(found.job.data.target, predictions, found.job.data.classes)
        cheap, notes = [baseline, *_on_features(found, chosen)], list[str]()
        trained = list(_trained(found, chosen, datasets, trials, notes))
        leader = cheap[judging.choose(found.survey, [candidate.labels for candidate in cheap])]
        winner = _best_trained(found.survey, baseline, leader, trained)
        choice = Choice(
            prefixed("source_only", before.metrics) | _estimates(found.survey, baseline, winner),
            [*_verdict(found.survey, baseline, winner), *notes],
            [_row(found, candidate, candidate is winner) for candidate in (*cheap, *trained)],
            winner.run.path if winner.run else None,
        )
        run = carry_out(_writing_to(winner.job, found.out), found.world, started, choice=choice)
        for work in trials.glob(f"*/{WORK}") if chosen.budget else ():
            if (work.parent / WEIGHTS).exists():
                shutil.rmtree(work)
    return run


def _writing_to(job: Job, out: Path) -> Job:
    config = job.blueprint.config.model_copy(update={"out": str(out.absolute())})
    return replace(job, blueprint=replace(job.blueprint, config=config))


def _trial(job: Job, found: Surveyed, trials: Path) -> tuple[_Candidate, ShiftModule]:
    placed = _writing_to(job, trials / job.blueprint.config.plugin)
    run = carry_out(placed, found.world, time.time(), keep_work=True)
    module = job.load_model(run.path / WEIGHTS)
    images = job.images(job.data.unlabelled[: len(found.survey.target)])
    answers = predict_target(module, images, job.task, found.world)[MAIN]
    labels = torch.tensor([-1 if answer.get("rejected") else answer["label"] for answer in answers])
    return _Candidate(job, labels, run=run), module


def _on_features(found: Surveyed, options: AutoOptions) -> Iterator[_Candidate]:
    for info in registry.plugins():
        if info.plugin and info.plugin.on_features:
            for method, labels in resolve_name(info.plugin.on_features)(found.survey):
                config = configure(options, info.name, frozen=True, method=method)
                blueprint = replace(found.job.blueprint, config=config)
                yield _Candidate(
                    replace(found.job, plugin=info.plugin, blueprint=blueprint), labels, method
                )


def _trained(
    found: Surveyed, options: AutoOptions, datasets: dict[str, Any], trials: Path, notes: list[str]
) -> Iterator[_Candidate]:
    """Methods of the task at hand, quickest first, while their usual time is left."""
    task, left = AUTO_TASK if found.survey.unknown.any() else "classification", options.budget
    offers = sorted(
        (info.plugin.minutes, info.name)
        for info in registry.plugins()
        if info.plugin and info.plugin.minutes and info.plugin.task == task
    )
    for minutes, name in offers if options.budget else ():
        if minutes > left:
            notes.append(
                f"{name} was not tried: it needs about {minutes:g} minutes of the --budget."
            )
            continue
        try:
            job = plan(configure(options, name, frozen=False), datasets, found.world, AUTO_TASK)
            candidate, _ = _trial(job, found, trials)
        except ShiftbenchError as error:
            notes.append(f"{name} failed, and is left out: {error}")
            continue
        assert candidate.run
        left -= candidate.run.record["seconds"]["total"] / 60
        yield candidate


def _best_trained(
    survey: Survey, baseline: _Candidate, leader: _Candidate, trained: list[_Candidate]
) -> _Candidate:
    """The frozen features cannot judge a network that sees more than they do.

    So one must first show that it does, on held-out source images. Its labels then need only
    suit the target's graph as well as the leader's, once both are propagated. If one that
    adapts is clearly abler, the leader is out.
    """
    abler = [
        candidate for candidate in trained if candidate.source_accuracy > baseline.source_accuracy
    ]
    outdone = not survey.sees_classes or any(
        candidate.source_accuracy > baseline.source_accuracy + _CLEARLY_ABLER
        for candidate in abler
        if candidate.job.plugin.setting != "source-only"
    )
    rivals = abler if outdone else [*abler, leader]
    return max(
        rivals, key=lambda candidate: judging.coherence(survey, candidate.labels), default=leader
    )


def _estimates(survey: Survey, baseline: _Candidate, winner: _Candidate) -> dict[str, float]:
    return {
        "estimated_accuracy": judging.estimated_accuracy(survey, winner.labels),
        "estimated_source_only_accuracy": judging.estimated_accuracy(survey, baseline.labels),
        "estimated_unknown_share": survey.unknown.float().mean().item(),
    }


def _verdict(survey: Survey, baseline: _Candidate, winner: _Candidate) -> list[str]:
    rejected = (winner.labels < 0).float().mean().item()
    if winner is not baseline:
        notes = [f"Chose {winner.name}, without target labels."]
    elif not survey.sees_classes:
        notes = [
            "Adapting does not help: the frozen backbone does not see the classes in the target. "
            "Give a --budget, for methods that train it, or another --backbone."
        ]
    elif survey.shifted:
        notes = ["Adapting does not help: nothing that was tried beats the source-only model."]
    else:
        notes = ["Adapting does not help: the target cannot be told from the source."]
    if rejected:
        notes.append(f"The target holds unknown classes; the model rejects {rejected:.0%} of it.")
    elif survey.unknown.any():
        notes.append("The target seems to hold unknown classes, but nothing tried can reject them.")
    else:
        notes.append("No unknown classes were found or declared. If there are any: --unknowns yes.")
    if not any(info.plugin and info.plugin.on_features for info in registry.plugins()):
        notes.append("No method on frozen features is installed; `shiftbench plugins` tells how.")
    return notes


def _row(found: Surveyed, candidate: _Candidate, chosen: bool) -> dict[str, Any]:
    """A row of `candidates.csv`. The choice is made, so the scorer may now see target labels."""
    survey, labels, data = found.survey, candidate.labels, found.job.data
    row = {
        "candidate": candidate.name,
        "chosen": "yes" if chosen else "",
        "score": judging.judge(survey, labels),
        "estimated_accuracy": judging.estimated_accuracy(survey, labels),
        "rejected": (labels < 0).float().mean().item(),
    }
    if [sample.key for sample in data.target] != [sample.key for sample in data.unlabelled]:
        return row
    answers = [
        {"label": max(label, 0), "rejected": label < 0, "score": 0} for label in labels.tolist()
    ]
    metrics = found.job.task.score(data.target[: len(labels)], answers, data.classes).metrics
    return row | {
        f"target_{name}": metrics[name] for name in ("accuracy", "hos") if name in metrics
    }
