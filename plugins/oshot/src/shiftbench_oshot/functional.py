"""Quarter turns, training that leaves no trace, and Grad-CAM."""

from collections.abc import Callable, Iterator, Sequence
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


def adapting_sgd(parameters: Sequence[Tensor], rate: float) -> torch.optim.SGD:
    """The optimiser of a test image."""
    return torch.optim.SGD(parameters, rate, momentum=0.9, weight_decay=1e-4, fused=True)


@contextmanager
def restored_afterwards(parameters: Sequence[Tensor]) -> Iterator[None]:
    """Undo whatever the block does to these tensors."""
    saved = [parameter.detach().clone() for parameter in parameters]
    try:
        yield
    finally:
        for parameter, original in zip(parameters, saved, strict=True):
            parameter.detach().copy_(original)


def first_order_meta_loss(
    adapted: Sequence[Tensor],
    trained: Sequence[Tensor],
    inner: Callable[[], Tensor],
    outer: Callable[[], Tensor],
    steps: int,
    rate: float,
) -> Tensor:
    """The `outer` loss after plain SGD steps of `adapted` on `inner`, which are then undone.

    Its gradient for `trained` is the one at the stepped weights. So an ordinary backward pass, and
    DDP's averaging with it, makes a first-order meta step.
    """
    with restored_afterwards(adapted):
        for _ in range(steps):
            for parameter, slope in _slopes(inner(), adapted):
                parameter.detach().sub_(slope, alpha=rate)
        slopes = _slopes(loss := outer(), trained)
    linear = torch.stack([(parameter * slope).sum() for parameter, slope in slopes]).sum()
    return loss.detach() + (linear - linear.detach())


def _slopes(loss: Tensor, parameters: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
    found = torch.autograd.grad(loss, parameters, allow_unused=True)
    return [(p, slope) for p, slope in zip(parameters, found, strict=True) if slope is not None]


def grad_cam(maps: Tensor, logit: Tensor) -> Tensor:
    """Selvaraju et al.'s heat (N, 1, H, W) in 0..1, for a logit computed from `maps`."""
    (slopes,) = torch.autograd.grad(logit, maps)
    heat = (slopes.mean((2, 3), keepdim=True) * maps.detach()).sum(1, keepdim=True).relu()
    return heat / heat.amax((2, 3), keepdim=True).clamp(min=torch.finfo(heat.dtype).tiny)
