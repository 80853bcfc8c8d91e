"""The frozen encoder, its decoder, and the two as a stylizer."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shiftbench import InputError
from shiftbench.nn import BackboneSpec, Undrawn, autocast, to_float
from shiftbench_style.functional import adain, style_of

_POOLINGS = 3


def _blocks(net: Any) -> list[nn.Module]:
    """The layers between the maps whose statistics make a style. The last map has stride 8."""
    if hasattr(net, "layer2"):
        stem = nn.Sequential(net.conv1, net.bn1, net.act1)
        return [stem, nn.Sequential(net.maxpool, net.layer1), net.layer2]
    layers = list(getattr(net, "features", ()))
    pools = [place for place, layer in enumerate(layers) if isinstance(layer, nn.MaxPool2d)]
    if len(pools) <= _POOLINGS:
        raise InputError("--method.style-encoder must be a VGG or a ResNet.")
    rectifiers = [place for place, layer in enumerate(layers) if isinstance(layer, nn.ReLU)]
    ends = [1 + min(r for r in rectifiers if r > pool) for pool in (0, *pools[:_POOLINGS])]
    return [nn.Sequential(*layers[start:end]) for start, end in pairwise([0, *ends])]


class StyleEncoder(nn.Module):
    """A frozen VGG through relu`depth`_1, or a ResNet as far as the same stride.

    `forward` gives the style (N, 2, C) of images, which `StageContext.embed` can cache.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, spec: BackboneSpec, size: int, dtype: torch.dtype, pretrained: bool, depth: int = 4
    ) -> None:
        super().__init__()
        self.size, self.compute_dtype, self.depth = size, dtype, depth
        with Undrawn():  # Most of a VGG is its classifier, which is not needed.
            blocks = _blocks(spec.create(size, pretrained))
        self.blocks = nn.ModuleList(blocks[: len(blocks) + depth - 1 - _POOLINGS])
        layers = ([m for m in b.modules() if isinstance(m, nn.Conv2d)] for b in self.blocks)
        self.widths = [3, *(convolutions[-1].out_channels for convolutions in layers)]
        self.register_buffer("mean", torch.tensor(spec.mean).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor(spec.std).view(1, 3, 1, 1))
        self.requires_grad_(False).eval()

    def extra_repr(self) -> str:
        return f"size={self.size}, compute_dtype={self.compute_dtype}"

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def reduce(self, images: Tensor) -> Tensor:
        """Images in 0..1, no larger than the size that they are stylized at."""
        images = to_float(images)
        if (scale := self.size / min(images.shape[2:])) >= 1:
            return images
        size = [round(side * scale) for side in images.shape[2:]]
        return F.interpolate(images, size, mode="bilinear", antialias=True)

    def encode(self, images: Tensor) -> list[Tensor]:
        """The images (N, 3, H, W) in 0..1, then each block's map of their reduced copies."""
        found = [to_float(images)]
        signal = (self.reduce(found[0]) - self.mean) / self.std
        signal = signal.contiguous(memory_format=torch.channels_last)
        with autocast(images.device, self.compute_dtype):
            for block in self.blocks:
                found.append(signal := block(signal))
        return found

    def forward(self, images: Tensor) -> Tensor:
        return style_of(self.encode(images))


def _convolution(inputs: int, outputs: int) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, 3, padding=1, padding_mode="reflect")
    # Torch's default would shrink the signal by 2.4 in each of the nine layers.
    nn.init.kaiming_normal_(layer.weight)
    return layer


class Decoder(nn.Module):
    """VGG-19's first blocks in reverse. The published one has a width of 64 and no skips.

    Args:
        inputs: The channels of the maps that it reads, coarsest first. Each but the first is a
            skip connection, which enters at its own resolution.
        depth: The block of VGG that it starts from.
    """

    def __init__(self, inputs: Sequence[int], width: int, depth: int = 4) -> None:
        super().__init__()
        plan = [[4 * width], [4 * width] * 3 + [2 * width], [2 * width, width], [width]]
        plan = [plan[-depth][-1:], *plan[1 - depth :]]
        self.levels, self.skips, channels = nn.ModuleList(), nn.ModuleList(), inputs[0]
        for place, level in enumerate(plan):
            if 0 < place < len(inputs):
                self.skips.append(nn.Conv2d(inputs[place], channels, 1))
            pairs = pairwise([channels, *level])
            layers = (m for pair in pairs for m in (_convolution(*pair), nn.ReLU(inplace=True)))
            self.levels.append(nn.Sequential(*layers))
            channels = level[-1]
        self.out = _convolution(width, 3)
        self.out.weight.data.mul_(0.01)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        signal = self.levels[0](maps[0])
        for place, level in enumerate(self.levels[1:]):
            if place < len(self.skips):
                skipped = self.skips[place](maps[place + 1])
                signal = skipped + F.interpolate(signal, skipped.shape[2:])
            else:
                signal = F.interpolate(signal, scale_factor=2)
            signal = level(signal)
        return self.out(signal)


class Stylizer(nn.Module):
    """An encoder and the decoder that was trained against its weights.

    With `skips`, every map is restyled, the pixels too, and the decoder only corrects those. It
    then keeps shapes and takes colours from its first step, which the published one must learn.
    """

    def __init__(self, encoder: StyleEncoder, width: int, skips: bool) -> None:
        super().__init__()
        self.encoder, self.skips = encoder, skips
        inputs = encoder.widths[:0:-1] if skips else encoder.widths[-1:]
        self.decoder = Decoder(inputs, width, encoder.depth)

    def decoded(self, maps: Sequence[Tensor]) -> Sequence[Tensor]:
        """Those of the encoder's maps that `decode` takes."""
        return maps if self.skips else maps[-1:]

    def transfer(self, maps: Sequence[Tensor], style: Tensor, alpha: float = 1) -> list[Tensor]:
        """The `decoded` maps, in a `style` (N, 2, C)."""
        styles = self.decoded(style.split(self.encoder.widths, 2))
        return [adain(*pair, alpha) for pair in zip(self.decoded(maps), styles, strict=True)]

    def decode(self, maps: Sequence[Tensor], size: Sequence[int]) -> Tensor:
        """Images of this height and width: about 0..1, and not clamped."""
        base, features = (maps[0], maps[:0:-1]) if self.skips else (self.encoder.mean, maps)
        with autocast(base.device, self.encoder.compute_dtype):
            change = self.decoder(features).float() * self.encoder.std
        if change.shape[2:] != size:
            change = F.interpolate(change, size, mode="bilinear")
        return base + change

    @torch.no_grad()
    def forward(self, images: Tensor, style: Tensor, alpha: float = 1) -> Tensor:
        """Each image (N, 3, H, W) in its `style` (N, 2, C). With `alpha` 0 it is reconstructed."""
        return self.decode(
            self.transfer(self.encoder.encode(images), style, alpha), images.shape[2:]
        )
