"""Any `torch.utils.data.Dataset`, from Python."""

import threading
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import IterableDataset, Subset

from shiftbench.data.samples import Box, Sample
from shiftbench.errors import InputError

_ROUNDING_SLACK = 1e-3
# Decoding runs in threads, and a dataset may share one file handle among its items.
_ONE_READER = threading.Lock()


def _to_image(value: Any) -> Image.Image:
    if isinstance(value, Image.Image):
        return value
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu()
        value = (value.float() if value.is_floating_point() else value).numpy()
        value = np.moveaxis(value, 0, -1) if value.ndim == 3 and len(value) <= 4 else value
    if not isinstance(value, np.ndarray) or value.ndim not in (2, 3):
        raise InputError("A dataset's images must be PIL images, (C, H, W) tensors or HWC arrays.")
    if value.dtype.kind == "f":
        if not (value.min() >= -_ROUNDING_SLACK and value.max() <= 1 + _ROUNDING_SLACK):
            raise InputError(
                "A dataset's float images must lie in 0..1. Remove Normalize from its transform: "
                "shiftbench resizes, augments and normalises for the backbone."
            )
        value = (value.clip(0, 1) * 255).round().astype(np.uint8)
    if value.dtype not in (np.uint8, np.uint16):
        raise InputError(f"A dataset's images must be uint8, uint16 or float, not {value.dtype}.")
    return Image.fromarray(value[..., 0] if value.shape[2:] == (1,) else value)


def _unpack(item: Any) -> tuple[Any, Any]:
    if isinstance(item, Mapping):
        return item.get("image"), item if "boxes" in item else item.get("label")
    if isinstance(item, tuple | list):
        return item[0], item[1] if len(item) > 1 else None
    return item, None


def _open(items: Any, index: int) -> Image.Image:
    with _ONE_READER:
        image = _to_image(_unpack(items[index])[0])
        image.load()
    return image


def _class_name(label: Any, classes: Sequence[str] | None) -> str | None:
    if label is None or isinstance(label, str):
        return label
    index = int(label)
    if classes and index >= len(classes):
        raise InputError(f"A dataset has label {index}, but only {len(classes)} `classes`.")
    return None if index < 0 else str(classes[index]) if classes else str(index)


def read_dataset(name: str, dataset: Any) -> list[Sample]:
    """Items that are an image, `(image, label)`, or `(image, {"boxes": ..., "labels": ...})`.

    Integer labels index the dataset's `classes` if it has them. Negative ones mean unlabelled.
    """
    owner = dataset
    while isinstance(owner, Subset):
        owner = owner.dataset
    classes = list(getattr(owner, "classes", ())) or None
    items = list(dataset) if isinstance(dataset, IterableDataset) else dataset
    samples = []
    for index in range(len(items)):
        image, truth = _unpack(items[index])
        if index == 0:
            _to_image(image)  # One clear error, in place of one for each item.
        label = boxes = None
        if isinstance(truth, Mapping):
            boxes = tuple(
                Box(_class_name(label, classes) or "", float(x1), float(y1), float(x2), float(y2))
                for label, (x1, y1, x2, y2) in zip(truth["labels"], truth["boxes"], strict=True)
            )
        else:
            label = _class_name(truth, classes)
        opener = partial(_open, items, index)
        samples.append(Sample(f"{name}[{index}]", label=label, boxes=boxes, open=opener))
    return samples
