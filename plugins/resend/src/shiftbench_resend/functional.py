"""The losses, the score and the separation index. Positive outputs mean `same`."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from shiftbench_resend.config import ReSeNDConfig


def pair_loss(outputs: Tensor, same: Tensor, config: ReSeNDConfig) -> Tensor:
    """The mean loss of outputs (N, 1) or (N, 2), given whether each pair shares a class (N,)."""
    # A softmax over two logits is the sigmoid of their difference.
    score = outputs[:, 0] - outputs[:, 1] if outputs.shape[1] == 2 else outputs[:, 0]
    signed = score.where(same, -score)
    if config.loss == "mse":
        return (2 * torch.sigmoid(config.compression * signed) - 2).square().mean()
    if config.loss == "hinge":
        return F.relu(config.margin - signed).mean()
    gamma = config.gamma if config.loss == "focal" else 0
    return -((gamma * F.logsigmoid(-signed)).exp() * F.logsigmoid(signed)).mean()


def normality(similarities: Tensor, *, softmax: bool = True) -> tuple[Tensor, Tensor]:
    """The closest class and the familiarity, from similarities to the prototypes (N, K)."""
    values = similarities.double()  # The hinge's outputs are tiny, so shares crowd around 1 / K.
    scores, closest = (values.softmax(1) if softmax else values).max(1)
    return closest, scores


def r_squared(representations: Tensor, same: Tensor) -> float:
    """Kornblith et al.'s separation (2021) of the two kinds of pair; NaN where undefined."""
    units = F.normalize(representations.double())
    means = torch.stack([units[same].mean(0), units[~same].mean(0)])
    within = 1 - means.square().sum(1).mean().item()
    total = 1 - means.mean(0).square().sum().item()
    return 1 - within / total if total > 1e-12 else math.nan


def centred(features: Tensor, prototypes: Tensor) -> Tensor:
    """Unit vectors (N, D) from the middle of a task's prototypes (K, D) towards the features."""
    return F.normalize(features - prototypes.mean(0))


def scramble(pairs: Tensor) -> Tensor:
    """Features (N, 2, D) under a random signed permutation, one for each pair.

    It keeps a pair's lengths and angle, and hides which classes it came from.
    """
    count, _, width = pairs.shape
    order = torch.rand(count, 1, width, device=pairs.device).argsort(2)
    signs = 2 * torch.randint(2, (count, 1, width), device=pairs.device) - 1
    return pairs.gather(2, order.expand_as(pairs)) * signs
