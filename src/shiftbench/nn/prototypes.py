"""Class prototypes."""

from torch import Tensor


def class_means(features: Tensor, labels: Tensor, classes: int) -> Tensor:
    """The mean (classes, D) of each class's features (N, D); zero for a class without any."""
    sums = features.new_zeros(classes, features.shape[1]).index_add_(0, labels, features)
    return sums / labels.bincount(minlength=classes).clamp(min=1)[:, None]


def euclidean_distances(points: Tensor, others: Tensor) -> Tensor:
    """The distances (N, K) between rows, in float64. Unlike `torch.cdist`, it exports to ONNX."""
    points, others = points.double(), others.double()
    squares = points.square().sum(1, keepdim=True) + others.square().sum(1) - 2 * points @ others.T
    return squares.clamp(min=1e-30).sqrt()
