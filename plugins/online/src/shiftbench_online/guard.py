"""Noticing without labels that an adapting classifier has gone wrong."""

import torch
from torch import Tensor

from shiftbench.nn import classes_in_use

_WINDOW, _PROBATION = 64, 256
_COLLAPSED, _SCATTERED = 0.5, 1.2
_LESS_SURE = 0.88


class Guard:
    """Compares the latest predictions with the source model's of the same images.

    A collapsed model uses far fewer classes than the source model does. One that takes a run of a
    single class for a whole domain uses more, as a good one may too, but is less sure of them.
    """

    def __init__(self) -> None:
        self._window = torch.zeros(0, 2, 2)
        self._probation = 0

    def accepts(self, adapted: Tensor, source: Tensor) -> bool:
        """Add both models' logits (N, C) of new images, and judge the window."""
        answers = torch.stack(torch.stack([adapted, source], 1).float().softmax(2).max(2), 1)
        self._window = torch.cat([self._window, answers.cpu()])[-_WINDOW:]
        sureness, labels = self._window.permute(1, 2, 0)
        variety = classes_in_use(labels[0].long()) / classes_in_use(labels[1].long())
        less_sure = bool(sureness[0].sum() < _LESS_SURE * sureness[1].sum())
        finite = bool(sureness[0].isfinite().all())
        sound = finite and variety >= _COLLAPSED and not (variety > _SCATTERED and less_sure)
        self._probation = max(0, self._probation - len(adapted)) if sound else _PROBATION
        return sound

    @property
    def trusts(self) -> bool:
        """Whether the adapted model has looked sound for long enough to answer."""
        return not self._probation
