"""RoIAlign. On a CPU torchvision's takes the channels one by one; this takes them at once."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import roi_align

_SAMPLES = 2  # Along each side of an output cell.


def _neighbours(low: Tensor, high: Tensor, side: int, length: int) -> tuple[Tensor, Tensor]:
    """Along one axis, the map's cells (K, side, 4) that an output cell reads, and their weights."""
    places = low[:, None].lerp(
        high[:, None], (torch.arange(side * _SAMPLES) + 0.5) / side / _SAMPLES
    )
    inside, places = (places >= -1) & (places <= length), places.clamp(0, length - 1)
    cells = torch.stack([places.floor(), places.ceil()], 2).long()
    weights = torch.stack([1 - places.frac(), places.frac()], 2) * inside[..., None] / _SAMPLES
    shape = len(low), side, 2 * _SAMPLES
    return cells.view(shape), weights.view(shape)


class RegionPool(nn.Module):
    """Regions (K, C, side, side) of one map, called as torchvision's heads call it."""

    def __init__(self, side: int, stride: int) -> None:
        super().__init__()
        self.side, self.stride = side, stride

    def forward(self, features: Tensor, boxes: list[Tensor], sizes: object = None) -> Tensor:
        if not features.is_cpu or torch.compiler.is_compiling():
            return roi_align(features, boxes, self.side, 1 / self.stride, _SAMPLES, aligned=True)
        channels, height, width = features.shape[1:]
        left, top, right, bottom = (torch.cat(boxes).detach() / self.stride - 0.5).unbind(1)
        rows, row_weights = _neighbours(top, bottom, self.side, height)
        columns, column_weights = _neighbours(left, right, self.side, width)
        images = torch.repeat_interleave(torch.tensor(list(map(len, boxes))))
        rows = (images[:, None, None] * height + rows) * width
        cells = rows[:, :, None, :, None] + columns[:, None, :, None, :]
        weights = row_weights[:, :, None, :, None] * column_weights[:, None, :, None, :]
        pooled = F.embedding_bag(
            cells.flatten(3).flatten(0, 2),
            features.permute(0, 2, 3, 1).flatten(0, 2),
            per_sample_weights=weights.flatten(3).flatten(0, 2),
            mode="sum",
        )
        return pooled.view(len(images), self.side, self.side, channels).permute(0, 3, 1, 2)
