"""`evaluate` and `predict`: a finished run on other images."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from shiftbench import registry
from shiftbench.blueprint import Blueprint
from shiftbench.config import EvaluateOptions, RuntimeOptions
from shiftbench.data.pixels import PixelStore
from shiftbench.data.prepare import ShiftData, prepare_target
from shiftbench.engine.hardware import choose_precision
from shiftbench.engine.interrupts import interruptible
from shiftbench.engine.job import Job
from shiftbench.engine.launch import on_every_rank
from shiftbench.engine.world import World, joined, launcher_placement
from shiftbench.errors import InputError
from shiftbench.nn.backbone import BackboneSpec
from shiftbench.options import absolute_location, build, validate
from shiftbench.report import write_report
from shiftbench.runs import RECORD, WEIGHTS, Run
from shiftbench.tasks import Views
from shiftbench.workflows.inputs import name_datasets
from shiftbench.workflows.results import (
    JSON_LINES_SUFFIXES,
    Results,
    score,
    write_predictions,
    write_results,
)

PathLike = str | os.PathLike[str]


def evaluate(
    run: PathLike, target: Any = None, *, out: PathLike | None = None, **options: Any
) -> Results:
    """Score a finished run on other data. The run itself is not changed.

    Args:
        run: A `Run`, or its folder.
        target: Paths or torch datasets; domain names if `data` is given.
        out: A new or empty folder for the metrics, predictions and report.
        **options: The other flags of `shiftbench evaluate`, with underscores.
    """
    opened = Run(run)
    if out and Path(out).exists() and (Path(out).is_file() or any(Path(out).iterdir())):
        raise InputError(f"{out} exists and is not an empty folder. Choose another --out.")
    job, views, is_first = _apply(opened, target, options, labelled=True)
    results = score(job, views, opened.record)
    if out and is_first:
        write_results(Path(out), job, results)
        write_report(Path(out), opened.record, job, views, results)
    return results


def predict(run: PathLike, paths: Any, *, out: PathLike | None = None, **options: Any) -> Results:
    """Predict new images. Any labels and splits that they have are ignored.

    Args:
        run: A `Run`, or its folder.
        paths: Images, folders, manifests or torch datasets.
        out: A `.csv` or `.jsonl` file to write the predictions to.
        **options: The other flags of `shiftbench predict`, with underscores.
    """
    opened = Run(run)
    validate(RuntimeOptions, options)
    if out:
        _check_output(Path(out))
    job, views, is_first = _apply(opened, paths, options, labelled=False)
    results = score(job, views, opened.record)
    if out and is_first:
        write_predictions(Path(out), job.task.columns, results.predictions)
    return results


def _check_output(out: Path) -> None:
    """Earlier predictions may be replaced; a run's own, or any other file, may not."""
    if out.suffix.lower() not in (".csv", *JSON_LINES_SUFFIXES) or out.is_dir():
        raise InputError(f"--out {out} must be a .csv or .jsonl file.")
    if out.exists():
        with out.open("rb") as file:
            first = file.readline(10_000)
        ours = first.startswith(b"path,prediction,score") or b', "prediction": ' in first
        if (first and not ours) or (
            out.name == "predictions.csv" and (out.parent / RECORD).exists()
        ):
            raise InputError(f"{out} exists and is not from `predict`. Choose another --out.")


def reopen(run: Run, precision: str, **changes: Any) -> Job:
    """A finished run's method, without any images."""
    record, config = run.record, build(run.record["config"] | changes)
    plugin = registry.load_plugin(config.plugin)
    task = registry.load(registry.TASKS, record["task"])()
    source = run.classes, tuple(record["domains"]), record["images"]["train"]
    backbone, target_size = BackboneSpec(**record["backbone"]), record["images"]["unlabelled"]
    blueprint = Blueprint(config, *source, backbone, precision, target_size=target_size)
    return Job(
        plugin, task, blueprint, ShiftData(PixelStore(task.resize(config.image_size)), run.classes)
    )


def _apply(
    run: Run, target: Any, given: dict[str, Any], *, labelled: bool
) -> tuple[Job, Views, bool]:
    config, datasets = build(run.record["config"]), dict[str, Any]()
    locations = name_datasets("target", target, datasets)
    if not given.get("data"):
        locations = list(map(absolute_location, locations))
    as_trained = {"precision": config.precision, "order": config.order}
    options = validate(EvaluateOptions, {**as_trained, **given, "target": locations})
    source_classes = run.record["source_classes"] if labelled else None
    with interruptible(), joined(options, launcher_placement()) as world:
        job = reopen(run, choose_precision(options.precision, world.device), order=options.order)
        with world.first_rank_first():
            data = prepare_target(options, config, job.task, datasets, run.classes, source_classes)
        data.auxiliary_classes = tuple(run.record["auxiliary_classes"])
        job = replace(job, data=data)
        work = partial(_predict, job, run.path.absolute() / WEIGHTS)
        views, notes = on_every_rank(work, options, world)
        data.notes += notes
    return job, views, world.is_first


def _predict(job: Job, weights: Path, world: World) -> tuple[Views, list[str]]:
    module = job.load_model(weights)
    return job.predict(module, world), module.notes
