"""The geometry of quarter turns, and training that leaves no trace."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

TURNS = 4


def turn_image(image: Tensor, turns: int) -> Tensor:
    """An image (3, H, W) after counter-clockwise quarter turns."""
    return image.rot90(turns, (1, 2))


def turn_boxes(boxes: Tensor, turns: int, width: int, height: int) -> Tensor:
    """Where boxes (K, 4) of a `width` by `height` image lie after `turn_image`."""
    for _ in range(turns):
        x1, y1, x2, y2 = boxes.unbind(1)
        boxes = torch.stack([y1, width - x2, y2, width - x1], 1)
        width, height = height, width
    return boxes


@contextmanager
def temporary_sgd(parameters: Sequence[Tensor], rate: float) -> Iterator[torch.optim.SGD]:
    """A fresh optimiser, whose steps are undone and whose momentum is dropped afterwards."""
    saved = [parameter.detach().clone() for parameter in parameters]
    optimizer = torch.optim.SGD(parameters, rate, momentum=0.9, weight_decay=1e-4, fused=True)
    try:
        yield optimizer
    finally:
        optimizer.zero_grad()
        for parameter, original in zip(parameters, saved, strict=True):
            parameter.detach().copy_(original)
