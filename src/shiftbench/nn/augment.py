"""Augmenting whole batches on the device, with one random draw an image."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from kornia.augmentation import RandomHorizontalFlip, RandomResizedCrop
from torch import Tensor, nn

_TO_YIQ = torch.tensor([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
_FROM_YIQ = _TO_YIQ.inverse()


def to_float(images: Tensor) -> Tensor:
    """Images in 0..1, from uint8 or from floats that already are."""
    return images if images.is_floating_point() else images.float().div_(255)


def beside(drawn: Tensor, other: Tensor) -> Tensor:
    """A small CPU tensor on the device of `other`. A plain copy, or index, would wait for a GPU."""
    return drawn.to(other.device, non_blocking=True)


def adjust_colours(
    images: Tensor, brightness: Tensor, contrast: Tensor, saturation: Tensor, hue: Tensor
) -> Tensor:
    """Apply all four adjustments as one affine map an image, in one pass over the pixels.

    Args:
        images: (N, 3, H, W) in 0..1.
        brightness: Factors (N,) on the CPU; 1 changes nothing. So are `contrast` and `saturation`.
        hue: Turns (N,) of the colour wheel, which is taken in YIQ space.
    """
    cos, sin = saturation * torch.cos(2 * math.pi * hue), saturation * torch.sin(2 * math.pi * hue)
    one, zero = torch.ones_like(hue), torch.zeros_like(hue)
    chroma = torch.stack([one, zero, zero, zero, cos, sin, zero, -sin, cos], 1).view(-1, 3, 3)
    linear = (brightness * contrast).view(-1, 1, 1) * (_FROM_YIQ @ chroma @ _TO_YIQ)
    to_grey = (brightness * (1 - contrast)).view(-1, 1, 1) * _TO_YIQ[0]
    linear, to_grey = beside(linear, images), beside(to_grey, images)
    pixels = images.flatten(2)
    offset = to_grey @ pixels.mean(2, keepdim=True)
    return torch.baddbmm(offset, linear, pixels).clamp_(0, 1).view(images.shape)


def jitter_colours(
    images: Tensor, strength: float, hue: float, grey: float = 0, probability: float = 1
) -> Tensor:
    """Random brightness, contrast and saturation within 1 ± `strength`, and hue within ± `hue`.

    Each image is jittered with `probability`, then made grey with probability `grey`.
    """
    count = len(images)
    draws = (2 * torch.rand(4, count) - 1) * (torch.rand(count) < probability)
    brightness, contrast, saturation = (1 + strength * draws[:3]).clamp_(min=0)
    saturation = saturation * (torch.rand(count) >= grey)
    return adjust_colours(images, brightness, contrast, saturation, hue * draws[3])


def resample_crops(images: Tensor, corners: Tensor, mirrored: Tensor, size: int) -> Tensor:
    """What kornia's crop and flip give, in one kernel that a GPU is never waited for.

    Args:
        corners: Each crop's four corner pixels (N, 4, 2), clockwise from the top left, on the CPU.
        mirrored: Which crops (N,) are flipped, on the CPU.
    """
    last_pixel = torch.tensor([images.shape[3], images.shape[2]]) - 1
    low, high = (2 * corners[:, corner] / last_pixel - 1 for corner in (0, 2))
    reach = (high - low) / 2
    reach[mirrored, 0] *= -1
    affine = torch.cat([reach.diag_embed(), (high + low)[..., None] / 2], 2)
    grid = F.affine_grid(beside(affine, images), [len(images), 3, size, size], align_corners=True)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=True)


class Augment(nn.Module):
    """Random crop, flip and colour jitter of square images. In evaluation mode it does nothing.

    Args:
        size: The side of the output.
        min_area: The least share of the image that a crop covers.
        flip: Whether mirror images keep their class.
        jitter: With `hue`, `grey` and `jitter_probability`, as in `jitter_colours`.
    """

    def __init__(
        self,
        size: int,
        *,
        min_area: float = 0.7,
        flip: bool = True,
        jitter: float = 0.3,
        hue: float = 0.3,
        grey: float = 0.1,
        jitter_probability: float = 1,
    ) -> None:
        super().__init__()
        # In a list, kornia's modules stay out of the saved weights and draw on the CPU.
        self._geometry: list[Any] = [RandomResizedCrop((size, size), (min_area, 1.0))]
        self._geometry += [RandomHorizontalFlip()] * flip
        self._size, self._flip_chance = size, 0.5 * flip
        self._colours = (jitter, hue, grey, jitter_probability)

    def forward(self, images: Tensor) -> Tensor:
        images = to_float(images)
        if not self.training:
            return images
        if images.is_cpu:
            for transform in self._geometry:
                images = transform(images)
        else:
            corners = self._geometry[0].forward_parameters(images.shape)["src"]
            mirrored = torch.rand(len(images)) < self._flip_chance
            images = resample_crops(images, corners, mirrored, self._size)
        return jitter_colours(images, *self._colours)
