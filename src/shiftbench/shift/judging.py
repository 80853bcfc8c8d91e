"""Judging predictions of a survey's target without its labels."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from shiftbench.shift.survey import FROM_NEIGHBOURS, Survey

_SHARPENING = 1.5
_BORDER = 0.15
_LEAST_GAIN = 0.002


def estimated_accuracy(survey: Survey, labels: Tensor) -> float:
    """The accuracy of predictions (M,) on images of known classes; rejections are errors."""
    # The refined graph was drawn around predicted classes, and would flatter them.
    return _agreement(survey, labels, survey.first_shares)


def _agreement(survey: Survey, labels: Tensor, shares: Tensor) -> float:
    """Propagation flattens shares, the more the further it goes, so they are sharpened."""
    sure = ((_SHARPENING + survey.density) * shares.log()).softmax(1)
    chances = F.pad(sure, (0, 1))[torch.arange(len(labels)), labels]
    chances = ((labels >= 0) / survey.classes).lerp(chances, survey.grasp)
    if not survey.unknown.any():
        return chances.mean().item()
    known = ((survey.familiarity - survey.familiarity[survey.unknown].max()) / _BORDER).sigmoid()
    return (chances @ known.square() / known.square().sum()).item()


def judge(survey: Survey, labels: Tensor) -> float:
    """A label-free score of predictions (M,).

    Modularity alone favours even classes, and agreement alone the default propagation.
    """
    return (survey.graph.modularity(labels) + _agreement(survey, labels, survey.refined_shares)) / 2


def choose(survey: Survey, labellings: Sequence[Tensor]) -> int:
    """The place of the best. The first, the source-only model's, stays unless it is beaten."""
    scores = [judge(survey, labels) for labels in labellings]
    if survey.unknown.any():
        rejecting = [place for place, labels in enumerate(labellings) if (labels < 0).any()]
        return max(rejecting, key=scores.__getitem__, default=0)
    gains = survey.shifted and survey.sees_classes and max(scores) > scores[0] + _LEAST_GAIN
    return scores.index(max(scores)) if gains else 0


def coherence(survey: Survey, labels: Tensor) -> float:
    """The modularity of predictions (M,) once propagated, so that smooth ones gain nothing."""
    votes = F.one_hot(labels + 1, survey.classes + 1).float()
    return survey.graph.modularity(survey.graph.spread(votes, FROM_NEIGHBOURS).argmax(1))
