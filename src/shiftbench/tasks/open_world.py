"""Open-world recognition: classes arrive in episodes, and the rest are rejected."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from shiftbench.blueprint import Blueprint
from shiftbench.data import BalancedSampler, ImageSet, StreamDataModule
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


class EpisodeDataModule(StreamDataModule):
    """Class-balanced batches of an episode's own classes and a memory of earlier images.

    Args:
        classes: The indices of the episode's classes.
        memory: The positions in `source` of the remembered images.
        per_class: Images of each class in a batch, over all ranks.

    Attributes:
        images: All that the episode may see.
    """

    def __init__(
        self,
        source: ImageSet,
        classes: Sequence[int],
        memory: Sequence[int],
        per_class: int,
        seed: int,
    ) -> None:
        own = torch.isin(source.labels, torch.tensor(classes)).nonzero().flatten().tolist()
        self.images = source.subset(sorted({*own, *memory}))
        size = per_class * len(self.images.labels.unique())
        super().__init__((self.images, BalancedSampler(self.images.labels, size, seed)))


class OpenWorldTask(OpenSetTask):
    """Scored like an open set, over images rather than classes."""

    headline = "owr_h"
