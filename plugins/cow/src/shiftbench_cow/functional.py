"""The loss, the geometry of classes on the sphere, and the episodes' bookkeeping."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from shiftbench import InputError


def supervised_contrastive(embeddings: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """Khosla et al.'s loss (2020) on unit vectors (N, D). Lone anchors are left out."""
    others = ~torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    positives = (labels[:, None] == labels) & others
    logits = embeddings @ embeddings.T / temperature
    log_shares = logits - logits.masked_fill(~others, -torch.inf).logsumexp(1, keepdim=True)
    counts = positives.sum(1)
    losses = -(log_shares * positives).sum(1) / counts.clamp(min=1)
    return losses.sum() / (counts > 0).sum().clamp(min=1)


def distances(embeddings: Tensor, means: Tensor) -> Tensor:
    """(1 - cosine) / 2 between unit vectors (N, D) and the prototypes of class means (K, D)."""
    return (1 - embeddings.double() @ F.normalize(means.double()).T) / 2


def sparsity_and_compactness(means: Tensor) -> tuple[float, float]:
    """Theta and phi, from each class's mean unit vector (K, D).

    Theta is the mean distance from a prototype to the next, and phi from an image to its own.
    """
    between = distances(F.normalize(means.double()), means).fill_diagonal_(torch.inf)
    within = (1 - means.double().norm(dim=1)).clamp(min=0) / 2
    return between.amin(1).mean().item(), within.mean().item()


def separation(theta: float, phi: float) -> float:
    """Lambda, which the stopping rule tests."""
    return theta / (2 * phi) if phi else math.inf


def radius(theta: float, phi: float, offset: float) -> float:
    """Tau: the distance below which an image is known. It is 0 where the formula fails."""
    if theta <= 0 or phi <= 0:
        return 0.0
    ratio = separation(theta, phi)
    sigmoid = (1 + math.tanh((ratio - offset) / 2)) / 2
    return max(0.0, (1 + sigmoid) * phi * (math.log(ratio) + 1))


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
