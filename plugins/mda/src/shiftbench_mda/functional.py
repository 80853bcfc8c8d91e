"""The mDA layer's arithmetic."""

import torch
from torch import Tensor

from shiftbench.nn import gather_with_gradients

_EMPTY = 1e-6


def align(
    inputs: Tensor, assignments: Tensor, scale: Tensor | float, shift: Tensor | float, eps: float
) -> Tensor:
    """Normalise inputs (N, C, ...) by each domain's moments, mixed by `assignments` (N, k).

    The moments span every rank's images. The k normalised copies are never built: for each image
    and channel, their mixture is one multiplication and one addition.
    """
    cells = inputs.unsqueeze(-1)
    axes = list(range(2, cells.ndim))
    squares = (cells.float() if cells.dtype == torch.float16 else cells).square()
    with torch.autocast(inputs.device.type, enabled=False):
        own = [part.mean(axes, dtype=assignments.dtype) for part in (cells, squares)]
        weights = gather_with_gradients(assignments)
        weights = weights / weights.sum(0).clamp(min=_EMPTY)
        mean, mean_square = (weights.T @ gather_with_gradients(torch.cat(own, 1))).chunk(2, 1)
        inverse = ((mean_square - mean.square()).clamp(min=0) + eps).rsqrt()
        factor = scale * (assignments @ inverse)
        offset = shift - scale * (assignments @ (inverse * mean))
    shape = (*factor.shape, *[1] * (inputs.ndim - 2))
    return inputs * factor.view(shape).to(inputs.dtype) + offset.view(shape).to(inputs.dtype)
