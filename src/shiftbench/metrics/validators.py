"""Scores of a classifier on unlabelled images. Higher is better for each."""

import warnings

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from shiftbench.nn import class_means
from shiftbench.nn.information import diversity, entropy

_SND_TEMPERATURE = 0.05
_SND_ROWS = 1024
_FOLDS = 3
_SUREST = 1 - 1e-6


def nuclear_norm(logits: Tensor) -> float:
    """BNM: the sum of the singular values of the softmax outputs, over their number."""
    return torch.linalg.svdvals(logits.softmax(1)).sum().item() / len(logits)


def neighbourhood_density(logits: Tensor) -> float:
    """SND: the mean entropy of each image's similarity to the others."""
    points, total = F.normalize(logits.softmax(1)), 0.0
    for start in range(0, len(points) if len(points) > 1 else 0, _SND_ROWS):
        similarities = points[start : start + _SND_ROWS] @ points.T / _SND_TEMPERATURE
        similarities.diagonal(start).fill_(-torch.inf)
        total += entropy(similarities).sum().item()
    return total / len(points)


def cluster_agreement(features: Tensor, predicted: Tensor) -> float:
    """ClassAMI: how far k-means, started from the predicted classes, stays with them."""
    from sklearn.cluster import KMeans
    from sklearn.metrics import adjusted_mutual_info_score

    used, labels = predicted.unique(return_inverse=True)
    if len(used) < 2:
        return 0.0  # One cluster would agree perfectly with one class.
    points = F.normalize(features)
    centres = class_means(points, labels, len(used)).numpy()
    with warnings.catch_warnings(action="ignore"):  # Of points that coincide.
        clusters = KMeans(len(used), init=centres, n_init=1).fit_predict(points.numpy())
    return float(adjusted_mutual_info_score(labels.numpy(), clusters))


def target_scores(features: Tensor, logits: Tensor) -> dict[str, float]:
    """The rules that need only the target's features (N, D) and logits (N, C)."""
    logits = logits.double()
    confidence = -entropy(logits).mean().item()
    return {
        "entropy": confidence,
        "im": diversity(logits).item() + confidence,
        "bnm": nuclear_norm(logits),
        "snd": neighbourhood_density(logits),
        "class-ami": cluster_agreement(features, logits.argmax(1)),
    }


def importance_weights(source: Tensor, target: Tensor) -> Tensor:
    """The target's density over the source's, at each source feature.

    The domain classifier is a logistic regression that never weighs an image it was fitted on.
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict

    if min(len(source), len(target)) < _FOLDS:
        return torch.ones(len(source), dtype=torch.float64)
    points = F.normalize(torch.cat([source, target]).double()).numpy()
    is_target = np.arange(len(points)) >= len(source)
    shares = cross_val_predict(
        LogisticRegression(max_iter=300), points, is_target, cv=_FOLDS, method="predict_proba"
    )
    chance = torch.from_numpy(shares[: len(source), 1]).clamp(1 - _SUREST, _SUREST)
    return len(source) / len(target) * chance / (1 - chance)


def weighted_scores(weights: Tensor, errors: Tensor) -> dict[str, float]:
    """IWCV and DEV: minus the target's error, estimated from the source's `errors` (0 or 1)."""
    weighted = weights * errors
    control = 0.0
    if len(weights) > 1 and weights.var() > 0:
        covariance = torch.stack([weighted, weights]).cov()
        control = (-covariance[0, 1] / covariance[1, 1] * (weights.mean() - 1)).item()
    return {"iwcv": -weighted.mean().item(), "dev": -weighted.mean().item() - control}


def has_collapsed(classes_in_use: float, by_another: float) -> bool:
    """Whether a model uses under half as many classes as another, whatever its scores say."""
    return classes_in_use < by_another / 2
