"""3 x 3 convolutions with a quarter of the multiplications: Lavin and Gray's F(4 x 4, 3 x 3).

A CPU without bf16 spends nine tenths of a ResNet's step in convolutions, at its matrix peak, so
only less arithmetic helps. Each transform here is itself one matrix product.
"""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.grad import conv2d_input, conv2d_weight

_TILE, _PATCH = 4, 6
_POINTS = (0, 1, -1, 0.5, -2)  # With infinity. These round less than the usual 0, ±1 and ±2.
_TILES_A_THREAD = 128  # So that one step's result is still in the cache for the next.
_FEWEST_CHANNELS = 64
# What a tile costs, in pixels of a direct convolution; and transforming the kernel, in tiles.
_TILE_COST, _KERNEL_COST = 6, 48


def _evaluation(terms: int) -> np.ndarray:
    """From the coefficients of a polynomial in two variables to its 36 values at the points."""
    along_one = np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])
    return np.kron(along_one, along_one)


# In NumPy, since torch's inverse would start its threads on import, and forked processes then hang.
_OF_KERNEL, _OF_TILE, _OF_PATCH = (
    torch.from_numpy(matrix.astype(np.float32, order="C"))
    for matrix in (_evaluation(3), _evaluation(_TILE), np.linalg.inv(_evaluation(_PATCH)).T)
)


def _tile_counts(size: tuple[int, ...]) -> list[int]:
    return [math.ceil(side / _TILE) for side in size]


def _transformed(maps: Tensor, transform: Tensor, size: tuple[int, ...], padding: int) -> Tensor:
    """A square of the maps for each tile of an output of this size, as (36, tiles, C)."""
    side = math.isqrt(transform.shape[1])
    below, right = (
        (count - 1) * _TILE + side - padding - own
        for count, own in zip(_tile_counts(size), maps.shape[2:], strict=True)
    )
    padded = F.pad(maps.permute(0, 2, 3, 1), (0, 0, padding, right, padding, below))
    squares = padded.unfold(1, side, _TILE).unfold(2, side, _TILE).permute(4, 5, 0, 1, 2, 3)
    return (transform @ squares.reshape(side**2, -1)).view(_PATCH**2, -1, maps.shape[1])


def _convolve(
    maps: Tensor, kernel: Tensor, padding: int, against: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The output for a transformed kernel (36, C, K).

    Also the kernel's gradient of the output's dot product with `against`, if that is given.
    """
    size = tuple(side + 2 * padding - 2 for side in maps.shape[2:])
    (rows, columns), width = _tile_counts(size), kernel.shape[2]
    tiled = maps.new_empty(len(maps), rows, _TILE, columns, _TILE, width)
    slope = torch.empty_like(kernel[:0] if against is None else kernel)
    step = math.ceil(_TILES_A_THREAD * torch.get_num_threads() / (rows * columns))
    for start in range(0, len(maps), step):
        images = slice(start, start + step)
        patches = _transformed(maps[images], _OF_PATCH, size, padding)
        tiles = _OF_TILE.T @ patches.bmm(kernel).flatten(1)
        place = tiled[images].permute(2, 4, 0, 1, 3, 5)
        place.copy_(tiles.view(place.shape))
        if against is not None:
            other = _transformed(against[images], _OF_TILE, size, 0)
            slope.baddbmm_(patches.mT, other, beta=min(start, 1))
    output = tiled.view(len(maps), rows * _TILE, columns * _TILE, width)[:, : size[0], : size[1]]
    return output.contiguous().permute(0, 3, 1, 2), slope


def _kernel(weight: Tensor, transform: Tensor) -> Tensor:
    """A weight (K, C, 3, 3) as (36, K, C)."""
    return (transform @ weight.permute(2, 3, 0, 1).reshape(9, -1)).view(-1, *weight.shape[:2])


class Convolution(torch.autograd.Function):
    """`apply(maps, weight, padding)` is `F.conv2d`, to about 1e-6 of the output's spread."""

    @staticmethod
    def forward(context: Any, maps: Tensor, weight: Tensor, padding: int) -> Tensor:
        context.save_for_backward(maps, weight)
        context.padding = padding
        # Torch would refuse an in-place ReLU on a view.
        return _convolve(maps, _kernel(weight, _OF_KERNEL).mT, padding)[0].detach()

    @staticmethod
    def backward(context: Any, slopes: Tensor) -> tuple[Tensor, Tensor | None, None]:
        (maps, weight), padding = context.saved_tensors, context.padding
        if torch.is_grad_enabled():  # The gradient is to be differentiated in turn.
            return (
                conv2d_input(maps.shape, weight, slopes, padding=padding),
                conv2d_weight(maps, weight.shape, slopes, padding=padding),
                None,
            )
        # The maps' gradient is a convolution by the flipped kernel, whose patches serve both.
        flipped, learns = _OF_KERNEL.flip(1), context.needs_input_grad[1]
        of_maps, of_kernel = _convolve(
            slopes, _kernel(weight, flipped), 2 - padding, maps if learns else None
        )
        if not learns:
            return of_maps, None, None
        of_weight = (flipped.T @ of_kernel.flatten(1)).view(3, 3, *weight.shape[:2])
        return of_maps, torch.empty_like(weight).copy_(of_weight.permute(2, 3, 0, 1)), None


class WinogradConv2d(nn.Conv2d):
    """An ordinary layer, but for large float32 inputs on a CPU, outside any tracing."""

    def forward(self, input: Tensor) -> Tensor:
        if not _gains(input):
            return super().forward(input)
        if self.padding_mode == "zeros":
            output = Convolution.apply(input, self.weight, 1)
        else:
            output = Convolution.apply(F.pad(input, 4 * [1], self.padding_mode), self.weight, 0)
        return output if self.bias is None else output.add_(self.bias[:, None, None])


def _gains(maps: Tensor) -> bool:
    traced = torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()
    exact = maps.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if traced or not (exact and maps.is_cpu and maps.ndim == 4):
        return False
    tiles = len(maps) * math.prod(_tile_counts(maps.shape[2:]))
    return maps[:, 0].numel() > _TILE_COST * (tiles + _KERNEL_COST)


def speed_up(layer: nn.Conv2d) -> None:
    """Make a layer a `WinogradConv2d` if its shape suits, and the CPU is of the measured kind."""
    shape = (layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.groups)
    if (
        type(layer) is nn.Conv2d
        and shape == ((3, 3), (1, 1), (1, 1), (1, 1), 1)
        and min(layer.in_channels, layer.out_channels) >= _FEWEST_CHANNELS
        and torch.backends.cpu.get_cpu_capability() == "AVX2"
    ):
        layer.__class__ = WinogradConv2d
