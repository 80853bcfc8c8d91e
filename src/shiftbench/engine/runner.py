"""Running a plugin's stages in order, on one rank, skipping those that are finished."""

import re
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor

from shiftbench.blueprint import Blueprint
from shiftbench.data import ImageSet, Sample
from shiftbench.data.prepare import ShiftData
from shiftbench.data.splits import by_domain
from shiftbench.engine.context import INIT, StageContext
from shiftbench.engine.predicting import predict_target, predict_validation
from shiftbench.engine.seeding import derive_seed, reseed
from shiftbench.engine.tracking import Tracker
from shiftbench.engine.training import Training
from shiftbench.engine.weights import read_weights, snapshot, write_weights
from shiftbench.engine.world import World
from shiftbench.errors import InputError, ShiftbenchError
from shiftbench.files import read_json, write_json
from shiftbench.plugin import Plugin
from shiftbench.report.pictures import grid_uri, in_square
from shiftbench.runs import WEIGHTS, WORK, Run
from shiftbench.stages import Compute, Fit, Stage
from shiftbench.tasks import ShiftModule, Task, Views
from shiftbench.tasks.module import load_weights

_EXPLAINED = 6


@dataclass(frozen=True)
class Job:
    """A method and its data, ready for any rank to work on."""

    plugin: Plugin
    task: Task
    blueprint: Blueprint
    data: ShiftData

    def images(self, samples: Sequence[Sample]) -> ImageSet:
        """Samples as a method sees them."""
        return self.task.image_set(samples, self.data.classes, self.data.store)

    def load_model(self, weights: Path) -> ShiftModule:
        """The plugin's model, with saved weights."""
        module = resolve_name(self.plugin.model)(replace(self.blueprint, pretrained=False))
        try:
            load_weights(module, read_weights(weights))
        except RuntimeError as error:
            name = self.blueprint.config.plugin
            raise InputError(f"{weights} does not fit the model of '{name}': {error}") from error
        return module

    def predict(self, module: ShiftModule, world: World, journal: Path | None = None) -> Views:
        """A model's predictions of the target, which it sees without labels."""
        images = self.images([sample.without_labels() for sample in self.data.target])
        return predict_target(module, images, self.task, self.plugin.setting, world, journal)

    @torch.no_grad()
    def explain(self, module: ShiftModule, world: World) -> dict[str, str]:
        """A model's own pictures of the first few target images, by title."""
        images = self.images([sample.without_labels() for sample in self.data.target[:_EXPLAINED]])
        rows = defaultdict(list)
        for place in range(len(images)):
            batch = move_data_to_device(images.load([place]), world.device)
            for title, picture in module.explain(batch).items():
                rows[title].append(in_square(picture))
        return {title: grid_uri([torch.stack(row)]) for title, row in rows.items()}


class Runner:
    """Takes a job through its stages, in a run folder that the caller holds.

    Attributes:
        artifacts: The weights file of each finished stage.
        records: Each finished stage's `seconds`, `notes`, `figures` and `pictures`, and its
            selected `step` and `validation`.
    """

    def __init__(self, job: Job, folder: Path, world: World, tracker: Tracker) -> None:
        self._job, self._work, self._world, self._tracker = job, folder / WORK, world, tracker
        self._config = job.blueprint.config
        self.stages: list[Stage] = list(resolve_name(job.plugin.stages)(job.blueprint))
        self.artifacts: dict[str, Path] = {}
        if self._config.init:
            self.artifacts[INIT] = Run(self._config.init).path / WEIGHTS
        self.records: dict[str, dict[str, Any]] = {}
        names = {stage.name for stage in self.stages if re.fullmatch(r"[\w-]+", stage.name)}
        if not names or len(names) < len(self.stages):
            raise ShiftbenchError(
                f"The plugin '{self._config.plugin}' must give at least one stage, and name each "
                "differently, with letters, digits, '_' and '-'."
            )

    def run(self) -> Path:
        """Finish every stage, and return the last one's weights."""
        for stage in self.stages:
            if (
                stage.trains_source_model
                and self._job.plugin.adapts_source_model
                and self._config.init
            ):
                self.artifacts[stage.name] = self.artifacts[INIT]
                continue
            weights, record = (
                self._work / f"{stage.name}.{end}" for end in ("safetensors", "json")
            )
            if not self._world.from_first(record.exists()):
                self._run_stage(stage, weights, record)
                self._world.barrier()
            self.artifacts[stage.name] = weights
            self.records[stage.name] = self._world.from_first(
                read_json(record) if self._world.is_first else {}
            )
            self._tracker.stages[stage.name] = self.records[stage.name].pop("rows")
        return self.artifacts[self.stages[-1].name]

    def _run_stage(self, stage: Stage, weights_path: Path, record_path: Path) -> None:
        started, context = time.monotonic(), self._context(stage)
        checkpoint = self._work / f"{stage.name}.ckpt"
        reseed(self._world.device, context.seed)
        record: dict[str, Any] = {"rows": [], "validation": context.validation_figures}
        if isinstance(stage, Fit):
            weights, record = self._fit(stage, context, checkpoint)
        else:
            assert isinstance(stage, Compute)
            weights = snapshot(stage.run(context))
        if self._world.is_first:
            write_weights(weights_path, weights)
            seconds = round(time.monotonic() - started, 2)
            record |= {"seconds": seconds, "notes": context.notes, "figures": context.figures}
            pictures = {title: grid_uri(rows) for title, rows in context.pictures.items()}
            write_json(record_path, {**record, "pictures": pictures})
            checkpoint.unlink(missing_ok=True)

    def _fit(
        self, stage: Fit, context: StageContext, checkpoint: Path
    ) -> tuple[dict[str, Tensor], dict[str, Any]]:
        module, data = stage.module(context), stage.data(context)
        select = self._config.select == "source-val"
        if select and data.validation is not None and not len(data.validation):
            context.notes.append("No source image is held out, so the last weights are kept.")

        training = Training(
            stage.name,
            module,
            stage.steps or self._config.steps,
            self._world,
            checkpoint,
            partial(self._validate, data.validation) if data.validation else None,
            self._job.task.selection_metric if select else None,
            self._tracker.log,
        )
        self._tracker.stages[stage.name] = training.rows
        return training.run(data), {"rows": training.rows, **training.selected}

    def _validate(self, images: ImageSet, module: ShiftModule) -> dict[str, float]:
        task = self._job.task
        predictions = predict_validation(module, images, task, self._world)
        metrics = task.score(images._samples, predictions, images.classes).metrics
        return {name: metrics[name] for name in (task.selection_metric,) if name in metrics}

    def _context(self, stage: Stage) -> StageContext:
        job, setting = self._job, self._job.plugin.setting
        seed = derive_seed(self._config.seed, stage.name)
        context = StageContext(job.blueprint, self._world, seed, setting, dict(self.artifacts))
        if stage.trains_source_model or not job.plugin.adapts_source_model:
            context._source = job.images(job.data.train)
            context._validation = job.images(job.data.validation)
            if job.plugin.auxiliary:
                classes = sorted({sample.label for sample in job.data.auxiliary if sample.label})
                context._auxiliary = job.task.image_set(job.data.auxiliary, classes, job.data.store)
        if setting in ("unlabelled-target", "source-free") and not stage.trains_source_model:
            context._target = job.images(job.data.unlabelled)
        if setting == "metadata":
            context._target_metadata = {
                domain: tuple(np.mean([sample.metadata for sample in members], axis=0).tolist())
                for domain, members in by_domain(job.data.target).items()
            }
        return context
