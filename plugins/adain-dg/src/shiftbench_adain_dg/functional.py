"""The mathematics of the variants."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shiftbench.nn import beside
from shiftbench_style.functional import adain, statistics
from shiftbench_style.networks import Stylizer


@torch.no_grad()
def restyle(stylizer: Stylizer, images: Tensor, p: float, alpha: float) -> Tensor:
    """Each image (N, 3, S, S) in 0..1, with probability `p`, in the style of another of them.

    The chosen images pass their styles round, so each is encoded once, and no other at all.
    """
    count = int((torch.rand(len(images)) < p).sum())
    if len(images) < 2 or not count:
        return images
    chosen = beside(torch.randperm(len(images))[: max(count, 2)], images)
    maps = stylizer.decoded(stylizer.encoder.encode(images[chosen]))
    mixed = [adain(layer, statistics(layer).roll(1, 0), alpha)[:count] for layer in maps]
    return images.index_put((chosen[:count],), stylizer.decode(mixed, images.shape[2:]))


def mixed_cross_entropy(
    logits: Tensor, first: Tensor, second: Tensor, share: float, smoothing: float = 0
) -> Tensor:
    """Mixup's loss, for inputs that are a `share` of the images with the `first` labels."""
    own, other = (F.cross_entropy(logits, y, label_smoothing=smoothing) for y in (first, second))
    return other.lerp(own, share)


def scale_gradient(values: Tensor, factor: float) -> Tensor:
    """The same values, through which the gradient flows back times `factor`."""
    return values.detach() + factor * (values - values.detach())


def with_fixed_weights(module: nn.Module, inputs: Tensor) -> Tensor:
    """The module's outputs, with a gradient for the inputs and none for its parameters."""
    weights = {name: parameter.detach() for name, parameter in module.named_parameters()}
    return torch.func.functional_call(module, weights, inputs)


def ramp(progress: float) -> float:
    """DG-MMLD's r, which rises from 0 towards 1 over the training."""
    return 2 / (1 + math.exp(-10 * progress)) - 1


def cluster_weights(clusters: Tensor, count: int) -> Tensor:
    """Inverse sizes that sum to `count`; 0 for an empty cluster."""
    sizes = F.one_hot(clusters, count).sum(0)
    inverse = (1 / sizes).where(sizes > 0, 0)
    return inverse * count / inverse.sum()
