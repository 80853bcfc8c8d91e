"""The stylized baseline, and the variants that only change its loss."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shiftbench.adaptation import SettlingClassifier
from shiftbench.blueprint import Blueprint
from shiftbench.data import BalancedSampler, Batch
from shiftbench.nn import beside
from shiftbench.stages import StageContext
from shiftbench_adain_dg.config import AdaINDGConfig
from shiftbench_adain_dg.functional import mixed_cross_entropy, restyle
from shiftbench_style.stage import show_examples, trained_stylizer

_TURNS = 4
_IMAGES_TO_SETTLE_ON = 512


class Baseline(SettlingClassifier):
    """Cross-entropy on the pooled sources, with images restyled as others of their batch.

    Attributes:
        stylize: Restyles a batch. It is no submodule, so checkpoints leave the style model out.
    """

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.method: AdaINDGConfig = blueprint.method
        self.stylize: Callable[[Tensor], Tensor] = lambda images: images

    def prepare(self, context: StageContext) -> None:
        """Add what only training needs, once the weights of any `--init` run are in place."""
        if p := self.method.p:
            stylizer = trained_stylizer(context)
            self.stylize = lambda images: restyle(stylizer, images, p, self.method.alpha)
            show_examples(context, stylizer, context.source)
            if self.method.settle and not self.method.freeze_bn:
                sampler = BalancedSampler(
                    context.source.domains, _IMAGES_TO_SETTLE_ON, context.seed
                )
                self.settle_on = context.source.subset(sampler(0))

    def view(self, images: Tensor) -> Tensor:
        return self.stylize(self.augment(images))


class Rotation(Baseline):
    """Also tells how a copy of each image was turned (Xu et al., 2019)."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.rotation_head = nn.Linear(self.encoder.width, _TURNS)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        upright, turns = self.view(batch.images), torch.randint(_TURNS, (len(batch.labels),))
        pairs = zip(upright, turns.tolist(), strict=True)
        turned = torch.stack([image.rot90(count, (1, 2)) for image, count in pairs])
        plain, rotated = self.encoder(torch.cat([upright, turned])).chunk(2)
        rotation = F.cross_entropy(self.rotation_head(rotated), beside(turns, rotated))
        return {
            "class": self.class_loss(self.head(plain), batch.labels),
            "rotation": self.method.rotation_weight * rotation,
        }


class Mixup(Baseline):
    """Trains on blends of two images, or of their features (Zhang et al., 2018)."""

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        strength = self.method.mixup
        partners = beside(torch.randperm(len(batch.labels)), batch.labels)
        share = float(np.random.beta(strength, strength)) if strength else 1.0

        def mix(values: Tensor) -> Tensor:
            return values[partners].lerp(values, share)

        images = self.augment(batch.images)
        in_pixels = self.method.variant == "mixup"
        logits = self(mix(images)) if in_pixels else self.head(mix(self.encoder(images)))
        labels = batch.labels, batch.labels[partners]
        return {"class": mixed_cross_entropy(logits, *labels, share, self.method.smoothing)}
