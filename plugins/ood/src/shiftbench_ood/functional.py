"""Scores from a classifier's logits (N, K) and features (N, D), in float64.

A higher score means more familiar.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor


def msp(logits: Tensor, temperature: float = 1) -> Tensor:
    """The largest softmax probability (Hendrycks and Gimpel, 2017); at a high temperature, ODIN."""
    return (logits.double() / temperature).softmax(1).amax(1)


def max_logit(logits: Tensor) -> Tensor:
    """The largest logit (Vaze et al., 2022)."""
    return logits.double().amax(1)


def energy(logits: Tensor) -> Tensor:
    """Minus the free energy (Liu et al., 2020)."""
    return logits.double().logsumexp(1)


def gradnorm(features: Tensor, logits: Tensor) -> Tensor:
    """The L1 norm of the head's gradient towards a uniform output (Huang et al., 2021)."""
    spread = logits.shape[1] * logits.double().softmax(1) - 1
    return features.double().abs().sum(1) * spread.abs().sum(1)


def react_cap(support: Tensor, quantile: float = 0.9) -> Tensor:
    """The activation at which ReAct (Sun et al., 2021) caps features before the energy."""
    return support.flatten().kthvalue(max(1, round(quantile * support.numel()))).values


def ash(features: Tensor, pruned: float = 0.65) -> Tensor:
    """ASH-B (Djurisic et al., 2023): share each row's sum equally among its largest activations."""
    kept = max(1, features.shape[1] - round(pruned * features.shape[1]))
    shares = (features.sum(1, keepdim=True) / kept).expand(-1, kept)
    return torch.zeros_like(features).scatter(1, features.topk(kept).indices, shares)


def cosines(images: Tensor, texts: Tensor) -> Tensor:
    """Image-text cosines (N, K). Their `msp` is MCM (Ming et al., 2022)."""
    return F.normalize(images.double()) @ F.normalize(texts.double()).T


def nudge(images: Tensor, score: Callable[[Tensor], Tensor], step: Tensor | float) -> Tensor:
    """Move each pixel by `step` in the direction that raises its image's score."""
    with torch.enable_grad():
        images = images.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(score(images).sum(), images)
    return images.detach() + step * gradient.sign()
