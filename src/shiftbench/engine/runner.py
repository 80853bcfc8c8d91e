"""Running a plugin's stages in order, on one rank, skipping those that are finished."""

import re
import time
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
from torch import Tensor

from shiftbench.config import TARGET_LABEL_RULES, source_rule
from shiftbench.data.splits import by_domain
from shiftbench.engine.context import StageContext
from shiftbench.engine.job import Job
from shiftbench.engine.seeding import derive_seed, reseed
from shiftbench.engine.selection import Selector
from shiftbench.engine.sharing import shared, stage_key
from shiftbench.engine.tracking import Tracker
from shiftbench.engine.training import Training
from shiftbench.engine.world import World
from shiftbench.errors import ShiftbenchError
from shiftbench.files import read_json, write_json
from shiftbench.nn.weights import snapshot, write_weights
from shiftbench.report.pictures import grid_uri
from shiftbench.runs import WORK
from shiftbench.stages import Compute, Fit, Stage
from shiftbench.tasks import ShiftModule


class Runner:
    """Takes a job through its stages, in a run folder that the caller holds.

    Attributes:
        artifacts: The weights file of each finished stage.
        records: Each finished stage's `seconds`, `notes`, `figures` and `pictures`; its
            `candidates`, the name of the one it `kept`, and that one's `validation`.
    """

    def __init__(self, job: Job, folder: Path, world: World, tracker: Tracker) -> None:
        self._job, self._work, self._world, self._tracker = job, folder / WORK, world, tracker
        self._config = job.blueprint.config
        self.stages: list[Stage] = list(resolve_name(job.plugin.stages)(job.blueprint))
        self.artifacts: dict[str, Path] = {}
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
            weights, record = (
                self._work / f"{stage.name}.{end}" for end in ("safetensors", "json")
            )
            if not self._world.from_first(record.exists()):
                context = self._context(stage)
                with self._sharing(stage, context, [weights, record]):
                    if not self._world.from_first(record.exists()):
                        self._run_stage(stage, context, weights, record)
                self._world.barrier()
            self.artifacts[stage.name] = weights
            self.records[stage.name] = self._world.from_first(
                read_json(record) if self._world.is_first else {}
            )
            self._tracker.stages[stage.name] = self.records[stage.name].pop("rows")
        return self.artifacts[self.stages[-1].name]

    def _sharing(
        self, stage: Stage, context: StageContext, files: list[Path]
    ) -> AbstractContextManager[None]:
        if self._job.shared and self._world.is_first and (key := stage_key(stage, context)):
            return shared(self._job.shared / f"{stage.name}-{key}", files)
        return nullcontext()

    def _run_stage(
        self, stage: Stage, context: StageContext, weights_path: Path, record_path: Path
    ) -> None:
        started = time.monotonic()
        checkpoint = self._work / f"{stage.name}.ckpt"
        reseed(self._world.device, context.seed)
        selector, start = context._selector, self._job.blueprint.start
        record: dict[str, Any] = {"rows": [], "validation": {}, "seconds": 0}
        if stage.trains_source_model and start and start.classes == self._job.blueprint.classes:
            weights = snapshot(context.create(stage.model or self._job.model, whole=True))
        elif isinstance(stage, Fit):
            weights, trained = self._fit(stage, context, checkpoint)
            record |= trained
        else:
            assert isinstance(stage, Compute)
            weights = snapshot(stage.run(context))
        if selector.candidates:
            record |= {"kept": selector.best["name"], "validation": selector.best["validation"]}
        record["candidates"] = selector.candidates
        if self._world.is_first:
            write_weights(weights_path, weights)
            seconds = round(record["seconds"] + time.monotonic() - started, 2)
            record |= {"seconds": seconds, "notes": context.notes, "figures": context.figures}
            pictures = {title: grid_uri(rows) for title, rows in context.pictures.items()}
            write_json(record_path, {**record, "pictures": pictures})
            checkpoint.unlink(missing_ok=True)

    def _fit(
        self, stage: Fit, context: StageContext, checkpoint: Path
    ) -> tuple[dict[str, Tensor], dict[str, Any]]:
        module, data, selector = stage.module(context), stage.data(context), context._selector
        selector.validation = data.validation
        if selector.rule == "source-val" and data.validation is not None and not data.validation:
            context.notes.append("No source image is held out, so the last weights are kept.")
        judged = isinstance(module, ShiftModule) and (data.validation or selector.looks_at_target)
        training = Training(
            stage.name,
            module,
            stage.steps or self._config.steps,
            self._world,
            checkpoint,
            selector if judged else None,
            stage.adapts and selector.rule != "last",
            self._tracker.log,
        )
        self._tracker.stages[stage.name] = training.rows
        weights = training.run(data)
        earlier = training.earlier_seconds
        return weights, {"rows": training.rows, "steps": module.finished_steps, "seconds": earlier}

    def _context(self, stage: Stage) -> StageContext:
        job, setting, rule = self._job, self._job.plugin.setting, self._config.select
        if stage.trains_source_model:
            rule = source_rule(rule)
        elif stage.rule and rule not in TARGET_LABEL_RULES:
            rule = stage.rule
        seed, selector = (
            derive_seed(self._config.seed, stage.name),
            Selector(job, self._world, rule),
        )
        artifacts = dict(self.artifacts) if stage.decided_by is None else {}
        context = StageContext(job.blueprint, self._world, seed, setting, artifacts, selector)
        if stage.trains_source_model or not job.plugin.adapts_source_model:
            context._source = job.images(job.data.train)
            context._validation = selector.validation = job.images(job.data.validation)
            if job.plugin.auxiliary:
                classes = sorted({sample.label for sample in job.data.auxiliary if sample.label})
                context._auxiliary = job.task.image_set(job.data.auxiliary, classes, job.data.store)
        if setting in ("unlabelled-target", "source-free") and not stage.trains_source_model:
            context._target = job.images(job.data.unlabelled)
        if setting == "metadata" and not stage.trains_source_model:
            context._auxiliary = job.images(job.data.auxiliary)
        if setting == "metadata":
            context._target_metadata = {
                domain: tuple(np.mean([sample.metadata for sample in members], axis=0).tolist())
                for domain, members in by_domain(job.data.target).items()
            }
        return context
