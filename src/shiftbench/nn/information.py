"""Entropies of predictions, in nats. They take logits, so that no zero reaches a logarithm."""

import math

from torch import Tensor


def entropy(logits: Tensor) -> Tensor:
    """The entropy (N,) of each row's softmax."""
    log_shares = logits.log_softmax(-1)
    return -(log_shares.exp() * log_shares.clamp(min=-1e4)).sum(-1)


def diversity(logits: Tensor) -> Tensor:
    """The entropy of the rows' mean softmax."""
    return entropy(logits.log_softmax(1).logsumexp(0) - math.log(len(logits)))


def classes_in_use(labels: Tensor) -> float:
    """The number of equally common classes that would be as varied as these labels (N,)."""
    return entropy(labels.bincount().double().log()).exp().item()
