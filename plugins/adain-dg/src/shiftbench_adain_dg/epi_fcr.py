"""Epi-FCR: each half of the network learns to work with a badly matched other (Li et al., 2019)."""

import copy
from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shiftbench.data import Batch
from shiftbench.stages import StageContext
from shiftbench_adain_dg.functional import with_fixed_weights
from shiftbench_adain_dg.module import Baseline

_WARM_UP = 500 / 3001
_RANDOM_WEIGHT, _FEATURE_WEIGHT, _CLASSIFIER_WEIGHT = 0.1, 2.0, 0.05


class EpiFCR(Baseline):
    """Keeps an encoder and a head for each domain, and a random head that never learns."""

    def prepare(self, context: StageContext) -> None:
        super().prepare(context)
        blueprint = self.blueprint
        self.encoders = nn.ModuleList(copy.deepcopy(self.encoder) for _ in blueprint.domains)
        self.heads = nn.ModuleList(copy.deepcopy(self.head) for _ in blueprint.domains)
        self.random_head = nn.Linear(self.encoder.width, len(blueprint.classes))
        self.random_head.requires_grad_(False)

    def pretrained_parameters(self) -> Iterator[nn.Parameter]:
        yield from self.encoder.parameters()
        yield from self.encoders.parameters()

    def _specialists_loss(self, batches: Sequence[Batch]) -> Tensor:
        terms = [
            F.cross_entropy(head(encoder(self.augment(own.images))), own.labels)
            for encoder, head, own in zip(self.encoders, self.heads, batches, strict=True)
        ]
        return torch.stack(terms).sum()

    def losses(self, batch: Sequence[Batch]) -> dict[str, Tensor]:
        """Takes a batch of each domain for the specialists, then a fresh one of each."""
        domains = len(self.heads)
        images = self.augment(torch.cat([fresh.images for fresh in batch[domains:]]))
        labels = torch.cat([fresh.labels for fresh in batch[domains:]])
        features = self.encoder(self.stylize(images))
        # The batches are equal in size, so a sum over the domains is their number times the mean.
        terms = {
            "specialists": self._specialists_loss(batch[:domains]),
            "class": domains * self.class_loss(self.head(features), labels),
        }
        if self.global_step < _WARM_UP * self.total_steps:
            return terms
        random = F.cross_entropy(self.random_head(features), labels)
        shown, stranger = torch.randperm(domains)[:2].tolist()
        images, labels, features = (
            part.chunk(domains)[shown] for part in (images, labels, features)
        )
        plain = self.encoder(images) if self.method.p else features
        with torch.no_grad():
            strange = self.encoders[stranger](images)
        by_stranger = with_fixed_weights(self.heads[stranger], plain)
        return terms | {
            "random": _RANDOM_WEIGHT * domains * random,
            "feature": _FEATURE_WEIGHT * F.cross_entropy(by_stranger, labels),
            "classifier": _CLASSIFIER_WEIGHT * F.cross_entropy(self.head(strange), labels),
        }
