"""The mathematics of label refinement, synthesis and SHOT's clustering."""

import torch
import torch.nn.functional as F
from torch import Tensor


def residual_labels(labels: Tensor, classes: int, members: int, each: int) -> Tensor:
    """For each member, `each` random labels (members, N, each) other than an image's own.

    They are dealt without overlap if there are enough, and else drawn independently.
    """
    disjoint = members * each < classes
    draws = torch.rand(1 if disjoint else members, len(labels), classes - 1, device=labels.device)
    others = (labels[:, None] + 1 + draws.argsort(2)) % classes
    return torch.stack(others[0].split(each, 1)[:members]) if disjoint else others[..., :each]


def negative_loss(logits: Tensor, residual: Tensor) -> Tensor:
    """The mean of -log(1 - p) over the `residual` labels (N, R)."""
    log_shares = logits.log_softmax(1)
    # Only the top class can be so near 1 that the subtraction loses it; there the rest is summed.
    is_top = F.one_hot(logits.argmax(1), logits.shape[1]).bool()
    rest = log_shares.masked_fill(is_top, -torch.inf).logsumexp(1, keepdim=True)
    direct = (-log_shares.exp().masked_fill(is_top, 0)).log1p()
    return -rest.where(is_top, direct).gather(1, residual).mean()


def relabel(shares: Tensor, labels: Tensor, confidence: float) -> Tensor:
    """Labels whose probability is below gamma, the share of trusted ones, become the likeliest."""
    own = shares.gather(1, labels[:, None])[:, 0]
    return shares.argmax(1).where(own < (own > confidence).float().mean(), labels)


def ranks_in_class(scores: Tensor, labels: Tensor) -> Tensor:
    """Each image's place (N,) among those of its label, from 0 for the highest score."""
    order = scores.argsort(descending=True, stable=True)
    order = order[labels[order].argsort(stable=True)]
    sizes = labels.bincount()
    return order.argsort() - (sizes.cumsum(0) - sizes)[labels]


def total_variation(images: Tensor) -> Tensor:
    """R_TV, summed within each image (N, C, H, W) and averaged over them."""
    corner = images[..., :-1, :-1]
    across, down = images[..., :-1, 1:] - corner, images[..., 1:, :-1] - corner
    return (across.square() + down.square() + 1e-8).sqrt().sum() / len(images)


def statistics_gap(inputs: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    """One layer's R_BN: how far the moments of its inputs (N, C, ...) are from those stored."""
    inputs, axes = inputs.float(), [0, *range(2, inputs.ndim)]
    own = inputs.mean(axes, keepdim=True)
    return (own.flatten() - mean).norm() + ((inputs - own).square().mean(axes) - variance).norm()


def centroid_labels(features: Tensor, logits: Tensor) -> Tensor:
    """SHOT's labels: the nearest softmax-weighted centroid, then once more with hard weights."""
    points = F.normalize(F.pad(features, (0, 1), value=1))
    weights, labels = logits.softmax(1), logits.argmax(1)
    for _ in range(2):
        used = labels.unique()
        labels = used[(points @ F.normalize(weights.T[used] @ points).T).argmax(1)]
        weights = F.one_hot(labels, logits.shape[1]).to(points.dtype)
    return labels
