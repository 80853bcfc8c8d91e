"""Covariances, their roots and their logarithms."""

from typing import Any

import torch
from torch import Tensor

_RIDGE = 1e-5


def covariance(rows: Tensor) -> Tensor:
    """The unbiased covariance (D, D) of rows (N, D), in float64."""
    centred = rows.double() - rows.double().mean(0)  # torch.cov would wait for a GPU.
    return centred.T @ centred / (len(rows) - 1)


def alignment(source: Tensor, target: Tensor, ridge: float) -> Tensor:
    """CORAL's A, such that `source @ A` has about the covariance of `target`."""

    def power(rows: Tensor, exponent: float) -> Tensor:
        values, vectors = torch.linalg.eigh(covariance(rows))
        return vectors * (values.clamp(min=0) + ridge) ** exponent @ vectors.T

    return power(source, -0.5) @ power(target, 0.5)


class _Logarithm(torch.autograd.Function):
    """Autograd through `eigh` divides by eigenvalue gaps; the Daleckii-Krein formula does not."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, ridge: float) -> Tensor:
        values, vectors = torch.linalg.eigh((matrix + matrix.T) / 2)
        values = values.clamp(min=0) + ridge
        ctx.save_for_backward(values, vectors)
        return vectors * values.log() @ vectors.T

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        values, vectors = ctx.saved_tensors
        low = values.minimum(values[:, None])
        gap = (values - values[:, None]).abs() / low
        slopes = (gap.log1p() / gap).where(gap >= 1e-8, 1 - gap / 2) / low
        turned = vectors.T @ (gradient + gradient.T) / 2 @ vectors
        return vectors @ (slopes * turned) @ vectors.T, None


def logarithm(matrix: Tensor, ridge: float = _RIDGE) -> Tensor:
    """The logarithm of a covariance plus `ridge`, with a gradient even at equal eigenvalues."""
    return _Logarithm.apply(matrix, ridge)


def covariance_gap(source: Tensor, target: Tensor, *, logarithmic: bool) -> Tensor:
    """Deep CORAL's penalty on two sets of rows (N, D), or MECA's."""
    first, second = covariance(source), covariance(target)
    gap = logarithm(first) - logarithm(second) if logarithmic else first - second
    return (gap.square().mean() / 4).to(source.dtype)
