"""The final model, which learns the trusted labels."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from shiftbench.adaptation import AdaptingClassifier
from shiftbench.data import NO_LABEL, BalancedSampler, Batch, ImageSet, ShiftDataModule
from shiftbench.nn import entropy, gather_with_gradients


class Final(AdaptingClassifier):
    """Cross-entropy on the trusted labels; and confident predictions, in the refined shares.

    Attributes:
        shares: Of each class among all the refined labels.
    """

    shares: Tensor

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        method, logits = self.blueprint.method, self(self.target_view(batch.images))
        options: Any = {"ignore_index": NO_LABEL, "label_smoothing": method.smoothing}
        errors = F.cross_entropy(logits, batch.labels, reduction="sum", **options)
        terms = {"class": errors / (batch.labels != NO_LABEL).sum().clamp(min=1)}
        if weight := method.information_weight:
            used = gather_with_gradients(logits).softmax(1).mean(0) + 1e-8
            skew = (used * (used / self.shares).log()).sum()
            terms["information"] = weight * (entropy(logits).mean() + skew)
        return terms


class FinalBatches(ShiftDataModule):
    """Target images under these labels, and as many synthetic ones if there are any."""

    def __init__(
        self,
        target: ImageSet,
        labels: Tensor,
        synthetic: tuple[Tensor, Tensor] | None,
        size: int,
        seed: int,
    ) -> None:
        super().__init__()
        self._target, self._labels, self._synthetic = target, labels, synthetic
        self._sampler = BalancedSampler(0 * labels, size, seed)
        if synthetic:
            self._synthetic_sampler = BalancedSampler(synthetic[1], size, seed)

    def batch(self, step: int) -> Batch:
        chosen: Sequence[int] = self.share(self._sampler(step))
        batch = self._target.load(chosen)._replace(labels=self._labels[list(chosen)])
        if self._synthetic is None:
            return batch
        others = list(self.share(self._synthetic_sampler(step)))
        images, labels = (part[others] for part in self._synthetic)
        return batch._replace(
            images=torch.cat([batch.images, images]), labels=torch.cat([batch.labels, labels])
        )
