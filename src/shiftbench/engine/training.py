"""One `Fit` stage: its curves, validation, selection, checkpoints and resume."""

import io
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from lightning.pytorch import Callback, Trainer
from timm.layers import convert_sync_batchnorm
from torch import Tensor
from torchmetrics import MeanMetric, Metric

from shiftbench.data import ShiftDataModule
from shiftbench.engine import interrupts
from shiftbench.engine.seeding import reseed
from shiftbench.engine.selection import UNADAPTED, Selector
from shiftbench.engine.trainer import make_trainer, quiet_lightning
from shiftbench.engine.world import World
from shiftbench.errors import Interrupted, TrainingError
from shiftbench.files import write_bytes
from shiftbench.nn.backbone import compile_backbones
from shiftbench.nn.weights import place, snapshot
from shiftbench.progress import progress_bar
from shiftbench.tasks.module import ShiftModule, TrainingModule, load_weights

_CURVE_POINTS = 50
_MOST_STEPS_A_POINT = 50

Row = dict[str, Any]


class Training(Callback):
    """Trains a module for `steps`, from its checkpoint if there is one.

    Args:
        selector: Judges the checkpoints, if there is anything to judge them by.
        adapts: Whether the untrained module is a candidate too.
        on_row: Receives each new point of the curves.

    Attributes:
        rows: The curves so far.
        earlier_seconds: What the steps before a resume took.
    """

    def __init__(
        self,
        name: str,
        module: TrainingModule,
        steps: int,
        world: World,
        checkpoint: Path,
        selector: Selector | None,
        adapts: bool,
        on_row: Callable[[Row], None],
    ) -> None:
        self._name, self._module, self._steps, self._world = name, module, steps, world
        self._checkpoint, self._selector, self._on_row = checkpoint, selector, on_row
        self._config = module.blueprint.config
        checks = self._config.val_checks
        self._validation_steps = {-(-steps * check // checks) for check in range(1, checks + 1)}
        if adapts:
            self._validation_steps.add(0)
        self._steps_a_point = min(max(1, steps // _CURVE_POINTS), _MOST_STEPS_A_POINT)
        self._means: dict[str, MeanMetric] = defaultdict(
            lambda: MeanMetric(nan_strategy="disable").to(world.device)
        )
        self._unchecked: list[tuple[int, dict[str, Tensor]]] = []
        self._optimisation: dict[str, Any] = {}
        self._trainer: Trainer | None = None
        self._best_weights: dict[str, Tensor] = {}
        self._validated_step = -1
        self._candidates = selector.candidates if selector else []
        self.rows: list[Row] = []
        self.earlier_seconds = 0.0

    def run(self, data: ShiftDataModule) -> dict[str, Tensor]:
        """Train to the end, and return the selected weights."""
        module, world = self._module, self._world
        if world.size > 1 and world.device.type == "cuda":
            convert_sync_batchnorm(module)
        module.total_steps, module.finished_steps = self._steps, 0
        if self._checkpoint.exists():
            self._restore()
        place(module, world.device).train()
        if self._config.compile:
            compile_backbones(module)
        data.steps = range(module.finished_steps, self._steps)
        self._started = self._saved_at = time.monotonic()
        self._bar = progress_bar(
            self._name, self._steps, unit="step", done=module.finished_steps, show=world.is_first
        )
        with interrupts.deferred(), self._bar, quiet_lightning():
            if module.finished_steps in self._validation_steps:
                self._run_validation()
            if data.steps:
                make_trainer(world, module.blueprint.precision, self).fit(module, datamodule=data)
        return self._best_weights or self._finite_snapshot()

    def on_train_start(self, trainer: Trainer, _: Any) -> None:
        interrupts.take_over()
        self._trainer = trainer
        for name, state in self._optimisation.items():
            self._optimisation_parts(trainer)[name].load_state_dict(state)

    def on_train_batch_start(self, *_: Any) -> None:
        step = self._module.finished_steps
        reseed(self._world.device, self._config.seed, self._name, step, self._world.rank)

    def on_train_batch_end(self, trainer: Trainer, _: Any, outputs: Any, *__: Any) -> None:
        self._module.finished_steps = step = self._module.finished_steps + 1
        self._module.after_step()
        terms = {name: value.detach() for name, value in (outputs or {}).items()}
        # The total goes last, so that an error names the term that caused it.
        self._unchecked.append((step, dict(sorted(terms.items(), key=lambda t: t[0] == "loss"))))
        for name, value in terms.items():
            self._means[name].update(value)
        self._bar.update()
        overdue = time.monotonic() - self._saved_at >= self._config.checkpoint_seconds
        signal, save, stop = self._world.largest(
            [interrupts.received(), overdue, trainer.should_stop]
        )
        if stop:
            trainer.should_stop, self._steps = True, step
            self._validation_steps.add(step)
        validate = step in self._validation_steps
        log = validate or step % self._steps_a_point == 0
        # Looking at a loss makes a GPU wait, so there it happens only before state is kept.
        if log or save or signal or self._world.device.type == "cpu":
            self._check_losses()
        if log:
            self._log_training(trainer)
        if save or signal:
            self._save()
        if signal:
            raise Interrupted(signal)
        if validate:
            self._run_validation()

    def _diverged(self, what: str, step: int) -> TrainingError:
        return TrainingError(
            f"{what} not finite at step {step} of stage '{self._name}'. "
            "Try a lower learning rate, or --precision 32-true."
        )

    def _check_losses(self) -> None:
        values = [(step, *term) for step, terms in self._unchecked for term in terms.items()]
        self._unchecked.clear()
        finite = torch.stack([value.isfinite() for *_, value in values]).tolist() if values else []
        if not all(finite):
            step, name, _ = values[finite.index(False)]
            raise self._diverged("The loss is" if name == "loss" else f"The {name} loss is", step)

    def _finite_snapshot(self) -> dict[str, Tensor]:
        if not all(parameter.isfinite().all() for parameter in self._module.parameters()):
            raise self._diverged("The weights are", self._module.finished_steps)
        return snapshot(self._module)

    def _add_row(self, values: Mapping[str, float]) -> None:
        self.rows.append({"stage": self._name, "step": self._module.finished_steps, **values})
        self._on_row(self.rows[-1])

    def _log_training(self, trainer: Trainer) -> None:
        values = {name: float(value) for name, value in trainer.callback_metrics.items()}
        for name, metric in (*self._means.items(), *self._module.curves.items()):
            if isinstance(metric, Metric) and metric.update_called:
                values[name] = float(metric.compute())
                metric.reset()
        self._add_row(values)
        if "loss" in values:
            self._bar.set_postfix(loss=f"{values['loss']:.3f}", refresh=False)

    def _run_validation(self) -> None:
        module, step = self._module, self._module.finished_steps
        if (selector := self._selector) is None or self._validated_step == step:
            return
        assert isinstance(module, ShiftModule)
        weights = self._finite_snapshot()
        for buffer in module.buffers() if self._world.size > 1 else ():
            dist.broadcast(buffer, 0)  # Each rank has updated batch norm from its own images.
        try:
            with torch.compiler.set_stance("force_eager"):  # Too short to repay compiling.
                candidate = selector.judge(step or UNADAPTED, module)
        except Interrupted:
            self._save()
            raise
        module.train()
        self._validated_step = step
        figures = {f"val_{name}": value for name, value in candidate["validation"].items()}
        if selector.looks_at_target and selector.rule in candidate["scores"]:
            figures[f"select_{selector.rule}"] = candidate["scores"][selector.rule]
        self._add_row(figures)
        if candidate is selector.best:
            self._best_weights = weights

    @staticmethod
    def _optimisation_parts(trainer: Trainer) -> dict[str, Any]:
        schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
        parts = [*trainer.optimizers, *schedulers, trainer.precision_plugin]
        return {f"{place}-{type(part).__name__}": part for place, part in enumerate(parts)}

    def _save(self) -> None:
        if self._world.is_first and self._trainer is not None:
            parts = self._optimisation_parts(self._trainer)
            state = {
                "step": self._module.finished_steps,
                "steps": self._steps,
                "weights": self._finite_snapshot(),
                "optimisation": {name: part.state_dict() for name, part in parts.items()},
                "rows": self.rows,
                "seconds": self.earlier_seconds + time.monotonic() - self._started,
                "validated_step": self._validated_step,
                "candidates": self._candidates,
                "best_weights": self._best_weights,
            }
            content = io.BytesIO()
            torch.save(state, content)
            write_bytes(self._checkpoint, content.getvalue())
        self._saved_at = time.monotonic()

    def _restore(self) -> None:
        state = torch.load(self._checkpoint, map_location="cpu", weights_only=True)
        load_weights(self._module, state["weights"])
        self._module.finished_steps, self._steps = state["step"], state["steps"]
        self._validation_steps.add(self._steps)
        self._optimisation, self._validated_step = state["optimisation"], state["validated_step"]
        self.rows[:], self._candidates[:] = state["rows"], state["candidates"]
        self._best_weights, self.earlier_seconds = state["best_weights"], state["seconds"]
