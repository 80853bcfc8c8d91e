"""The LightningModule that every method extends."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from shiftbench.blueprint import Blueprint
from shiftbench.errors import InputError, TrainingError

Prediction = dict[str, Any]
"""What a model says of one image, in JSON values. The task defines the keys."""

Views = dict[str, list[Prediction]]
"""A batch's predictions under `MAIN`, and any others under the prefix for their metrics."""

MAIN = ""
SOURCE_ONLY = "source_only"


def require_finite(values: Tensor) -> Tensor:
    """Refuse to turn NaN or infinity into a prediction."""
    if not values.isfinite().all():
        raise TrainingError("The model gave a non-finite score. Try --precision 32-true.")
    return values


class TrainingModule(LightningModule):
    """What a `Fit` stage trains and checkpoints. It need not predict.

    All that must survive a resume belongs in parameters and buffers. Random numbers come from
    torch's global generator, which the core seeds for every step and every predicted batch.

    Attributes:
        class_specific: Names of the submodules and buffers that `--init` must not carry over to
            a run with other classes.
        curves: torchmetrics objects to update in training; the core logs and resets them.
        total_steps: The length of the running stage.
    """

    class_specific: ClassVar[tuple[str, ...]] = ()

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.blueprint = blueprint
        self.curves = nn.ModuleDict()
        self.total_steps = 0
        self.finished_steps = 0

    @property
    def global_step(self) -> int:
        """Batches trained in this stage, across resumes and however many optimisers step."""
        return self.finished_steps

    def losses(self, batch: Any) -> dict[str, Tensor]:
        """The weighted terms of the training loss, each a mean over this rank's batch."""
        raise NotImplementedError(f"{type(self).__name__} is in a Fit stage but has no `losses`.")

    def training_step(self, batch: Any, batch_index: int) -> dict[str, Tensor]:
        terms = self.losses(batch)
        parts = {name: term.detach() for name, term in terms.items() if len(terms) > 1}
        return {**parts, "loss": torch.stack(list(terms.values())).sum()}

    def after_step(self) -> None:
        """Runs on every rank after each update. Set `trainer.should_stop` to end the stage."""


class ShiftModule(TrainingModule, ABC):
    """A method's model, which the core also validates and scores.

    Attributes:
        keeps_state: Whether `predict_target` learns from one batch for the next. One rank then gets
            every image, in `--order` and `--batch-size` at a time.
        exports_batches: Whether `outputs` traces for any number of images, or only for one.
        notes: Append, while predicting a stream, what the user should be told.
    """

    keeps_state = False
    exports_batches = True

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.notes: list[str] = []

    @abstractmethod
    def predict(self, batch: Any) -> list[Prediction]:
        """Predict without changing any state. Called in evaluation mode, without gradients."""

    def predict_target(self, batch: Any) -> Views:
        """Predict target images. A test-time method adapts here, under `torch.enable_grad()`."""
        return {MAIN: self.predict(batch)}

    def end_stream(self) -> None:
        """Runs after a stream's last batch. The state that it leaves is what `export` writes."""

    def explain(self, batch: Any) -> dict[str, Tensor]:
        """Pictures (3, H, W) in 0..1 of a batch's one target image, by title, for the report."""
        return {}

    def prepare_export(self, *, unadapted: bool) -> None:
        """Make `predict` a fixed function of the image, or say in an `InputError` why it is none.

        With `unadapted`, the user accepts the model as it is before it adapts to a test image.
        """

    def outputs(self, images: Tensor) -> dict[str, Tensor]:
        """An export's `label`, `score` and any further outputs, for images (N, 3, H, W) in 0..1."""
        raise InputError(f"The models of '{self.blueprint.config.plugin}' cannot be exported.")

    def cached_encoder(self) -> nn.Module | None:
        """An encoder whose outputs the core may cache, calling `predict_features` on them."""
        return None

    def predict_features(self, features: Tensor) -> Views:
        """Predict from the outputs (N, D) of `cached_encoder`."""
        raise NotImplementedError


def load_weights(module: nn.Module, weights: Mapping[str, Tensor], *, strict: bool = True) -> None:
    """Load a state. Buffers take their saved shape, so that they can hold data of any length."""
    for name, buffer in list(module.named_buffers()):
        if name in weights and weights[name].shape != buffer.shape:
            owner, _, attribute = name.rpartition(".")
            setattr(module.get_submodule(owner), attribute, buffer.new_empty(weights[name].shape))
    module.load_state_dict(weights, strict=strict)
