"""The stage that trains a decoder, or takes another run's."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from shiftbench import InputError, Run
from shiftbench.blueprint import Blueprint
from shiftbench.data import BalancedSampler, Batch, ImageSet, StreamDataModule, shareable
from shiftbench.nn import BackboneSpec, scheduled_optimizer
from shiftbench.recipes import OptimizerConfig
from shiftbench.stages import Fit, Stage, StageContext
from shiftbench.tasks import TrainingModule
from shiftbench_style.config import OWN_BACKBONE, StyleConfig
from shiftbench_style.functional import style_loss
from shiftbench_style.networks import StyleEncoder, Stylizer

STAGE = "style"
_SHOWN = 8
_SHAPING = ("style_encoder", "style_depth", "style_width", "style_skips")
_PIXEL_WEIGHT = 100  # VGG's statistics alone let the colours drift.


def _architecture(method: StyleConfig) -> StyleConfig:
    """The options that shape the networks, which a reused model brings with it."""
    if not method.style_from:
        return method
    record = Run(method.style_from).record
    if STAGE not in record["stages"]:
        raise InputError(f"--method.style-from {method.style_from} trained no style model.")
    return method.model_copy(update={name: record["config"]["method"][name] for name in _SHAPING})


class StyleModule(TrainingModule):
    """Trains the decoder of its `stylizer`, on pairs of a content and a style batch."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.method: StyleConfig = blueprint.method
        shape, spec = _architecture(self.method), blueprint.backbone
        if shape.style_encoder != OWN_BACKBONE:
            spec = BackboneSpec.of(shape.style_encoder, "--method.style-encoder")
        encoder = StyleEncoder(
            spec, shape.style_size, blueprint.dtype, blueprint.pretrained, shape.style_depth
        )
        self.stylizer = Stylizer(encoder, shape.style_width, shape.style_skips)

    def _crops(self, batch: Batch) -> Tensor:
        images = self.stylizer.encoder.reduce(batch.images)
        side = min(self.method.style_crop, images.shape[2])
        corners = torch.randint(images.shape[2] - side + 1, (len(images), 2)).tolist()
        pairs = zip(images, corners, strict=True)
        return torch.stack([image[:, y : y + side, x : x + side] for image, (y, x) in pairs])

    def losses(self, batch: tuple[Batch, Batch]) -> dict[str, Tensor]:
        content, encoder = self._crops(batch[0]), self.stylizer.encoder
        style = encoder(self._crops(batch[1]))
        wanted = self.stylizer.transfer(encoder.encode(content), style)
        got = encoder.encode(self.stylizer.decode(wanted, content.shape[2:]))
        pixels, *layers = map(style_loss, got, style.split(encoder.widths, 2), strict=True)
        if self.stylizer.skips:
            layers.append(_PIXEL_WEIGHT * pixels)
        return {
            "content": F.mse_loss(got[-1].float(), wanted[-1]),
            "style": self.method.style_weight * torch.stack(layers).sum(),
        }

    def configure_optimizers(self) -> Any:
        config = OptimizerConfig(lr=self.method.style_lr, head_lr_factor=1, weight_decay=0)
        return scheduled_optimizer(self, (), self.total_steps, config)


def style_stages(blueprint: Blueprint, *, target_styles: bool = False) -> list[Stage]:
    """Train a decoder on source content, in the styles of the source or of the target.

    With `--method.style-from` there is nothing to train, and the list is empty.
    """
    method: StyleConfig = blueprint.method
    if method.style_from:
        _architecture(method)
        return []

    def pairs(context: StageContext) -> StreamDataModule:
        size = shareable(method.style_batch, 1, context.world.size)
        sets = context.source, context.target if target_styles else context.source
        samplers = (BalancedSampler(s.domains, size, context.seed + n) for n, s in enumerate(sets))
        return StreamDataModule(*zip(sets, samplers, strict=True))

    steps = math.ceil(method.style_length * blueprint.config.steps)
    return [
        Fit(
            name=STAGE,
            module=lambda context: StyleModule(context.blueprint),
            data=pairs,
            steps=steps,
            keep=True,
            decided_by=method.model_dump(include=set(StyleConfig.model_fields))
            | {"target_styles": target_styles},
        )
    ]


def trained_stylizer(context: StageContext) -> Stylizer:
    """The frozen model of `style_stages`, on the stage's device."""
    donor = context.blueprint.method.style_from
    if donor:
        record = Run(donor).record
        seen = [*record["domains"], *["its target"] * (record["setting"] != "source-only")]
        context.notes.append(f"The style model is that of {donor}, and saw {', '.join(seen)}.")
    try:
        module = context.restore(STAGE, StyleModule, run=donor)
    except RuntimeError as error:
        raise InputError(f"The style model of {donor} needs that run's --backbone.") from error
    return module.stylizer.requires_grad_(False).eval()


def show_examples(context: StageContext, stylizer: Stylizer, styles: ImageSet) -> None:
    """Put a few source images into the report, each in the style of one of `styles`."""
    count = min(_SHOWN, len(context.source), len(styles))
    content = context.source.load(range(count)).images.to(context.world.device)
    style = styles.load(range(len(styles) - count, len(styles))).images.to(content.device)
    rows = [content, style, stylizer(content, stylizer.encoder(style))]
    context.pictures["Stylization: content, style and result"] = rows
