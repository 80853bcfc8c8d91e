"""What the Python functions accept as data."""

import os
from typing import Any

from torch.utils.data import Dataset


def name_datasets(role: str, given: Any, datasets: dict[str, Any]) -> list[str]:
    """Locations as text. Python datasets go into `datasets`, named like `<source 1>`."""
    locations = []
    for place, item in enumerate(given if isinstance(given, list | tuple) else [given], 1):
        if isinstance(item, Dataset):
            locations.append(f"<{role} {place}>")
            datasets[locations[-1]] = item
        elif item is not None:
            locations.append(os.fspath(item) if isinstance(item, os.PathLike) else str(item))
    return locations


def take_datasets(options: dict[str, Any]) -> dict[str, Any]:
    """Replace the datasets among `source` and `target` with names, and return them by name."""
    datasets: dict[str, Any] = {}
    for role in {"source", "target"} & set(options):
        options[role] = name_datasets(role, options[role], datasets)
    return datasets
