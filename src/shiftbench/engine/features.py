"""Embedding images with a frozen encoder, through the on-disk feature cache."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from shiftbench import cache
from shiftbench.data import ImageSet
from shiftbench.data.datamodule import batch_loader
from shiftbench.engine import interrupts
from shiftbench.engine.world import World
from shiftbench.files import digest
from shiftbench.nn.weights import place, weights_digest
from shiftbench.progress import progress_bar

_BATCH_SIZE = 32
_SECONDS_BETWEEN_SAVES = 30


class _FeatureCache:
    """Shards of (image hash, feature) rows, in a folder named by the encoder's weights."""

    def __init__(self, encoder: nn.Module, images: ImageSet, device: torch.device) -> None:
        name = digest(
            weights_digest(encoder.state_dict()), repr(encoder), images.format, device.type
        )
        self._folder = cache.cache_root() / "features" / name
        self._opened = time.time() - cache.CLOCK_SLACK_SECONDS

    def find(self, keys: set[str]) -> dict[str, Tensor]:
        found: dict[str, Tensor] = {}
        for path in sorted(self._folder.glob("*.safetensors")):
            try:
                found |= self._find_in(path, keys)
            except safetensors.SafetensorError, OSError:
                continue  # Evicted or cut short; its images are embedded again.
        return found

    def _find_in(self, path: Path, keys: set[str]) -> dict[str, Tensor]:
        with safetensors.safe_open(path, "pt") as shard:
            stored = [row.tobytes().hex() for row in shard.get_tensor("keys").numpy()]
            rows = [place for place, key in enumerate(stored) if key in keys]
            if not rows:
                return {}
            cache.mark_used(path)
            return dict(
                zip((stored[i] for i in rows), shard.get_tensor("features")[rows], strict=True)
            )

    def add(self, features: dict[str, Tensor]) -> None:
        if features:
            keys = np.array([list(bytes.fromhex(key)) for key in features], dtype=np.uint8)
            rows = {
                "keys": torch.from_numpy(keys),
                "features": torch.stack(list(features.values())),
            }
            content = safetensors.torch.save(rows)
            if cache.make_room(len(content), self._opened) >= len(content):
                cache.store(self._folder / f"{digest(list(features))}.safetensors", content)


@torch.no_grad()
def embed(encoder: nn.Module, images: ImageSet, world: World, *, cached: bool = True) -> Tensor:
    """The encoder's outputs (N, ...) for unaugmented images: on the CPU, whole on every rank.

    Args:
        encoder: Takes uint8 batches. It is moved to the device and left in evaluation mode.
        cached: Use the feature cache. Turn it off for weights that will not be met again, and
            for an encoder that draws random numbers.
    """
    place(encoder, world.device).eval()
    store = _FeatureCache(encoder, images, world.device) if cached else None
    own = [i for batch in world.batches(len(images), _BATCH_SIZE) for i in batch]
    keys = images.keys if store else list(map(str, range(len(images))))
    found = store.find({keys[i] for i in own}) if store else {}
    missing = [i for i in own if keys[i] not in found]
    requests: Sequence[list[int]] = [
        missing[start : start + _BATCH_SIZE] for start in range(0, len(missing), _BATCH_SIZE)
    ]
    unsaved: dict[str, Tensor] = {}
    saved_at = time.monotonic()
    saving = interrupts.deferred() if store else nullcontext()
    with saving, progress_bar("Embedding", len(missing), show=world.is_first) as bar:
        for indices, batch in zip(
            requests, batch_loader(images.load, requests, world.device), strict=True
        ):
            features = encoder(batch.images.to(world.device, non_blocking=True)).cpu()
            new = dict(zip((keys[i] for i in indices), features, strict=True))
            found |= new
            unsaved |= new
            bar.update(len(indices))
            due = time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES
            if store and (due or indices is requests[-1] or interrupts.received()):
                store.add(unsaved)
                unsaved, saved_at = {}, time.monotonic()
                interrupts.check()
    rows = torch.stack([found[keys[i]] for i in own]) if own else None
    parts = [(indices, part) for indices, part in world.gather((own, rows)) if part is not None]
    if len(parts) < 2:
        return parts[0][1] if parts else torch.empty(0)
    order = torch.tensor([i for indices, _ in parts for i in indices]).argsort()
    return torch.cat([part for _, part in parts])[order]
