"""Noticing without labels that an adapting classifier has gone wrong."""

import torch
from scipy.stats import chi2_contingency
from torch import Tensor

from shiftbench.nn import classes_in_use

_WINDOW, _HISTORY, _PROBATION = 64, 256, 256
_COLLAPSED, _SCATTERED = 0.5, 1.2
_LESS_SURE = 0.88
_BY_CHANCE = 1e-5


def mix_has_changed(earlier: Tensor, latest: Tensor) -> bool:
    """Whether two runs of labels are too unlike for one shuffled stream, by Pearson's test."""
    if len(earlier) < len(latest):
        return False
    used, places = torch.cat([earlier, latest]).unique(return_inverse=True)
    counts = [part.bincount(minlength=len(used)) for part in places.tensor_split([len(earlier)])]
    return bool(chi2_contingency(torch.stack(counts).numpy()).pvalue < _BY_CHANCE)


class Guard:
    """Compares the latest predictions with the source model's of the same images.

    A collapsed model uses far fewer classes than the source model does. One that takes a run of a
    single class for a whole domain uses more, as a good one may too. But it is less sure of them,
    or the source model's own answers show that classes come in runs.
    """

    def __init__(self) -> None:
        self._answers = torch.zeros(0, 2, 2)
        self._probation = 0

    def accepts(self, adapted: Tensor, source: Tensor) -> bool:
        """Add both models' logits (N, C) of new images, and judge the window."""
        answers = torch.stack(torch.stack([adapted, source], 1).float().softmax(2).max(2), 1)
        self._answers = torch.cat([self._answers, answers.cpu()])[-_HISTORY - _WINDOW :]
        sureness, labels = self._answers[-_WINDOW:].permute(1, 2, 0)
        variety = classes_in_use(labels[0].long()) / classes_in_use(labels[1].long())
        less_sure = bool(sureness[0].sum() < _LESS_SURE * sureness[1].sum())
        finite = bool(sureness[0].isfinite().all())
        scattered = variety > _SCATTERED and (
            less_sure or mix_has_changed(self._answers[:-_WINDOW, 1, 1], labels[1])
        )
        sound = finite and variety >= _COLLAPSED and not scattered
        self._probation = max(0, self._probation - len(adapted)) if sound else _PROBATION
        return sound

    @property
    def trusts(self) -> bool:
        """Whether the adapted model has looked sound for long enough to answer."""
        return not self._probation
