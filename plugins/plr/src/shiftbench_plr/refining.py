"""Negative ensemble learning, which cleans the pseudo-labels."""

import copy
from typing import Any

import torch
from kornia.augmentation import RandomAffine, RandomGaussianBlur
from torch import Tensor, nn

from shiftbench.adaptation import AdaptingClassifier, target_augment
from shiftbench.data import Batch
from shiftbench.nn import gather_with_gradients, scheduled_optimizer
from shiftbench.tasks import TrainingModule
from shiftbench_plr.config import PLRConfig
from shiftbench_plr.functional import negative_loss, relabel, residual_labels
from shiftbench_plr.inferring import Agreement


class Ensemble(TrainingModule):
    """Copies of the source model, each told other labels that an image does not have.

    Attributes:
        labels: Each target image's current label.
        confidence: The ensemble's probability of that label.
        history: Each image's last few member-averaged logits, in a ring.
        visits: How often each image was trained on.
    """

    labels: Tensor
    confidence: Tensor
    history: Tensor
    visits: Tensor

    def __init__(self, source: AdaptingClassifier, logits: Tensor, agreed: Agreement) -> None:
        super().__init__(source.blueprint)
        self.method: PLRConfig = source.blueprint.method
        self.members: Any = nn.ModuleList(copy.deepcopy(source) for _ in range(self.method.members))
        self.augment = target_augment(self.blueprint, self.method.member_min_area)
        self._agreed = agreed
        self._distortions = [RandomAffine(15, shear=10), RandomGaussianBlur(5, (0.1, 2))]
        history = logits.new_zeros(len(logits), self.method.remembered, logits.shape[1])
        history[:, 0] = logits  # It stands until the image's first visit.
        self.register_buffer("history", history)
        self.register_buffer("visits", torch.zeros(len(logits), dtype=torch.long))
        confidence, labels = agreed(logits).softmax(1).max(1)
        self.register_buffer("labels", labels)
        self.register_buffer("confidence", confidence)

    def view(self, images: Tensor) -> Tensor:
        """A member's own augmentation."""
        images = self.augment(images)
        for distort in self._distortions if self.method.distort else ():
            images = distort(images)
        return images

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        classes, members = len(self.blueprint.classes), len(self.members)
        each = self.method.residual_labels or max(1, (classes - 1) // members)
        residual = residual_labels(self.labels[batch.indices], classes, members, each)
        logits = [member(self.view(batch.images)) for member in self.members]
        self._remember(batch.indices, torch.stack(logits).detach().mean(0))
        each_member = list(map(negative_loss, logits, residual, strict=True))
        return {"negative": torch.stack(each_member).sum()}

    def _remember(self, indices: Tensor, logits: Tensor) -> None:
        indices, logits = gather_with_gradients(indices), gather_with_gradients(logits)
        # An image that is twice in the batch gets its first logits, whichever write comes last.
        first = (indices[:, None] == indices).byte().argmax(1)
        self.history[indices, self.visits[indices] % self.method.remembered] = logits[first]
        self.visits[indices] += 1

    def after_step(self) -> None:
        epoch = self.blueprint.steps_for(1, len(self.labels))
        if self.global_step % epoch == 0 or self.global_step == self.total_steps:
            kept = self.visits.clamp(1, self.method.remembered)
            shares = self._agreed(self.history.sum(1) / kept[:, None]).softmax(1)
            self.labels = relabel(shares, self.labels, self.method.confidence)
            self.confidence = shares.gather(1, self.labels[:, None])[:, 0]

    def configure_optimizers(self) -> Any:
        pretrained = (p for member in self.members for p in member.pretrained_parameters())
        return scheduled_optimizer(self, pretrained, self.total_steps, self.method.adaptation)
