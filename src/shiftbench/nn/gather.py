"""Gathering across ranks, for losses that couple the images of a batch."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        parts = [torch.empty_like(rows) for _ in range(dist.get_world_size())]
        dist.all_gather(parts, rows)
        return torch.cat(parts)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        total = gradient.contiguous().clone()
        dist.all_reduce(total)
        return total.chunk(dist.get_world_size())[dist.get_rank()]


def gather_with_gradients(rows: Tensor) -> Tensor:
    """Every rank's rows, in rank order. Each rank must give as many.

    A loss on the result, once DDP has averaged it, has the gradient that one process would get.
    """
    return _Gather.apply(rows.contiguous()) if dist.is_initialized() else rows
