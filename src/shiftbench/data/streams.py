"""The order in which a stream's images arrive."""

import re
from collections.abc import Sequence
from typing import Any

from shiftbench.config import Order
from shiftbench.data.samples import Sample
from shiftbench.files import digest


def natural_key(path: str) -> list[Any]:
    """Sorts `frame9` before `frame10`."""
    parts = re.split(r"(\d+)", path)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def arrival_order(
    samples: Sequence[Sample], order: Order, seed: int, domains: Sequence[str]
) -> list[int]:
    """Positions in `samples`. They are shuffled within each class, or each of `domains` in turn."""
    turn = {name: place for place, name in enumerate(domains)}

    def key(place: int) -> tuple[Any, ...]:
        sample = samples[place]
        groups = {"class": sample.label or "", "domain": turn[sample.domain], "shuffled": 0}
        if order == "path":
            return groups["domain"], natural_key(sample.path)
        return groups[order], digest(seed, sample.key)

    return sorted(range(len(samples)), key=key)
