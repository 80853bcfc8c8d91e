"""Fused optimisers with a warm-up and a schedule."""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from torch import nn

from shiftbench.recipes import OptimizerConfig


def rate_factor(step: int, steps: int, config: OptimizerConfig) -> float:
    """The share of the peak learning rate at a step, counted from 0."""
    warmup = round(config.warmup * steps)
    if step < warmup:
        return config.warmup_from + (1 - config.warmup_from) * (step + 1) / warmup
    if config.schedule == "cosine":
        return (1 + math.cos(math.pi * (step - warmup) / max(steps - warmup, 1))) / 2
    return 0.1 if config.schedule == "step" and step >= round(config.drop_at * steps) else 1.0


def with_schedule(optimizer: torch.optim.Optimizer, steps: int, config: OptimizerConfig) -> Any:
    """What `configure_optimizers` returns for an optimiser under the configured schedule."""
    factor = partial(rate_factor, steps=steps, config=config)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: factor(step))
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


def scheduled_optimizer(
    module: nn.Module, pretrained: Iterable[nn.Parameter], steps: int, config: OptimizerConfig
) -> Any:
    """What `configure_optimizers` returns. Parameters not in `pretrained` get the head's rate."""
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
    if config.optimizer == "sgd":
        return with_schedule(torch.optim.SGD(listed, momentum=0.9, fused=True), steps, config)
    return with_schedule(torch.optim.AdamW(listed, fused=True), steps, config)
