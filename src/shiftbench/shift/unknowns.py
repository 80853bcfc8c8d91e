"""Finding the images of other classes in a survey's target."""

from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from shiftbench.config import Unknowns
from shiftbench.nn import class_means
from shiftbench.shift.graph import nearest

if TYPE_CHECKING:
    from shiftbench.shift.survey import Survey

_FAMILIAR = 0.8
_LEAST_STRANGENESS = 0.04
_LEAST_GROUP, _SMALL_TARGET, _SMALL_CLASS = 5, 100, 5
_APART = 0.8
_WEIGHT_OF_GROUPS = 0.4


def otsu_share(scores: Tensor) -> Tensor:
    """The share of scores (N,) below the threshold that parts them best (Otsu, 1979)."""
    sums = (scores - scores.mean()).sort().values.cumsum(0)
    below = torch.arange(1, len(scores) + 1)
    between = sums.square() / (below * (len(scores) - below)).clamp(min=1)
    return below[between.argmax()] / len(scores)


def _likeness(cosines: Tensor, best_of: int) -> Tensor:
    """Each row's best cosine (N, C), as a share of what that class's `best_of` matches reach."""
    best = cosines.topk(min(best_of, len(cosines)), 0).values.mean(0)
    # A class that the target lacks has no good match to compare with.
    return (cosines / best.clamp(min=max(0.4 * best.median().item(), 1e-3))).amax(1)


def _group_likeness(survey: Survey, offset: Tensor | None = None) -> Tensor:
    """That of each image's community (M,). A known class has one that matches it best."""
    means = class_means(survey.target, survey.groups, int(survey.groups.max()) + 1)
    likeness = _likeness(survey.centred(means, offset) @ survey.directions.T, 1)
    # One that mingles with source images is of a known class, however far from its mean.
    apart = class_means(survey.away_from_source, survey.groups, len(means))[:, 0] > _APART
    return likeness.where(apart & (survey.groups.bincount() >= _LEAST_GROUP), 1)[survey.groups]


def _strangeness(survey: Survey) -> float:
    """How far the target's communities fall short of matching a class, at the kindest shift."""
    matched = (survey.target - survey.means[survey.refined_shares.argmax(1)]).mean(0)
    return min(
        (_FAMILIAR - _group_likeness(survey, offset)).clamp(0, _FAMILIAR).mean().item()
        for offset in (None, survey.gap, matched)
    )


def familiarity(survey: Survey) -> Tensor:
    """How much of each image's wider neighbourhood (M,) matches a class well."""
    own, source = survey.centred(survey.target), F.normalize(survey.source - survey.source.mean(0))
    members = (source[survey.labels == label] for label in range(survey.classes))
    to_images = torch.stack([nearest(own, part, 3)[0].mean(1) for part in members], 1)
    to_means = survey.centred(survey.graph.spread(survey.target, 0.8, 8)) @ survey.directions.T
    cosines = (to_means + survey.graph.spread(to_images, 0.8, 8)) / 2
    matching = _likeness(cosines, max(3, len(own) // survey.classes // 8)) > _FAMILIAR
    return survey.graph.spread(matching.float()[:, None], 0.95, 60)[:, 0]


def find(survey: Survey, declared: Unknowns) -> Tensor:
    """Which target images (M,) seem to be of other classes."""
    # Few images make for odd communities, and for class means that miss the class.
    doubt = _SMALL_TARGET / len(survey.target) + _SMALL_CLASS * survey.classes / len(survey.source)
    least = _LEAST_STRANGENESS * (1 + doubt)
    found = declared == "auto" and survey.sees_classes and _strangeness(survey) > least
    if not found and declared != "yes":
        return torch.zeros(len(survey.target), dtype=torch.bool)
    # The split of the scores takes too many for unknown, and the communities too few.
    by_groups = (_group_likeness(survey) < _FAMILIAR).float().mean()
    share = torch.lerp(otsu_share(survey.familiarity.sqrt()), by_groups, _WEIGHT_OF_GROUPS)
    return survey.familiarity < survey.familiarity.quantile(share)
