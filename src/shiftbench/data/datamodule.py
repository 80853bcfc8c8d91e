"""The DataModules that feed a training stage."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader, Dataset

from shiftbench.data.imageset import ImageSet
from shiftbench.data.sampling import Sampler
from shiftbench.errors import InputError

_MAX_WORKERS, _BATCHES_A_WORKER = 8, 32


class _Batches(Dataset[Any]):
    def __init__(self, load: Callable[[Any], Any]) -> None:
        self._load = load

    def __getitem__(self, request: Any) -> Any:
        return self._load(request)


def _unchanged(batch: Any) -> Any:
    return batch


def batch_loader(
    load: Callable[[Any], Any], requests: Sequence[Any], device: torch.device
) -> DataLoader[Any]:
    """`load` of each request. Workers read ahead for a GPU; on a CPU they would take its cores."""
    on_gpu = device.type == "cuda"
    # The threads are this process's share of the cores. Few batches do not repay a fork.
    workers = min(max(1, torch.get_num_threads() // 2), len(requests) // _BATCHES_A_WORKER)
    workers = min(workers, _MAX_WORKERS) if on_gpu and hasattr(os, "fork") else 0
    return DataLoader(
        _Batches(load),
        batch_size=None,
        sampler=requests,
        collate_fn=_unchanged,
        num_workers=workers,
        # Python's default would pickle the whole trainer, and run the user's script again.
        multiprocessing_context="fork" if workers else None,
        pin_memory=on_gpu,
        generator=torch.Generator(),
    )


class ShiftDataModule(LightningDataModule, ABC):
    """Training batches as a function of the step.

    Attributes:
        validation: Held-out source images for curves and checkpoint selection, if any.
        steps: The steps still to run; the core sets it.
    """

    def __init__(self, validation: ImageSet | None = None) -> None:
        super().__init__()
        self.validation = validation
        self.steps = range(0)
        self._rank, self._world_size = 0, 1

    @abstractmethod
    def batch(self, step: int) -> Any:
        """This rank's batch. It must depend on nothing but the step and the seed."""

    def share(self, indices: Sequence[int]) -> Sequence[int]:
        """This rank's part of a global batch."""
        size, left_over = divmod(len(indices), self._world_size)
        if left_over:
            raise InputError(
                f"A batch of {len(indices)} does not divide among {self._world_size} devices. "
                f"Use a --batch-size such as {(size + 1) * self._world_size}."
            )
        return indices[self._rank * size : (self._rank + 1) * size]

    def train_dataloader(self) -> DataLoader[Any]:
        assert self.trainer is not None
        self._rank, self._world_size = self.trainer.global_rank, self.trainer.world_size
        return batch_loader(self.batch, self.steps, self.trainer.strategy.root_device)


class StreamDataModule(ShiftDataModule):
    """One batch from each (images, sampler) stream; a tuple of batches if there are several."""

    def __init__(self, *streams: tuple[ImageSet, Sampler], validation: ImageSet | None = None):
        super().__init__(validation)
        self.streams = streams

    def batch(self, step: int) -> Any:
        batches = tuple(images.load(self.share(sampler(step))) for images, sampler in self.streams)
        return batches if len(batches) > 1 else batches[0]
