"""Batches that are balanced over classes, and within a class over domains."""

import numpy as np
from torch import Tensor

from shiftbench.data import grouped


class ClassDomainSampler:
    """Gives every class `per_class` places in a batch.

    A class cycles through the domains that have it, in a new order each cycle, and draws
    uniformly with replacement within a domain. Items labelled below 0 are never drawn.
    """

    def __init__(self, labels: Tensor, domains: Tensor, per_class: int, seed: int) -> None:
        classes = [members for members in grouped(labels) if labels[members[0]] >= 0]
        self._cells = [[own[part] for part in grouped(domains[own])] for own in classes]
        self._per_class, self._seed = per_class, seed

    def _cell(self, label: int, turn: int) -> np.ndarray:
        cells = self._cells[label]
        cycle, place = divmod(turn, len(cells))
        order = np.random.default_rng([self._seed, label, cycle]).permutation(len(cells))
        return cells[order[place]]

    def __call__(self, step: int) -> list[int]:
        turns = range(step * self._per_class, (step + 1) * self._per_class)
        cells = [self._cell(label, turn) for turn in turns for label in range(len(self._cells))]
        generator = np.random.default_rng([self._seed, len(self._cells), step])
        places = generator.integers([len(cell) for cell in cells])
        return [int(cell[place]) for cell, place in zip(cells, places, strict=True)]
