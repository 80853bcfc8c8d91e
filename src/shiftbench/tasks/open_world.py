"""Open-world recognition: classes arrive in episodes, and the rest are rejected."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from shiftbench.blueprint import Blueprint
from shiftbench.data import BalancedSampler, Batch, ImageSet, StreamDataModule
from shiftbench.tasks.open_set import OpenSetModule, OpenSetTask


class OpenWorldModule(OpenSetModule):
    """An open-set model that answers only with the classes marked in `learned`."""

    learned: Tensor

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.register_buffer("learned", torch.zeros(len(blueprint.classes), dtype=torch.bool))

    @abstractmethod
    def familiarities(self, images: Tensor) -> Tensor:
        """How like each class each image is (N, classes). Unlearned columns are ignored."""

    def recognise(self, images: Tensor) -> tuple[Tensor, Tensor]:
        scores, closest = self.familiarities(images).masked_fill(~self.learned, -torch.inf).max(1)
        return closest, scores


class Memory(NamedTuple):
    """Images of earlier episodes, kept as uint8 pixels (M, 3, S, S), and their classes (M,)."""

    images: Tensor
    labels: Tensor


class EpisodeImages(ImageSet):
    """All that an episode may see: the source images of its own classes, then the memory.

    The memory has no content keys, so embed it with `cached=False`.
    """

    def __init__(self, source: ImageSet, classes: Iterable[int], memory: Memory | None = None):
        chosen = torch.isin(source.labels, torch.tensor(list(classes))).nonzero().flatten()
        self._own = own = source.subset(chosen.tolist())
        super().__init__(own._samples, own.classes, own._store)
        self._memory = memory or Memory(torch.empty(0), own.labels[:0])
        self.labels = torch.cat([own.labels, self._memory.labels])

    def __len__(self) -> int:
        return len(self.labels)

    def load(self, indices: Sequence[int]) -> Batch:
        """These images. The memory keeps neither domains nor metadata, so a batch has none."""
        count = len(self._own)
        images = [
            self._own.load([i]).images[0] if i < count else self._memory.images[i - count]
            for i in indices
        ]
        places = torch.tensor(indices)
        nothing = torch.empty(len(places), 0)
        return Batch(
            torch.stack(images), self.labels[places], torch.zeros_like(places), places, nothing
        )


class EpisodeDataModule(StreamDataModule):
    """Batches with `per_class` images, over all ranks, of every class that an episode can see."""

    def __init__(self, images: EpisodeImages, per_class: int, seed: int) -> None:
        size = per_class * len(images.labels.unique())
        super().__init__((images, BalancedSampler(images.labels, size, seed)))


class OpenWorldTask(OpenSetTask):
    """Scored like an open set, over images rather than classes."""

    headline = "owr_h"
    adds_classes = True
