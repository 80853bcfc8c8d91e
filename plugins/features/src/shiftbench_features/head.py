"""A linear head that repeats a labelling of the target, so that new images need no target."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shiftbench.nn import class_means, logistic_regression
from shiftbench.shift import Survey
from shiftbench_features import FeaturesConfig
from shiftbench_features.labelling import LABELLERS

_PENALTY, _ITERATIONS = 1e-3, 50
_LEAST_SOURCE_IMAGES, _LEAST_SOURCE_A_CLASS = 500, 10
_OUTLIERS, _OUTLIER_SLOPE = 0.002, 50
_TRIED: tuple[dict[str, Any], ...] = (
    *({"variant": name} for name in LABELLERS),
    *({"variant": "propagation", "centring": share} for share in (0, 1)),
)


class Head(nn.Module):
    """One output for each known class, then one for each community of unknown images.

    If there are any of those, familiarity is the log-odds of the known classes, and an image
    unlike all their `means` is rejected too. Otherwise it is the best class's probability.
    """

    weight: Tensor
    bias: Tensor
    means: Tensor
    least_cosine: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.classes = classes
        for name in ("weight", "bias", "means", "least_cosine"):
            self.register_buffer(name, torch.zeros(0))

    @property
    def threshold(self) -> float:
        """The familiarity that a known image exceeds."""
        return 0 if len(self.weight) > self.classes else -torch.inf

    def fit(self, survey: Survey, method: FeaturesConfig) -> None:
        """Learn the target's labels, and enough of the source to keep classes that it lacks."""
        labels = LABELLERS[method.variant](survey, method.centring).argmax(1)
        communities, places = survey.groups[survey.unknown].unique(return_inverse=True)
        labels[survey.unknown] = self.classes + places
        each = max(_LEAST_SOURCE_A_CLASS, _LEAST_SOURCE_IMAGES // self.classes)
        kept = torch.cat([(survey.labels == c).nonzero()[:each, 0] for c in range(self.classes)])
        points = torch.cat([survey.target, survey.source[kept] + method.centring * survey.gap])
        labels, outputs = torch.cat([labels, survey.labels[kept]]), self.classes + len(communities)
        self.weight, self.bias = logistic_regression(points, labels, outputs, _PENALTY, _ITERATIONS)
        self.means = F.normalize(class_means(points, labels, outputs)[: self.classes])
        cosines = (survey.target[~survey.unknown] @ self.means.T).amax(1)
        self.least_cosine = cosines.quantile(_OUTLIERS, interpolation="lower") - 1 / _OUTLIER_SLOPE

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Each image's closest known class, and its familiarity."""
        points = F.normalize(features)
        logits = F.linear(points, self.weight, self.bias)
        known, others = logits[:, : self.classes], logits[:, self.classes :]
        if not others.shape[1]:
            return known.argmax(1), known.softmax(1).amax(1)
        near = _OUTLIER_SLOPE * ((points @ self.means.T).amax(1) - self.least_cosine)
        return known.argmax(1), near.minimum(known.logsumexp(1) - others.logsumexp(1))


def candidates(survey: Survey) -> Iterator[tuple[dict[str, Any], Tensor]]:
    """What `auto` chooses among."""
    for options in _TRIED:
        head = Head(survey.classes)
        head.fit(survey, FeaturesConfig.model_validate(options))
        closest, scores = head(survey.target)
        decided = {"unknowns": "yes" if survey.unknown.any() else "no"}
        yield {**options, **decided}, closest.where(scores > head.threshold, -1)
