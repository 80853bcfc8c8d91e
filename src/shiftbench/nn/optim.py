"""Fused optimisers with a warm-up and a schedule."""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.optim.lr_scheduler import LambdaLR

from shiftbench.nn.lars import LARS
from shiftbench.recipes import OptimizerConfig

_OPTIMIZERS: dict[str, Any] = {
    "adamw": partial(torch.optim.AdamW, fused=True),
    "adam": partial(torch.optim.Adam, fused=True),
    "sgd": partial(torch.optim.SGD, momentum=0.9, fused=True),
    "nesterov": partial(torch.optim.SGD, momentum=0.9, nesterov=True, fused=True),
    "lars": LARS,
}


def rate_factor(step: int, steps: int, config: OptimizerConfig) -> float:
    """The share of the peak learning rate at a step, counted from 0."""
    warmup = round(config.warmup * steps)
    if step < warmup:
        return config.warmup_from + (1 - config.warmup_from) * (step + 1) / warmup
    if config.schedule == "cosine":
        return (1 + math.cos(math.pi * (step - warmup) / max(steps - warmup, 1))) / 2
    if config.schedule == "inverse":
        return (1 + 10 * step / steps) ** -0.75
    return 0.1 if config.schedule == "step" and step >= round(config.drop_at * steps) else 1.0


def scheduled_optimizer(
    module: nn.Module,
    pretrained: Iterable[torch.Tensor],
    steps: int,
    config: OptimizerConfig,
    first_step: int = 0,
) -> Any:
    """What `configure_optimizers` returns. Parameters not in `pretrained` get the head's rate.

    A schedule of `steps` that spans several stages goes on from `first_step`.
    """
    slow = set(pretrained)
    groups = defaultdict(list)
    for name, parameter in module.named_parameters():
        if parameter.requires_grad:
            rate = config.lr * (1 if parameter in slow else config.head_lr_factor)
            rate *= config.bias_lr_factor if name.endswith("bias") else 1
            groups[rate, config.weight_decay if parameter.ndim > 1 else 0].append(parameter)
    listed = [
        {"params": p, "lr": rate, "weight_decay": decay} for (rate, decay), p in groups.items()
    ]
    optimizer = _OPTIMIZERS[config.optimizer](listed)
    scheduler = LambdaLR(optimizer, lambda step: rate_factor(first_step + step, steps, config))
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}
