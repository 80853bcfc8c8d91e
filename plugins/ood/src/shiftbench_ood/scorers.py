"""Scorers on plain feature tensors. A higher score means more familiar.

>>> support, labels = torch.tensor([[1.0, 0], [3, 0], [0, 2], [0, 4]]), torch.tensor([0, 0, 1, 1])
>>> KNN().fit(support, labels)(torch.tensor([[3.0, 1]]))
(tensor([0]), tensor([-1.]))
"""

from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shiftbench.nn import class_means, euclidean_distances
from shiftbench_ood.neighbours import kth_nearest

_ROWS = 4096


class KNN(nn.Module):
    """Minus the squared distance to the k-th nearest support feature (Sun et al., 2022).

    The class is the nearest feature's.
    """

    support: Tensor
    labels: Tensor

    def __init__(self, k: int = 1, *, normalise: bool = False) -> None:
        super().__init__()
        self.k, self.normalise = k, normalise
        self.register_buffer("support", torch.empty(0, 0))
        self.register_buffer("labels", torch.empty(0, dtype=torch.long))

    def _prepared(self, features: Tensor) -> Tensor:
        return F.normalize(features.float()) if self.normalise else features.float()

    def fit(self, features: Tensor, labels: Tensor) -> Self:
        """Remember features (N, D) and their class indices (N,)."""
        self.support, self.labels = self._prepared(features), labels
        return self

    @torch.no_grad()
    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        nearest, distances = kth_nearest(self._prepared(features), self.support, self.k)
        return self.labels[nearest], -distances


class Prototypes(nn.Module):
    """Minus the Euclidean distance to the nearest class mean."""

    means: Tensor
    classes: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("means", torch.empty(0, 0))
        self.register_buffer("classes", torch.empty(0, dtype=torch.long))

    def fit(self, features: Tensor, labels: Tensor) -> Self:
        """Average the features (N, D) of each class that occurs in `labels` (N,)."""
        self.classes, places = labels.unique(return_inverse=True)
        self.means = class_means(features.float(), places, len(self.classes))
        return self

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        distances, nearest = euclidean_distances(features, self.means).min(1)
        return self.classes[nearest], -distances


class Mahalanobis(Prototypes):
    """Minus half the squared Mahalanobis distance to the nearest class mean (Lee et al., 2018).

    The shared covariance is pseudo-inverted in float64. Whitening once makes it Euclidean.
    """

    whitening: Tensor
    whitened_means: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("whitening", torch.empty(0, 0, dtype=torch.float64))
        self.register_buffer("whitened_means", torch.empty(0, 0, dtype=torch.float64))

    def fit(self, features: Tensor, labels: Tensor) -> Self:
        super().fit(features, labels)
        width, places = features.shape[1], torch.searchsorted(self.classes, labels)
        scatter = features.new_zeros((width, width), dtype=torch.float64)
        for rows, own in zip(features.split(_ROWS), places.split(_ROWS), strict=True):
            centred = rows.double() - self.means[own]
            scatter.addmm_(centred.T, centred)
        variances, axes = torch.linalg.eigh(scatter / len(features))
        # Below this, a variance is only the rounding of the float32 features and means.
        noise = (10 * torch.finfo(torch.float32).eps * self.means.norm(dim=1).max()).square()
        real = variances > noise.maximum(variances[-1] * width * torch.finfo(torch.float64).eps)
        if not real.any():
            raise ValueError("Mahalanobis needs a class with two different images")
        self.whitening = axes[:, real] / variances[real].sqrt()
        self.whitened_means = self.means.double() @ self.whitening
        return self

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        whitened = features.double() @ self.whitening
        distances, nearest = euclidean_distances(whitened, self.whitened_means).min(1)
        return self.classes[nearest], -distances.square() / 2
