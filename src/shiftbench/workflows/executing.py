"""Running a job in its folder, and writing what a finished run holds."""

import time
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from shiftbench.engine.job import Job
from shiftbench.engine.runner import Runner
from shiftbench.engine.selection import Selector
from shiftbench.engine.tracking import Tracker, tracking
from shiftbench.engine.world import World
from shiftbench.files import write_bytes, write_csv, write_json
from shiftbench.nn.weights import snapshot, write_weights
from shiftbench.report import write_report
from shiftbench.report.examples import AT_RANDOM, galleries
from shiftbench.runs import ADAPTED, RECORD, WEIGHTS, WORK
from shiftbench.tasks import MAIN, Views
from shiftbench.workflows.results import prefixed, score, write_results
from shiftbench.workflows.selecting import write_selection


@dataclass(frozen=True)
class Choice:
    """What `auto` adds to the run of the method that it chose.

    Attributes:
        trial: The folder of that method's trial, whose finished stages the run takes over.
    """

    metrics: dict[str, float]
    notes: list[str]
    candidates: list[dict[str, Any]]
    trial: Path | None


def _stage_metrics(
    job: Job, runner: Runner, last: Views, work: Path, world: World
) -> dict[str, float]:
    """The figures of the stages that asked to be scored, and the last source validation."""
    metrics: dict[str, float] = {}
    for stage in runner.stages:
        if stage.score_as and stage.score_as not in last:
            found = last[MAIN]
            if stage is not runner.stages[-1] or stage.model:
                module = job.load_model(runner.artifacts[stage.name], stage.model)
                found = job.predict(module, world, work / f"predictions-{stage.name}")[MAIN]
            later = set(job.data.classes) - set(stage.learned or job.data.classes)
            kept = [i for i, sample in enumerate(job.data.target) if sample.label not in later]
            truth, found = [job.data.target[i] for i in kept], [found[i] for i in kept]
            metrics |= prefixed(
                stage.score_as, job.task.score(truth, found, job.data.classes).metrics
            )
    episodes = [f"{s.score_as}_{job.task.headline}" for s in runner.stages if s.learned]
    if episodes and all(name in metrics for name in episodes):
        metrics[f"episode_mean_{job.task.headline}"] = fmean(metrics[name] for name in episodes)
    for record in runner.records.values():
        metrics |= prefixed("source_val", record.get("validation", {})) | record["figures"]
    return metrics


def execute(
    job: Job,
    folder: Path,
    record: dict[str, Any],
    started: float,
    choice: Choice | None,
    world: World,
) -> None:
    """One rank's part of the run. `run.json` is marked finished last."""
    config = job.blueprint.config
    opened = tracking(config, folder, record["id"]) if world.is_first else nullcontext(Tracker())
    with opened as tracker:
        runner = Runner(job, folder, world, tracker)
        weights = runner.run()
        trained = time.time()
        module = job.load_model(weights)
        views = job.predict(module, world, folder / WORK / "predictions")
        stage_metrics = _stage_metrics(job, runner, views, folder / WORK, world)
        if job.plugin.setting == "source-free" and job.data.validation:
            held = Selector(job, world, "source-val")
            held.validation = job.images(job.data.validation)
            stage_metrics |= prefixed("adapted_source_val", held.judge("", module)["validation"])
        if not world.is_first:
            return
        results = score(job, views, record)
        results.metrics.update(stage_metrics)
        if choice:
            results.metrics.update(choice.metrics)
            results.notes[:0] = choice.notes
            write_csv(folder / "candidates.csv", list(choice.candidates[0]), choice.candidates)
            record = record | {"candidates": choice.candidates}
        results.notes.extend([*module.notes, *write_selection(folder, job, runner.records)])
        notes = (note for stage in runner.records.values() for note in stage.pop("notes"))
        results.notes.extend(dict.fromkeys(notes))
        pictures = dict(p for s in runner.records.values() for p in s.pop("pictures").items())
        pictures |= job.explain(module, world)
        seconds = {"predict": time.time() - trained, "total": time.time() - started}
        record = record | {
            "finished": True,
            "stages": runner.records,
            "seconds": {name: round(value, 2) for name, value in seconds.items()},
            "notes": results.notes,
        }
        for name in (stage.name for stage in runner.stages if stage.keep):
            write_bytes(folder / f"{name}.safetensors", runner.artifacts[name].read_bytes())
        if module.keeps_state and job.data.target:
            write_weights(folder / ADAPTED, snapshot(module))
        write_bytes(folder / WEIGHTS, weights.read_bytes())
        write_results(folder, job, results)
        write_report(folder, record, job, views, results, tracker.rows, pictures)
        tracker.finish(
            results.metrics, lambda: galleries(job.task, job.data, views).get(AT_RANDOM, [])
        )
    write_json(folder / RECORD, record)
