"""A small correlation network, and the loss that needs no depth labels."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shiftbench_online.stereo.reading import STRIDE

_SSIM_SHARE = 0.85


class AlignedNorm(nn.BatchNorm2d):
    """Batch norm that, given a `rate`, first moves its statistics towards the input's."""

    running_mean: Tensor
    running_var: Tensor
    rate = 0.0

    def forward(self, inputs: Tensor) -> Tensor:
        if self.rate and not self.training:
            statistics = self.running_mean, self.running_var
            F.batch_norm(inputs.detach(), *statistics, training=True, momentum=self.rate)
        return super().forward(inputs)


def _layer(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False)
    return nn.Sequential(convolution, AlignedNorm(outputs), nn.ReLU(inplace=True))


class StereoNetwork(nn.Module):
    """Correlates the views at quarter size, cleans the result, and takes its soft peak.

    Args:
        reach: The largest disparity, in pixels.
    """

    def __init__(self, width: int, reach: int) -> None:
        super().__init__()
        self.levels, wide = reach // STRIDE + 1, 2 * width
        self.features = nn.Sequential(
            _layer(3, width, 2),
            _layer(width, wide, 2),
            _layer(wide, wide),
            nn.Conv2d(wide, wide, 3, 1, 1),
        )
        self.clean = nn.Sequential(
            _layer(self.levels + wide, wide),
            *(_layer(wide, wide, dilation=dilation) for dilation in (2, 4, 1)),
            nn.Conv2d(wide, self.levels, 3, 1, 1),
        )

    def forward(self, left: Tensor, right: Tensor) -> Tensor:
        """The left views' disparities (N, H, W), from views (N, 3, H, W) in 0..1."""
        own, other = F.normalize(self.features(torch.cat([left, right]) - 0.5)).chunk(2)
        shifted = F.pad(other, (self.levels - 1, 0)).unfold(3, own.shape[3], 1)
        matches = (own[:, :, :, None] * shifted).sum(1).flip(2).transpose(1, 2)
        shares = (10 * matches + self.clean(torch.cat([matches, own], 1))).softmax(1)
        steps = STRIDE * torch.arange(self.levels, device=left.device).view(1, -1, 1, 1)
        coarse = (shares * steps).sum(1, keepdim=True)
        return F.interpolate(coarse, left.shape[2:], mode="bilinear")[:, 0]


def from_both_sides(views: Tensor) -> tuple[Tensor, Tensor]:
    """A pair (2, 3, H, W) as two: itself, and its mirror image, in which the views swap."""
    return torch.stack([views[0], views[1].flip(2)]), torch.stack([views[1], views[0].flip(2)])


def rebuild(right: Tensor, disparities: Tensor) -> Tensor:
    """The left views, sampled from the right ones at (u - disparity, v)."""
    width = right.shape[3]
    columns = (torch.arange(width, device=right.device) - disparities).clamp(0, width - 1)[:, None]
    lower = columns.detach().floor().clamp(max=width - 2)
    sides = [right.gather(3, (lower.long() + step).expand_as(right)) for step in (0, 1)]
    return sides[0] + (columns - lower) * (sides[1] - sides[0])


def ssim(first: Tensor, second: Tensor) -> Tensor:
    """The structural similarity of each 3 x 3 window."""
    moments = F.avg_pool2d(
        torch.cat([first, second, first**2 + second**2, first * second], 1), 3, 1
    )
    mean_1, mean_2, squares, product = moments.chunk(4, 1)
    joint, own = mean_1 * mean_2, mean_1**2 + mean_2**2
    return (
        (2 * joint + 0.01**2)
        * (2 * (product - joint) + 0.03**2)
        / ((own + 0.01**2) * (squares - own + 0.03**2))
    )


def photometric_loss(left: Tensor, right: Tensor, disparities: Tensor) -> Tensor:
    """How badly the disparities rebuild the left views: a mean over each, summed over them."""
    rebuilt = rebuild(right, disparities)
    structure, colour = (1 - ssim(left, rebuilt)).mean() / 2, (left - rebuilt).abs().mean()
    return len(left) * (_SSIM_SHARE * structure + (1 - _SSIM_SHARE) * colour)
