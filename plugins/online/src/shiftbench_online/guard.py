"""Noticing without labels that an adapting classifier has gone wrong."""

import torch
import torch.nn.functional as F
from torch import Tensor

from shiftbench.nn import classes_in_use

_WINDOW = 128
_LEAST_VARIETY = 0.5
_MOST_OVERTURNED = 0.4


class Guard:
    """Compares the latest predictions with the source model's of the same images.

    A collapsed model uses far fewer classes than the source model does. One that takes a run of a
    single class for a whole domain does the opposite, and overturns the source's surest answers.
    """

    def __init__(self) -> None:
        self._window = torch.zeros(0, 3)

    def accepts(self, adapted: Tensor, source: Tensor) -> bool:
        """Add both models' logits (N, C) of new images, and judge the window."""
        shares, classes = F.pad(source.float().softmax(1), (0, 1)).topk(2)
        rows = [adapted.argmax(1), classes[:, 0], (shares[:, 0] - shares[:, 1]).square()]
        self._window = torch.cat([self._window, torch.stack(rows, 1).cpu()])[-_WINDOW:]
        ours, theirs, sureness = self._window.unbind(1)
        variety = classes_in_use(ours.long()) / classes_in_use(theirs.long())
        overturned = sureness[ours != theirs].sum() / (sureness.sum() + 1)
        return variety >= _LEAST_VARIETY and overturned.item() <= _MOST_OVERTURNED
