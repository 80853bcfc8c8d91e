"""From a configuration to a job, and to the record of what it will do."""

import hashlib
import os
import platform
import uuid
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from shiftbench import registry
from shiftbench.blueprint import Blueprint
from shiftbench.config import LABEL_FREE_RULES, RunConfig
from shiftbench.data.names import distinct_names
from shiftbench.data.prepare import prepare_fit
from shiftbench.engine.hardware import choose_precision, describe_hardware
from shiftbench.engine.job import Job
from shiftbench.engine.world import World
from shiftbench.errors import InputError
from shiftbench.files import digest
from shiftbench.nn.backbone import BackboneSpec
from shiftbench.options import DEMO_BACKBONE
from shiftbench.plugin import Plugin
from shiftbench.runs import FORMAT_VERSION
from shiftbench.starts import open_start
from shiftbench.tasks import DemoData, Task
from shiftbench.workflows.selecting import check_rule, labels_spent

_COUNTED_PARTS = ("train", "validation", "target", "unlabelled")
_RECORDED_PACKAGES = ("shiftbench", "torch", "torchvision", "lightning", "timm", "kornia", "pillow")


def plan(
    config: RunConfig, datasets: dict[str, Any], world: World, task_name: str | None = None
) -> Job:
    """Read and check a fit's data, for the plugin's own task unless another is named."""
    plugin = registry.load_plugin(config.plugin)
    task = registry.load(registry.TASKS, task_name or plugin.task)()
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
    backbone = BackboneSpec(**earlier["backbone"]) if earlier else backbone_spec(config.backbone)
    reading = located(config, plugin, task)
    config = config.model_copy(update={"metadata": reading.metadata})
    inherits = plugin.adapts_source_model or task.adds_classes
    inherited = start.classes if start and inherits else None
    paths_given = getattr(config.method, plugin.auxiliary) if plugin.auxiliary else None
    continues = start and start.is_run_of(config.plugin)
    auxiliary = None if continues and not paths_given else paths_given
    graph = plugin.setting == "metadata"
    data = prepare_fit(reading, task, datasets, inherited, auxiliary, other_domains=graph)
    met = [*earlier.get("auxiliary_classes", ()), *data.auxiliary_classes]
    data.auxiliary_classes = distinct_names(met)
    if not data.target and plugin.setting in ("unlabelled-target", "source-free"):
        raise InputError(f"The plugin '{config.plugin}' adapts to a target. Name it with --target.")
    if not data.target and config.select in LABEL_FREE_RULES:
        raise InputError(f"--select {config.select} needs a --target.")
    domains = tuple(sorted({sample.domain for sample in data.train}))
    precision = choose_precision(config.precision, world.device)
    blueprint = Blueprint(
        config,
        data.classes,
        domains,
        len(data.train),
        backbone,
        precision,
        target_size=len(data.unlabelled),
    )
    return Job(plugin, task, blueprint, data)


def demo_data(plugin: Plugin, task: Task) -> DemoData:
    """The plugin's own, or its task's."""
    return resolve_name(plugin.demo)() if plugin.demo else task.demo()


def located(config: RunConfig, plugin: Plugin, task: Task) -> RunConfig:
    """The configuration, with the demo's data if it names none."""
    if not config.uses_demo_data:
        return config
    demo = demo_data(plugin, task)
    paths = {"source": tuple(map(str, demo.source)), "target": tuple(map(str, demo.target))}
    defaults = {"known": config.known or demo.known, "metadata": config.metadata or demo.metadata}
    return config.model_copy(update=paths | defaults)


def backbone_spec(name: str) -> BackboneSpec:
    """What `--backbone` names."""
    if name == DEMO_BACKBONE:
        from shiftbench.demodata.network import demo_backbone

        name = str(demo_backbone())
    return BackboneSpec.of(name)


def initial_weights(blueprint: Blueprint) -> list[str]:
    """Hashes of the local files that the model starts from."""
    config, start = blueprint.config, blueprint.start
    files = sorted(Path(config.backbone).glob("*")) if os.path.isabs(config.backbone) else []
    hashes = []
    for path in filter(Path.is_file, [start.weights] if start else files):
        with path.open("rb") as file:
            hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
    return hashes


def data_fingerprint(job: Job) -> str:
    """A hash of all that a run reads from files."""
    return digest(job.data.fingerprint(), initial_weights(job.blueprint))


def new_record(job: Job, world: World) -> dict[str, Any]:
    """The `run.json` that a run starts with."""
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
        "data_fingerprint": data_fingerprint(job),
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
