"""Baselines: shiftbench's own methods, run as their papers' code runs them.

That is in float32 and with torch's usual convolutions, memory layout, allocator and optimisers, and
with every image decoded at full size whenever it is used. Where plain code would have something in
hand, nothing is slowed: features last for the run, and batches are still augmented as a whole.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torchvision.ops import roi_align

from shiftbench.data import DetectionBatch, Sample
from shiftbench.data.pixels import PixelStore
from shiftbench.files import digest
from shiftbench.nn import optim, to_float
from shiftbench.tasks import MAIN, Views

_scan, _read = PixelStore.scan, PixelStore.read


def _listed(store: PixelStore, samples: Sequence[Sample], problems: list[str]) -> list[Sample]:
    if any(sample.open for sample in samples):
        return _scan(store, samples, problems)
    keys = [digest(sample.path) for sample in samples]
    return [
        replace(sample, key=key, pixels_key=key, size=Image.open(sample.path).size)
        for sample, key in zip(samples, keys, strict=True)
    ]


def _decoded(store: PixelStore, sample: Sample) -> np.ndarray:
    if sample.open:
        return _read(store, sample)
    image = Image.open(sample.path).convert("RGB")
    return np.asarray(image.resize(store.resize.of(*image.size), Image.Resampling.BILINEAR))


def _channels_first(backbone: Any, images: Tensor, part: Callable[..., Any] | None = None) -> Any:
    normalised = (to_float(images) - backbone.mean) / backbone.std
    return (part or backbone.net)(normalised.contiguous())


def _roi_align(pool: Any, features: Tensor, boxes: list[Tensor], sizes: object = None) -> Tensor:
    return roi_align(features, boxes, pool.side, 1 / pool.stride, 2, aligned=True)


@torch.enable_grad()
def literal_oshot(module: Any, batch: DetectionBatch) -> Views:
    """Each step encodes all four turns and pools the boxes singly; each image reloads the model."""
    from shiftbench_oshot.functional import TURNS, turn_boxes, turn_image

    method, detector, saved = module.method, module.detector, copy.deepcopy(module.state_dict())
    optimizer = torch.optim.SGD(module.adapted_parameters(), method.adapt_lr, 0.9, 0, 1e-4)
    for _ in range(method.adapt_steps):
        image = batch.images[0].flip(2) if method.flip and torch.rand(()) < 0.5 else batch.images[0]
        turned = [detector.encode([turn_image(image, turns)]) for turns in range(TURNS)]
        (boxes,) = module.pseudo_boxes([image], turned[0])
        if len(boxes):
            drawn, size = torch.randint(TURNS, (len(boxes),)), (image.shape[2], image.shape[1])
            regions = [
                detector.pool(turned[turns].features, [turn_boxes(box[None], turns, *size)])
                for box, turns in zip(boxes, drawn.tolist(), strict=True)
            ]
            logits = module.rotation_logits(torch.cat(regions), method.adapt_dropout)
            optimizer.zero_grad()
            (method.adapt_weight * F.cross_entropy(logits, drawn.to(logits.device))).backward()
            torch.nn.utils.clip_grad_norm_(
                module.adapted_parameters(), method.adapt_clip or torch.inf
            )
            optimizer.step()
    with torch.no_grad():
        found = module.predict(batch)
    module.load_state_dict(saved)
    return {MAIN: found}


def _literal_mda(
    inputs: Tensor, assignments: Tensor, scale: Tensor, shift: Tensor, eps: float
) -> Tensor:
    """One normalised copy for each domain."""
    mixed = torch.zeros_like(inputs)
    for shares in assignments.T[..., None, None, None]:
        weights = shares / shares.sum().clamp(min=1e-6)
        centred = inputs - (weights * inputs.mean((2, 3), keepdim=True)).sum(0)
        variance = (weights * centred.square().mean((2, 3), keepdim=True)).sum(0)
        mixed = mixed + shares * centred * (variance + eps).rsqrt()
    return mixed * scale[:, None, None] + shift[:, None, None]


OPTIONS: dict[str, dict[str, Any]] = {
    "adain-dg": {"style_depth": 4, "style_width": 64, "style_skips": False, "style_size": 4096},
    "onda": {"guard": False},
    "tent": {"guard": False},
}
"""What a paper's method has more of, or less of, than the plugin's defaults."""

_EVERYWHERE = {
    "shiftbench.engine.world.keep_freed_memory": lambda: None,
    "shiftbench.data.pixels.PixelStore.scan": _listed,
    "shiftbench.data.pixels.PixelStore.read": _decoded,
    "shiftbench.nn.backbone._Backbone._run": _channels_first,
    "shiftbench.nn.backbone._TRANSFORMER_IMAGES_ON_CPU": 2**30,
    "shiftbench.nn.region_pool.RegionPool.forward": _roi_align,
    "shiftbench.nn.weights._DRAWS": (),
    "shiftbench.nn.weights.LAYOUT": torch.contiguous_format,
    "shiftbench.nn.weights.speed_up": lambda layer: None,
}
_LITERAL = {
    "oshot": {"shiftbench_oshot.module.OSHOTModule.predict_target": literal_oshot},
    "mda": {"shiftbench_mda.module.align": _literal_mda},
}


@contextmanager
def plainly(plugin: str) -> Iterator[None]:
    """Give the block `precision="32-true"` and the plugin's `OPTIONS` too."""
    unfused = {
        name: partial(make, fused=None)
        for name, make in optim._OPTIMIZERS.items()
        if name != "lars"
    }
    with ExitStack() as patches:
        patches.enter_context(patch.dict(optim._OPTIMIZERS, unfused))
        for name, replacement in (_EVERYWHERE | _LITERAL.get(plugin, {})).items():
            patches.enter_context(patch(name, replacement))
        yield
