"""Edges between domains, from their metadata."""

import math

import torch
from torch import Tensor

# At the published sigma of 0.1, a typical nearest neighbour then weighs half of a node itself.
_NEIGHBOUR_DISTANCE = math.sqrt(2 * 0.1 * math.log(2))


def differences(points: Tensor, nodes: Tensor, periods: Tensor) -> Tensor:
    """How far points (N, M) are from nodes (K, M) in each column; the short way, if it wraps."""
    gaps = (points[:, None] - nodes).abs()
    wrapped = gaps % periods
    return wrapped.minimum(periods - wrapped).where(periods > 0, gaps)


def edge_weights(
    points: Tensor, nodes: Tensor, scales: Tensor, periods: Tensor, sigma: float
) -> Tensor:
    """Each point's normalised edges (N, K). A distant point copies its nearest node."""
    distances = (differences(points, nodes, periods) / scales).square().sum(2)
    return (-distances / (2 * sigma)).softmax(1)


def natural_scales(nodes: Tensor, periods: Tensor) -> Tensor:
    """Divisors (M,) that make the graph the same in any units.

    Each column counts in its typical step from one value to the next. All are then scaled together,
    by the typical distance from a node to its nearest neighbour.
    """

    def typical_nearest(gaps: Tensor) -> Tensor:
        nearest = gaps.where(gaps > 1e-6 * gaps.max(), torch.inf).amin(1)
        return nearest.median().nan_to_num(posinf=1)

    gaps = differences(nodes, nodes, periods)
    steps = torch.stack([typical_nearest(column) for column in gaps.unbind(2)])
    return steps * typical_nearest((gaps / steps).norm(dim=2)) / _NEIGHBOUR_DISTANCE


def mean_position(metadata: Tensor, periods: Tensor) -> Tensor:
    """The mean (M,) of a domain's rows (N, M); around the circle, where a column wraps."""
    half, offsets = periods / 2, metadata - metadata[0]
    return metadata[0] + ((offsets + half) % periods - half).where(periods > 0, offsets).mean(0)
