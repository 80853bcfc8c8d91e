"""Classes on the unit sphere: the contrastive loss that places them, and their geometry."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

__all__ = [
    "LEAST_RADIUS",
    "covering_radius",
    "distances",
    "projection_head",
    "self_paced_radius",
    "sparsity_and_compactness",
    "supervised_contrastive",
]

_COVERED = 0.95
LEAST_RADIUS = 1e-6  # Any less is the rounding of float32 embeddings.


def projection_head(width: int, outputs: int) -> nn.Sequential:
    """The two-layer head of contrastive learning."""
    return nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, outputs))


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


def self_paced_radius(theta: float, phi: float) -> float:
    """Bucci et al.'s alpha (2022), below which a distance is known; 0 where the formula fails."""
    if theta <= 0 or phi <= 0:
        return 0.0
    return max(0.0, phi * (math.log(theta / (2 * phi)) + 1))


def covering_radius(embeddings: Tensor, means: Tensor) -> float:
    """A radius that holds 95% of the embeddings; half of theta if they sit on their prototypes."""
    radius = distances(embeddings, means).amin(1).quantile(_COVERED, interpolation="higher").item()
    if radius < LEAST_RADIUS:
        return sparsity_and_compactness(means)[0] / 2
    return math.nextafter(radius, math.inf)
