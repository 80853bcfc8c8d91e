"""Five ways to class shares (M, C), or logits, for a survey's target."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from shiftbench.nn import class_means, covariance_power
from shiftbench.shift import Survey

_ALIGNMENT_RIDGE, _PROTOTYPE_RIDGE = 5, 1
_ROUNDS = 3
_SOURCE_VOTES = 5
_TEMPERATURE = 4


def centring(survey: Survey, share: float) -> Tensor:
    """Per-domain centring alone."""
    return survey.logits(share)


def alignment(survey: Survey, share: float) -> Tensor:
    """The target takes on the source's covariance (Sun et al., 2016), and is then propagated."""
    mean = survey.target.mean(0)
    whitened = (survey.target - mean) @ covariance_power(survey.target, -0.5, _ALIGNMENT_RIDGE)
    coloured = whitened @ covariance_power(survey.source, 0.5, _ALIGNMENT_RIDGE)
    return survey.smooth(F.linear(coloured + mean - share * survey.gap, *survey.head))


def propagation(survey: Survey, share: float) -> Tensor:
    """Label propagation over the target's neighbours (Zhou et al., 2004)."""
    return survey.smooth(survey.logits(share))


def prototypes(survey: Survey, share: float) -> Tensor:
    """Self-training: class means move to the target images that they win, and vote again."""
    logits, moved = survey.logits(share), survey.means + share * survey.gap
    shares, known = survey.smooth(logits), ~survey.unknown
    for _ in range(_ROUNDS):
        points, labels = survey.target[known], shares[known].argmax(1)
        sizes = labels.bincount(minlength=survey.classes)[:, None]
        own = class_means(points, labels, survey.classes)
        means = moved.lerp(own, sizes / (sizes + _SOURCE_VOTES))
        residuals = points - means[labels]
        metric = covariance_power(residuals, -0.5, _PROTOTYPE_RIDGE)
        distances = torch.cdist(survey.target @ metric, means @ metric).square()
        variance = residuals.square().mean().clamp(min=1e-12)
        shares = survey.smooth((logits - distances / (2 * variance * _TEMPERATURE)) / 2)
    return shares


def clustering(survey: Survey, share: float) -> Tensor:
    """Each community of the target's graph votes, and its vote counts as much as an image's own."""
    shares = propagation(survey, share)
    return shares + class_means(shares, survey.groups, int(survey.groups.max()) + 1)[survey.groups]


LABELLERS: dict[str, Callable[[Survey, float], Tensor]] = {
    method.__name__: method for method in (centring, alignment, propagation, prototypes, clustering)
}
