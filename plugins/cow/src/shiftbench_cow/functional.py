"""The stopping rule, the threshold, and the episodes' bookkeeping."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from shiftbench import InputError
from shiftbench.nn.sphere import self_paced_radius


def separation(theta: float, phi: float) -> float:
    """Lambda, which the stopping rule tests."""
    return theta / (2 * phi) if phi else math.inf


def radius(theta: float, phi: float, offset: float) -> float:
    """Tau: the distance below which an image is known. It is 0 where the formula fails."""
    sigmoid = (1 + math.tanh((separation(theta, phi) - offset) / 2)) / 2
    return (1 + sigmoid) * self_paced_radius(theta, phi)


def episode_sizes(classes: int, asked: Sequence[int], inherited: int) -> list[int]:
    """How many of the new classes each episode brings."""
    first = classes if inherited else max(2, math.ceil(classes / 2))
    rest = classes - first
    sizes = list(asked) or [size for size in (first, rest - rest // 2, rest // 2) if size]
    if sum(sizes) != classes:
        raise InputError(f"--method.episodes adds up to {sum(sizes)}, with {classes} to learn.")
    if sizes[0] + inherited < 2:
        raise InputError("The first episode needs at least two classes.")
    return sizes


def thinned(labels: Tensor, budget: int) -> list[int]:
    """Positions of an equal random share of each class, `budget` in all at most."""
    order, classes = torch.randperm(len(labels)), labels.unique()
    quota = budget // len(classes)
    return torch.cat([order[labels[order] == label][:quota] for label in classes]).tolist()
