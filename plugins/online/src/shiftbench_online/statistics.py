"""The moments of what batch-norm layers receive, over many batches."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from shiftbench.nn import batch_norms


def channel_sums(inputs: Tensor) -> Tensor:
    """The count, the sum and the sum of squares (3, C) of inputs (N, C, ...), in float64."""
    values = inputs.detach().movedim(1, -1).reshape(-1, inputs.shape[1]).float()
    mean = values.mean(0)
    variance, mean = (values - mean).square_().mean(0).double(), mean.double()
    return len(values) * torch.stack([torch.ones_like(mean), mean, variance + mean.square()])


class Moments:
    """Sums the inputs of batch-norm layers, so that differences between batches count too."""

    def __init__(self, layers: Iterable[nn.Module]) -> None:
        self.sums: dict[Any, Any] = dict.fromkeys(layers, 0)

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Add every forward pass of the block."""

        def add(layer: nn.Module, inputs: tuple[Tensor]) -> None:
            self.sums[layer] = self.sums[layer] + channel_sums(inputs[0])

        with ExitStack() as hooks:
            for layer in self.sums:
                hooks.enter_context(layer.register_forward_pre_hook(add))
            yield

    def store(self) -> None:
        """Make the mean and the unbiased variance so far each layer's statistics."""
        for layer, sums in self.sums.items():
            if isinstance(sums, Tensor):  # A layer may be unused in evaluation mode.
                count, total, squares = sums
                layer.running_mean.copy_(total / count)
                layer.running_var.copy_(
                    (squares - total.square() / count).clamp(min=0) / (count - 1)
                )


def mix_in(model: nn.Module, other: nn.Module, share: float) -> None:
    """Move a model's batch-norm statistics a `share` of the way to those of another like it."""
    for own, others in zip(batch_norms(model).values(), batch_norms(other).values(), strict=True):
        for name in ("running_mean", "running_var"):
            own.get_buffer(name).lerp_(others.get_buffer(name), share)
