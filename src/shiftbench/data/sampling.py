"""Samplers without state: the batch of a step follows from the seed and the step alone.

That makes a resumed run equal an unbroken one, and N ranks see the batches that one would.
"""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from torch import Tensor


class Sampler(Protocol):
    """Chooses the images of each step."""

    def __call__(self, step: int) -> Sequence[int]:
        """The global batch. Ranks take equal consecutive shares of it."""


def shareable(per_class: int, classes: int, ranks: int) -> int:
    """The least count from `per_class` on at which a batch of every class divides among ranks."""
    unit = ranks // math.gcd(ranks, classes)
    return math.ceil(per_class / unit) * unit


def grouped(groups: Tensor) -> list[np.ndarray]:
    """The positions of each value that occurs in `groups` (N,), by rising value."""
    order = np.argsort(groups.numpy(), kind="stable")
    return np.split(order, np.flatnonzero(np.diff(groups.numpy()[order])) + 1)


class _Shuffled:
    """An endless sequence of passes over `items`, each in a new order."""

    def __init__(self, items: np.ndarray, seed: tuple[int, ...]) -> None:
        self._items, self._seed = items, seed
        self._pass, self._order = -1, items

    def __getitem__(self, position: int) -> int:
        wanted, offset = divmod(position, len(self._items))
        if wanted != self._pass:
            generator = np.random.default_rng([*self._seed, wanted])
            self._pass, self._order = wanted, generator.permutation(self._items)
        return int(self._order[offset])


class BalancedSampler:
    """Draws from each group in turn, and within a group without replacement.

    Taking turns keeps every rank's share of a batch as balanced as the whole.

    Args:
        groups: Each image's group (N,): its domain, its class, or zeros for plain shuffling.
        batch_size: Images in a step, over all ranks.
        seed: Decides the order.
    """

    def __init__(self, groups: Tensor, batch_size: int, seed: int) -> None:
        members = enumerate(grouped(groups))
        self._groups = [_Shuffled(items, (seed, place)) for place, items in members]
        self._batch_size = batch_size

    def __call__(self, step: int) -> list[int]:
        positions = range(step * self._batch_size, (step + 1) * self._batch_size)
        count = len(self._groups)
        return [self._groups[position % count][position // count] for position in positions]
