"""Indexable sets of images, and the batches that they load."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from shiftbench.data.pixels import PixelStore
from shiftbench.data.samples import Sample

NO_LABEL = -1


class Batch(NamedTuple):
    """Images of one size.

    Attributes:
        images: uint8 (N, 3, S, S), channels last in memory.
        labels: Class indices (N,); `NO_LABEL` for every target image.
        domains: Indices (N,) into the set's `domain_names`.
        indices: Positions (N,) in the set.
        metadata: The `--metadata` columns (N, M).
    """

    images: Tensor
    labels: Tensor
    domains: Tensor
    indices: Tensor
    metadata: Tensor


class DetectionBatch(NamedTuple):
    """Images that keep their aspect ratios; each list has one entry an image.

    Attributes:
        images: uint8 (3, H, W).
        boxes: Corners (K, 4) in those pixels, without difficult objects; empty in the target.
        labels: Class indices (K,), from 0.
        sizes: The original widths and heights (N, 2).
    """

    images: list[Tensor]
    boxes: list[Tensor]
    labels: list[Tensor]
    sizes: Tensor


class ImageSet:
    """Scanned images in content order. Paths are not exposed, since they can name the class."""

    def __init__(self, samples: Sequence[Sample], classes: Sequence[str], store: PixelStore):
        self._samples = samples
        self._store = store
        self._class_index = {name: index for index, name in enumerate(classes)}
        self.classes = tuple(classes)
        self.domain_names = tuple(sorted({sample.domain for sample in samples}))

    def __len__(self) -> int:
        return len(self._samples)

    @property
    def format(self) -> str:
        """Names the decoding and resizing, for caches of what is computed from the pixels."""
        return self._store.format

    @cached_property
    def keys(self) -> list[str]:
        """A hash of each image's content."""
        return [sample.key for sample in self._samples]

    @cached_property
    def labels(self) -> Tensor:
        """Each image's class index, or `NO_LABEL`."""
        indices = [self._class_index.get(s.label or "", NO_LABEL) for s in self._samples]
        return torch.tensor(indices, dtype=torch.long)

    @cached_property
    def domains(self) -> Tensor:
        """Each image's index into `domain_names`."""
        index = {name: place for place, name in enumerate(self.domain_names)}
        return torch.tensor([index[sample.domain] for sample in self._samples], dtype=torch.long)

    @cached_property
    def metadata(self) -> Tensor:
        """Each image's `--metadata` columns (N, M), in float64; M is 0 if it has none."""
        return torch.tensor([sample.metadata for sample in self._samples], dtype=torch.float64)

    def subset(self, indices: Iterable[int]) -> Self:
        """Some of the images, with the same class and domain numbering."""
        subset = type(self)([self._samples[i] for i in indices], self.classes, self._store)
        subset.domain_names = self.domain_names
        return subset

    def load(self, indices: Sequence[int]) -> Any:
        """These images as a `Batch`, on the CPU."""
        samples = [self._samples[i] for i in indices]
        pixels = np.stack([self._store.read(sample) for sample in samples])
        positions = torch.tensor(indices)
        return Batch(
            images=torch.from_numpy(pixels).permute(0, 3, 1, 2),
            labels=self.labels[positions],
            domains=self.domains[positions],
            indices=positions,
            metadata=self.metadata[positions],
        )


class DetectionSet(ImageSet):
    """Images with boxes."""

    def load(self, indices: Sequence[int]) -> DetectionBatch:
        """These images as a `DetectionBatch`, on the CPU."""
        samples = [self._samples[i] for i in indices]
        batch = DetectionBatch([], [], [], torch.tensor([sample.size for sample in samples]))
        for sample, size in zip(samples, batch.sizes, strict=True):
            image = torch.tensor(self._store.read(sample)).permute(2, 0, 1)
            scale = torch.tensor([image.shape[2], image.shape[1]]) / size
            objects = [box for box in sample.boxes or () if not box.difficult]
            corners = torch.tensor([box[1:5] for box in objects], dtype=torch.float32).view(-1, 4)
            labels = [self._class_index[box.label] for box in objects]
            batch.images.append(image)
            batch.boxes.append(corners * scale.repeat(2))
            batch.labels.append(torch.tensor(labels, dtype=torch.long))
        return batch
