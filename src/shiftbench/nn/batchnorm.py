"""Working on the batch-norm layers of any network."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from shiftbench.errors import InputError


def batch_norms(model: nn.Module) -> dict[str, _BatchNorm]:
    """The layers that keep statistics, by name. A model without any is refused."""
    layers = {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, _BatchNorm) and layer.track_running_stats
    }
    if not layers:
        raise InputError(
            "This method adapts batch norm, and the model has none. Use a backbone that has, such "
            "as a ResNet."
        )
    return layers


@contextmanager
def batch_statistics(model: nn.Module, momentum: float) -> Iterator[None]:
    """Normalise by each batch, and move the stored statistics a share `momentum` towards it.

    Other layers, such as dropout, keep their mode. A model without batch norm is left alone.
    """
    layers = [layer for layer in model.modules() if isinstance(layer, _BatchNorm)]
    before = [(layer.training, layer.momentum) for layer in layers]
    for layer in layers:
        layer.training, layer.momentum = True, momentum
    try:
        yield
    finally:
        for layer, state in zip(layers, before, strict=True):
            layer.training, layer.momentum = state
