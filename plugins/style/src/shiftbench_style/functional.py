"""Adaptive instance normalisation, and the loss on its statistics."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

_EPSILON = 1e-5


def statistics(maps: Tensor) -> Tensor:
    """The style (N, 2, C) of feature maps (N, C, H, W): each channel's mean, then its deviation."""
    cells = maps.float().flatten(2)
    mean = cells.mean(2, keepdim=True)
    # Written out, since torch's var is several times slower over channels-last maps on a CPU.
    variance = (cells - mean).square().sum(2) / (cells.shape[2] - 1)
    return torch.stack([mean.squeeze(2), (variance + _EPSILON).sqrt()], 1)


def style_of(maps: Sequence[Tensor]) -> Tensor:
    """The statistics (N, 2, C) of several layers' maps, joined along the channels."""
    return torch.cat([statistics(layer) for layer in maps], 2)


def adain(content: Tensor, style: Tensor, alpha: float = 1) -> Tensor:
    """Feature maps (N, C, H, W) moved a share `alpha` of the way to the `style` statistics."""
    own = statistics(content)
    mean, deviation = own.lerp(style, alpha).unbind(1)
    scale = deviation / own[:, 1]
    shift = mean - scale * own[:, 0]
    return (content * scale[..., None, None]).add_(shift[..., None, None])


def style_loss(maps: Tensor, style: Tensor) -> Tensor:
    """The squared error of the means, plus that of the deviations."""
    return 2 * F.mse_loss(statistics(maps), style)
