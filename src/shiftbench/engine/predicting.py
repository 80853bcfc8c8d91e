"""Predicting a set of images: sharded over the ranks without padding, and resumable."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.utilities import move_data_to_device

from shiftbench.data import ImageSet
from shiftbench.data.datamodule import batch_loader
from shiftbench.engine import interrupts
from shiftbench.engine.features import embed
from shiftbench.engine.seeding import reseed
from shiftbench.engine.world import World
from shiftbench.files import read_json, write_json
from shiftbench.nn.weights import place
from shiftbench.progress import progress_bar
from shiftbench.tasks import MAIN, Prediction, ShiftModule, Task, Views

_FEATURE_BATCH_SIZE = 1024


class _Journal:
    """The views of finished batches by first index; on disk too, if there is a folder."""

    def __init__(self, folder: Path | None, rank: int, seconds: float) -> None:
        self._folder, self._rank, self._seconds = folder, rank, seconds
        self._unsaved: dict[int, Views] = {}
        self._saved_at = time.monotonic()
        self.done: dict[int, Views] = {}
        for path in folder.glob(f"{rank}-*.json") if folder else ():
            self.done |= {int(start): views for start, views in read_json(path).items()}

    def add(self, start: int, views: Views, *, last: bool) -> None:
        self.done[start] = self._unsaved[start] = views
        if self._folder and (last or time.monotonic() - self._saved_at >= self._seconds):
            write_json(self._folder / f"{self._rank}-{start}.json", self._unsaved)
            self._unsaved, self._saved_at = {}, time.monotonic()


def _joined(parts: list[dict[int, Views]]) -> Views:
    views: Views = {MAIN: []}
    for _, batch in sorted(item for part in parts for item in part.items()):
        for name, predictions in batch.items():
            views.setdefault(name, []).extend(predictions)
    return views


@torch.no_grad()
def _predict_batches(
    predict: Callable[[Any], Views],
    images: ImageSet,
    batches: list[range],
    journal: _Journal,
    world: World,
    label: str,
    seed: int,
) -> Views:
    todo = [batch for batch in batches if batch.start not in journal.done]
    total, left = (sum(map(len, listed)) for listed in (batches, todo))
    bar = progress_bar(label, total, done=total - left, show=world.is_first)
    with interrupts.deferred(), bar:
        for indices, batch in zip(todo, batch_loader(images.load, todo, world.device), strict=True):
            # By content, so that an image's prediction depends on neither its rank nor its place.
            reseed(world.device, seed, images.keys[indices.start])
            views = predict(move_data_to_device(batch, world.device))
            journal.add(indices.start, views, last=indices is todo[-1] or interrupts.received() > 0)
            bar.update(len(indices))
            interrupts.check()
    return _joined(world.gather(journal.done))


@torch.no_grad()
def _predict_cached(
    module: ShiftModule, encoder: torch.nn.Module, images: ImageSet, world: World
) -> Views:
    features = embed(encoder, images, world)
    own = {
        rows.start: module.predict_features(features[rows.start : rows.stop].to(world.device))
        for rows in world.batches(len(images), _FEATURE_BATCH_SIZE)
    }
    return _joined(world.gather(own))


def predict_validation(
    module: ShiftModule, images: ImageSet, task: Task, world: World
) -> list[Prediction]:
    """Plain predictions of held-out source images. The module must be in evaluation mode."""
    if (encoder := module.cached_encoder()) is not None:
        return _predict_cached(module, encoder, images, world)[MAIN]
    batches = world.batches(len(images), task.predict_batch_size)
    journal = _Journal(None, world.rank, 0)
    return _predict_batches(
        lambda batch: {MAIN: module.predict(batch)},
        images,
        batches,
        journal,
        world,
        "Validating",
        0,
    )[MAIN]


def predict_target(
    module: ShiftModule,
    images: ImageSet,
    task: Task,
    world: World,
    journal_folder: Path | None = None,
    *,
    singly: bool = False,
) -> Views:
    """Predictions of unlabelled target images, batched as the method demands."""
    config = module.blueprint.config
    place(module, world.device).eval()
    if (encoder := module.cached_encoder()) is not None:
        return _predict_cached(module, encoder, images, world)
    batches = world.batches(len(images), 1 if singly else task.predict_batch_size)
    if module.keeps_state:
        # State runs through the whole stream: one rank sees it all, and a resume starts it again.
        batches = World(world.device).batches(len(images) * world.is_first, config.batch_size)
        journal_folder = None
    journal = _Journal(journal_folder, world.rank, config.checkpoint_seconds)
    views = _predict_batches(
        module.predict_target, images, batches, journal, world, "Predicting", config.seed
    )
    if module.keeps_state and batches:
        module.end_stream()
    return views
