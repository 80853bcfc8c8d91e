"""Fitting a linear classifier to features."""

import torch
import torch.nn.functional as F
from torch import Tensor


@torch.enable_grad()
def logistic_regression(
    features: Tensor, labels: Tensor, classes: int, penalty: float, iterations: int
) -> tuple[Tensor, Tensor]:
    """The weight (classes, D) and bias that minimise cross-entropy + penalty * |weight|^2 / 2.

    The penalty applies after centring the features and scaling them to unit mean variance, so one
    value suits any backbone. The result applies to the raw features.
    """
    mean = features.mean(0)
    scale = features.var(0, correction=0).mean().sqrt().clamp(min=1e-12)
    standard = (features - mean).div_(scale)
    weight = features.new_zeros(classes, features.shape[1], requires_grad=True)
    bias = features.new_zeros(classes, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [weight, bias], max_iter=iterations, history_size=10, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(F.linear(standard, weight, bias), labels)
        loss = loss + penalty / 2 * weight.square().sum()
        loss.backward()
        return loss

    optimizer.step(objective)
    raw = weight.detach() / scale
    return raw, bias.detach() - raw @ mean


def covariance_power(rows: Tensor, exponent: float, ridge: float) -> Tensor:
    """(C + `ridge` I) to a power; C is the covariance of rows (N, D) at unit mean variance."""
    centred = (rows - rows.mean(0)).double()
    values, vectors = torch.linalg.eigh(centred.T @ centred)
    values = values.clamp(min=0) / values.mean().clamp(min=1e-30)
    return (vectors * (values + ridge) ** exponent @ vectors.T).to(rows.dtype)
