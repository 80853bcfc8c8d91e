"""Turning target images into ones that the source model takes for its own."""

import math
from contextlib import ExitStack
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shiftbench.data import ShiftDataModule
from shiftbench.nn import batch_norms, to_float
from shiftbench.tasks import ClassifierModule, TrainingModule
from shiftbench_plr.functional import statistics_gap, total_variation


class Synthesis(TrainingModule):
    """Optimises the pixels of class-mixed batches, one batch a step, against a frozen model."""

    labels: Tensor

    def __init__(self, source: ClassifierModule, images: Tensor, labels: Tensor) -> None:
        super().__init__(source.blueprint)
        self.source = source.requires_grad_(False)
        count = math.ceil(len(images) / self.blueprint.config.batch_size)
        self.batches = nn.ParameterList(
            part.clone() for part in to_float(images).tensor_split(count)
        )
        self.register_buffer("labels", labels)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def losses(self, turn: int) -> dict[str, Tensor]:
        method, place, gaps = self.blueprint.method, turn % len(self.batches), list[Tensor]()
        images, labels = self.batches[place], self.labels.tensor_split(len(self.batches))[place]

        def measure(layer: Any, inputs: tuple[Tensor]) -> None:
            gaps.append(statistics_gap(inputs[0], layer.running_mean, layer.running_var))

        with ExitStack() as hooks:
            for layer in batch_norms(self.source).values():
                hooks.enter_context(layer.register_forward_pre_hook(measure))
            logits = self.source(images)
        return {
            "class": F.cross_entropy(logits, labels),
            "smoothness": method.smoothness_weight * total_variation(images),
            "statistics": method.statistics_weight * torch.stack(gaps).sum(),
        }

    def after_step(self) -> None:
        for images in self.batches:
            images.detach().clamp_(0, 1)

    def configure_optimizers(self) -> Any:
        rate = self.blueprint.method.synthesis_lr * self.source.encoder.std.mean().item()
        return torch.optim.Adam(self.batches, rate)


class Turns(ShiftDataModule):
    """The number of the batch that this rank optimises next."""

    def __init__(self, rank: int, ranks: int) -> None:
        super().__init__()
        self._first, self._stride = rank, ranks

    def batch(self, step: int) -> int:
        return self._first + step * self._stride
