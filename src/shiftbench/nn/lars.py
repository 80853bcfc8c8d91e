"""Layer-wise adaptive rate scaling (You et al., 2017)."""

from typing import Any

import torch


class LARS(torch.optim.SGD):
    """Momentum SGD in which each tensor's step is a fixed share, `trust`, of its norm.

    It is not fused: a fused step would unscale float16's gradients after they were normalised.
    """

    def __init__(self, parameters: Any, lr: float = 0.05, decay: float = 0, trust: float = 1e-3):
        super().__init__(parameters, lr, momentum=0.9)
        for group in self.param_groups:
            # The decay is scaled with the gradient, so SGD must not add it again.
            group["decay"], group["weight_decay"] = group["weight_decay"] or decay, 0
            group["trust"] = trust

    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            for weight in (p for p in group["params"] if p.grad is not None):
                size, slope = weight.detach().norm(), weight.grad.norm()
                ratio = group["trust"] * size / (slope + group["decay"] * size + 1e-8)
                ratio = torch.where((size > 0) & (slope > 0), ratio, 1)
                weight.grad.add_(weight.detach(), alpha=group["decay"]).mul_(ratio)
        super().step()
        return loss
