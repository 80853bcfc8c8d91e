"""Training batches: two views in each place of a balanced batch, with their labels."""

import math

import torch
from torch import Tensor, nn

from shiftbench.data import ShiftDataModule, shareable
from shiftbench.stages import StageContext
from shiftbench_hymos.module import HyMOSModule
from shiftbench_hymos.sampling import ClassDomainSampler
from shiftbench_hymos.views import RandomView

BANK = "embed"


def embed_bank(context: StageContext) -> nn.Module:
    """A frozen backbone's features of the `source`, the `target`, and random source `views`."""
    encoder, source, view = context.create(HyMOSModule).encoder, context.source, RandomView(context)
    per_class = math.ceil(context.blueprint.method.views / len(source.classes))
    origins = ClassDomainSampler(source.labels, source.domains, per_class, context.seed)(0)
    view.show(context)
    bank = nn.Module()
    for name, tensor in {
        "source": context.embed(encoder, source),
        "target": context.embed(encoder, context.target),
        "views": context.embed(nn.Sequential(view, encoder), source.subset(origins), cached=False),
        "origins": torch.tensor(origins),
    }.items():
        bank.register_buffer(name, tensor)
    return bank


class _Pool:
    """Some source items and then the target, whose chosen images are one more domain."""

    def __init__(self, context: StageContext, rows: Tensor, pseudo_labels: Tensor, seed: int):
        source, sources = context.source, len(context.source.domain_names)
        self.labels = torch.cat([source.labels[rows], pseudo_labels])
        domains = torch.cat([source.domains[rows], torch.full_like(pseudo_labels, sources)])
        domains *= context.blueprint.method.balance
        per_class = shareable(sources, len(source.classes), context.world.size)
        self.sampler = ClassDomainSampler(self.labels, domains, per_class, seed)


class ImageBatches(ShiftDataModule):
    """Each drawn image twice, for the learner to augment."""

    def __init__(self, context: StageContext, pseudo_labels: Tensor) -> None:
        super().__init__()
        self._source, self._target = context.source, context.target
        self._pool = _Pool(context, torch.arange(len(self._source)), pseudo_labels, context.seed)

    def batch(self, step: int) -> tuple[Tensor, Tensor]:
        drawn, count = list(self.share(self._pool.sampler(step))), len(self._source)
        images = [
            (self._source.load([i]) if i < count else self._target.load([i - count])).images
            for i in drawn
        ]
        return torch.cat(2 * images), self._pool.labels[drawn].repeat(2)


class FeatureBatches(ShiftDataModule):
    """A batch of plain features, and one of the bank's views.

    The loss pairs views by class, so the two need not be of the same images.
    """

    def __init__(self, context: StageContext, pseudo_labels: Tensor) -> None:
        super().__init__()
        bank, everything = context.weights(BANK), torch.arange(len(context.source))
        self._halves = [
            (torch.cat([own, bank["target"]]), _Pool(context, rows, pseudo_labels, seed))
            for own, rows, seed in (
                (bank["source"], everything, context.seed),
                (bank["views"], bank["origins"], context.seed + 1),
            )
        ]

    def batch(self, step: int) -> tuple[Tensor, Tensor]:
        features, labels = [], []
        for rows, pool in self._halves:
            drawn = list(self.share(pool.sampler(step)))
            features.append(rows[drawn])
            labels.append(pool.labels[drawn])
        return torch.cat(features), torch.cat(labels)
