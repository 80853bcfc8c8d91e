"""`evaluate` and `predict`: a finished run on other images."""

import os
from functools import partial
from pathlib import Path
from typing import Any

from shiftbench import registry
from shiftbench.blueprint import Blueprint
from shiftbench.config import EvaluateOptions, RuntimeOptions
from shiftbench.data.prepare import prepare_target
from shiftbench.engine.hardware import choose_precision
from shiftbench.engine.interrupts import interruptible
from shiftbench.engine.launch import on_every_rank
from shiftbench.engine.runner import Job
from shiftbench.engine.world import World, joined, launcher_placement
from shiftbench.errors import InputError
from shiftbench.nn.backbone import BackboneSpec
from shiftbench.options import absolute_location, build, validate
from shiftbench.report import pick_examples, write_report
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
    results = score(job, views)
    if out and is_first:
        write_results(Path(out), job, results)
        examples = pick_examples(job.task, job.data, views)
        write_report(Path(out), opened.record, job.task.headline, results, [], examples)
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
    results = score(job, views)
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


def _apply(
    run: Run, target: Any, given: dict[str, Any], *, labelled: bool
) -> tuple[Job, Views, bool]:
    config, datasets = build(run.record["config"]), dict[str, Any]()
    locations = name_datasets("target", target, datasets)
    if not given.get("data"):
        locations = list(map(absolute_location, locations))
    options = validate(
        EvaluateOptions, {"precision": config.precision, **given, "target": locations}
    )
    plugin = registry.load_plugin(config.plugin)
    task = registry.load(registry.TASKS, plugin.task)()
    source_classes = run.record["source_classes"] if labelled else None
    with interruptible(), joined(options, launcher_placement()) as world:
        with world.first_rank_first():
            data = prepare_target(options, config, task, datasets, run.classes, source_classes)
        data.auxiliary_classes = tuple(run.record["auxiliary_classes"])
        backbone = BackboneSpec(**run.record["backbone"])
        precision = choose_precision(options.precision, world.device)
        source = tuple(run.record["domains"]), run.record["images"]["train"]
        blueprint = Blueprint(config, run.classes, *source, backbone, precision)
        job = Job(plugin, task, blueprint, data)
        views = on_every_rank(partial(_predict, job, run.path.absolute() / WEIGHTS), options, world)
    return job, views, world.is_first


def _predict(job: Job, weights: Path, world: World) -> Views:
    return job.predict(job.load_model(weights), world)
