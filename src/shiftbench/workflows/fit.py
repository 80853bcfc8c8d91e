"""`fit`: train or adapt one method, score it, and leave a run folder."""

import hashlib
import os
import platform
import time
import uuid
from contextlib import nullcontext
from dataclasses import asdict, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name
from statistics import fmean
from typing import Any

from shiftbench import registry
from shiftbench.blueprint import Blueprint
from shiftbench.config import LABEL_FREE_RULES, RunConfig
from shiftbench.data.names import distinct_names
from shiftbench.data.prepare import prepare_fit
from shiftbench.engine.hardware import choose_precision, describe_hardware
from shiftbench.engine.interrupts import interruptible
from shiftbench.engine.job import Job
from shiftbench.engine.launch import on_every_rank
from shiftbench.engine.runner import Runner
from shiftbench.engine.selection import Selector
from shiftbench.engine.tracking import Tracker, check_logger, tracking
from shiftbench.engine.weights import snapshot, write_weights
from shiftbench.engine.world import World, joined, launcher_placement
from shiftbench.errors import InputError
from shiftbench.files import digest, write_bytes, write_json
from shiftbench.nn.backbone import BackboneSpec
from shiftbench.options import DEMO_BACKBONE, resolve
from shiftbench.report import write_report
from shiftbench.report.examples import AT_RANDOM, galleries
from shiftbench.runs import ADAPTED, FORMAT_VERSION, RECORD, WEIGHTS, WORK, Run, claim, read_record
from shiftbench.starts import open_start
from shiftbench.tasks import MAIN, Views
from shiftbench.workflows.inputs import name_datasets
from shiftbench.workflows.results import prefixed, score, write_results
from shiftbench.workflows.selecting import check_rule, labels_spent, write_selection

_COUNTED_PARTS = ("train", "validation", "target", "unlabelled")
_RECORDED_PACKAGES = ("shiftbench", "torch", "torchvision", "lightning", "timm", "kornia", "pillow")


def fit(
    plugin: str | None = None, *, config: str | os.PathLike[str] | None = None, **options: Any
) -> Run:
    """Train or adapt one method and score it. The same call again resumes, or returns, the run.

    Args:
        plugin: The method's name.
        config: A YAML file of options, which the other arguments override.
        **options: The flags of `shiftbench fit`, with underscores. `source` and `target` also take
            torch datasets, and `method` is a dict of the plugin's own options.

    Raises:
        InputError: Bad data or options.
        TrainingError: A non-finite loss, or a rank that died.
        Interrupted: Ctrl-C or SIGTERM, after the work was saved.
    """
    started = time.time()
    datasets: dict[str, Any] = {}
    for role in {"source", "target"} & set(options):
        options[role] = name_datasets(role, options[role], datasets)
    resolved = resolve(options | ({"plugin": plugin} if plugin else {}), config)
    check_logger(resolved)
    with interruptible(), joined(resolved, launcher_placement()) as world:
        if world.size > 1:
            layout = {"devices": world.local_size, "num_nodes": world.size // world.local_size}
            resolved = resolved.model_copy(update=layout)
        with world.first_rank_first():
            job = _plan(resolved, datasets, world)
        record = _record(job, world)
        if len(set(world.gather(record["data_fingerprint"]))) > 1:
            raise InputError("The nodes see different data at the same paths.")
        name = f"{resolved.plugin}-{digest(record['config'], record['data_fingerprint'])[:10]}"
        folder = Path(resolved.out or Path("runs", name))
        with claim(folder, resolved, record) if world.is_first else nullcontext():
            record = world.from_first(read_record(folder) if world.is_first else record)
            if not record["finished"]:
                # A resumed run keeps the precision that it started with.
                job = replace(job, blueprint=replace(job.blueprint, precision=record["precision"]))
                work = partial(_execute, job, folder.absolute(), record, started)
                on_every_rank(work, resolved, world)
        world.barrier()
    return Run(folder)


def _plan(config: RunConfig, datasets: dict[str, Any], world: World) -> Job:
    plugin = registry.load_plugin(config.plugin)
    task = registry.load(registry.TASKS, plugin.task)()
    check_rule(config, plugin)
    start = open_start(config.init, config.known) if config.init else None
    earlier = start.record if start else {}
    if earlier and earlier["config"]["backbone"] != config.backbone:
        raise InputError(f"--init {config.init} has another backbone. Leave --backbone out.")
    if start and not earlier and not start.classes and plugin.adapts_source_model:
        raise InputError(
            f"--init {config.init} does not name its classes. Give them with --known, in the "
            "order of the model's outputs."
        )
    backbone = BackboneSpec(**earlier["backbone"]) if earlier else _backbone(config.backbone)
    located = config
    if config.uses_demo_data:
        demo = resolve_name(plugin.demo)() if plugin.demo else task.demo()
        paths = {"source": tuple(map(str, demo.source)), "target": tuple(map(str, demo.target))}
        defaults = {
            "known": config.known or demo.known,
            "metadata": config.metadata or demo.metadata,
        }
        config = config.model_copy(update={"metadata": defaults["metadata"]})
        located = config.model_copy(update=paths | defaults)
    inherits = plugin.adapts_source_model or task.adds_classes
    inherited = start.classes if start and inherits else ()
    paths_given = getattr(config.method, plugin.auxiliary) if plugin.auxiliary else None
    continues = start and start.is_run_of(config.plugin)
    auxiliary = None if continues and not paths_given else paths_given
    graph = plugin.setting == "metadata"
    data = prepare_fit(located, task, datasets, inherited, auxiliary, other_domains=graph)
    met = [*earlier.get("auxiliary_classes", ()), *data.auxiliary_classes]
    data.auxiliary_classes = distinct_names(met)
    if not data.target and plugin.setting in ("unlabelled-target", "source-free"):
        raise InputError(f"The plugin '{config.plugin}' adapts to a target. Name it with --target.")
    if not data.target and config.select in LABEL_FREE_RULES:
        raise InputError(f"--select {config.select} needs a --target.")
    domains = tuple(sorted({sample.domain for sample in data.train}))
    precision = choose_precision(config.precision, world.device)
    blueprint = Blueprint(
        config, data.classes, domains, len(data.train), backbone, precision, len(data.unlabelled)
    )
    return Job(plugin, task, blueprint, data)


def _backbone(name: str) -> BackboneSpec:
    if name == DEMO_BACKBONE:
        from shiftbench.demodata.network import demo_backbone

        name = str(demo_backbone())
    return BackboneSpec.of(name)


def _initial_weights(blueprint: Blueprint) -> list[str]:
    """Hashes of the local files that the model starts from."""
    config, start = blueprint.config, blueprint.start
    files = sorted(Path(config.backbone).glob("*")) if os.path.isabs(config.backbone) else []
    hashes = []
    for path in filter(Path.is_file, [start.weights] if start else files):
        with path.open("rb") as file:
            hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
    return hashes


def _record(job: Job, world: World) -> dict[str, Any]:
    blueprint, data, config = job.blueprint, job.data, job.blueprint.config
    return {
        "format_version": FORMAT_VERSION,
        "finished": False,
        "id": uuid.uuid4().hex[:16],
        "plugin": registry.plugin_distribution(config.plugin),
        "task": job.plugin.task,
        "setting": job.plugin.setting,
        "config": config.identity(),
        "classes": blueprint.classes,
        "source_classes": data.source_classes,
        "auxiliary_classes": data.auxiliary_classes,
        "domains": blueprint.domains,
        "backbone": asdict(blueprint.backbone),
        "data_fingerprint": digest(data.fingerprint(), _initial_weights(blueprint)),
        "images": {part: len(getattr(data, part)) for part in _COUNTED_PARTS},
        "selection": config.select,
        "target_labels_spent": labels_spent(job),
        "precision": blueprint.precision,
        "hardware": describe_hardware(world.device),
        "versions": {
            "python": platform.python_version(),
            **{name: version(name) for name in _RECORDED_PACKAGES},
        },
    }


def _stage_metrics(
    job: Job, runner: Runner, last: Views, work: Path, world: World
) -> dict[str, float]:
    """The figures of the stages that asked to be scored, and the last source validation."""
    metrics: dict[str, float] = {}
    for stage in runner.stages:
        if stage.score_as:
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


def _execute(job: Job, folder: Path, record: dict[str, Any], started: float, world: World) -> None:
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
