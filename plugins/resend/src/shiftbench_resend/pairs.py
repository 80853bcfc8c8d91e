"""Pairs of images, drawn lazily as a function of the step."""

import numpy as np
import torch
from torch import Tensor

from shiftbench.data import ImageSet, ShiftDataModule


class PairSampler:
    """Passes in which each anchor has one positive and `negatives` negatives, shuffled together.

    Every image is an anchor, and smaller classes get random ones until they match the largest.

    Args:
        labels: Class indices (N,), in which every index up to the largest occurs.

    Attributes:
        pass_length: The pairs in a pass.
    """

    def __init__(self, labels: Tensor, negatives: int, batch_size: int, seed: int) -> None:
        self._members = labels.argsort(stable=True).numpy()
        self._sizes = labels.bincount().numpy()
        self._starts = self._sizes.cumsum() - self._sizes
        self._each, self._batch_size, self._seed = 1 + negatives, batch_size, seed
        self.pass_length = len(self._sizes) * int(self._sizes.max()) * self._each
        self._pass = -1

    def _start_pass(self, number: int) -> None:
        generator = np.random.default_rng([self._seed, 0, number])
        sizes, places = self._sizes[:, None], np.arange(self._sizes.max())
        extra = generator.integers(sizes, size=(len(sizes), len(places)))
        self._pass, self._anchors = number, np.where(places < sizes, places, extra)
        self._order = generator.permutation(self.pass_length)

    def _pairs(self, number: int, offsets: np.ndarray, random: np.random.Generator) -> np.ndarray:
        if number != self._pass:
            self._start_pass(number)
        anchor, partner = np.divmod(self._order[offsets], self._each)
        own, place = anchor // self._anchors.shape[1], self._anchors.ravel()[anchor]
        classes, size = len(self._sizes), self._sizes[own]
        # Stepping on from the anchor, or from its class, reaches every other one equally often.
        positive = self._starts[own] + (place + random.integers(1, np.maximum(size, 2))) % size
        other = (own + random.integers(1, classes, len(own))) % classes
        negative = self._starts[other] + random.integers(self._sizes[other])
        ends = self._starts[own] + place, np.where(partner == 0, positive, negative)
        return self._members[np.stack(ends, 1)]

    def __call__(self, step: int) -> Tensor:
        """The image indices (batch size, 2) of a step."""
        random = np.random.default_rng([self._seed, 1, step])
        positions = step * self._batch_size + np.arange(self._batch_size)
        passes, offsets = np.divmod(positions, self.pass_length)
        parts = [self._pairs(int(n), offsets[passes == n], random) for n in np.unique(passes)]
        return torch.from_numpy(np.concatenate(parts))


class PairDataModule(ShiftDataModule):
    """Pairs (N, 2, ...) of images, or of their `features`, and whether each shares a class."""

    def __init__(self, images: ImageSet, sampler: PairSampler, features: Tensor | None) -> None:
        super().__init__()
        self._images, self._sampler, self._features = images, sampler, features

    def batch(self, step: int) -> tuple[Tensor, Tensor]:
        pairs = self._sampler(step)
        pairs = pairs[list(self.share(range(len(pairs))))]
        first, second = self._images.labels[pairs].unbind(1)
        if self._features is not None:
            return self._features[pairs], first == second
        images = self._images.load(pairs.flatten().tolist()).images
        return images.unflatten(0, (-1, 2)), first == second
