"""The steps of a method. The core runs them in order, saves each, and skips finished ones."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

from shiftbench.blueprint import Blueprint
from shiftbench.data import ShiftDataModule
from shiftbench.engine.context import INIT, StageContext
from shiftbench.engine.selection import UNADAPTED
from shiftbench.tasks import ShiftModule, TrainingModule

__all__ = ["INIT", "UNADAPTED", "Compute", "Fit", "Stage", "StageContext"]


@dataclass(frozen=True, kw_only=True)
class Stage:
    """What every stage has. The last stage's module is the run's model.

    Attributes:
        name: Unique in the run, and usable as a file name.
        trains_source_model: In the source-free and stream settings, only such a stage sees the
            source. It never sees the target, and an `--init` model of the same classes takes its
            place.
        model: The class that predicts with this stage's weights, if not the plugin's `model`.
        score_as: Also score this stage's model on the target, with this prefix on the metrics;
            unless the run's model gives a view of that name.
        learned: With `score_as`, the classes learned so far. Later ones are left out of its test.
        rule: A label-free rule that the method itself prescribes here. Only a `--select` that reads
            target labels overrides it.
        keep: Leave this stage's weights in the run folder too, as `NAME.safetensors`.
        decided_by: The method's options that its result depends on, as JSON values. With these
            given, it cannot use an earlier stage, and the runs of a `bench` that agree in them, in
            its name and length, the data, the network and the seed, do it once.
    """

    name: str
    trains_source_model: bool = False
    model: Callable[[Blueprint], ShiftModule] | None = None
    score_as: str | None = None
    learned: Sequence[str] | None = None
    rule: str | None = None
    keep: bool = False
    decided_by: Mapping[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class Fit(Stage):
    """Train a module with a fresh Trainer, for `steps` or else `--steps`.

    Attributes:
        adapts: The module starts as a trained model, which is a candidate for `--select` too.
    """

    module: Callable[[StageContext], TrainingModule]
    data: Callable[[StageContext], ShiftDataModule]
    steps: int | None = None
    adapts: bool = False


@dataclass(frozen=True, kw_only=True)
class Compute(Stage):
    """Produce a module without a training loop. Every rank runs it; the first's result is kept."""

    run: Callable[[StageContext], nn.Module]
