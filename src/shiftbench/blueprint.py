"""What a method's model is built from, in training and when a run is opened again."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from shiftbench.config import RunConfig
from shiftbench.nn.backbone import BackboneSpec, Encoder, FeatureMaps
from shiftbench.starts import Start, open_start

__all__ = ["Blueprint"]

_DTYPES = {"32-true": torch.float32, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


@dataclass(frozen=True)
class Blueprint:
    """The facts of a run that shape its model. It holds no data.

    Attributes:
        classes: The known classes, in the order of their indices.
        domains: The source domains, in the order of their indices.
        source_size: The number of training images, for lengths given in epochs.
        precision: The resolved `--precision`.
        target_size: The number of target images to adapt to.
        pretrained: Whether backbones load their weights; false when saved ones will follow.
    """

    config: RunConfig
    classes: tuple[str, ...]
    domains: tuple[str, ...]
    source_size: int
    backbone: BackboneSpec
    precision: str
    pretrained: bool = True
    target_size: int = 0

    @property
    def method(self) -> Any:
        """The plugin's own options."""
        return self.config.method

    @property
    def dtype(self) -> torch.dtype:
        """The type to autocast heavy layers to."""
        return _DTYPES[self.precision]

    @property
    def start(self) -> Start | None:
        """The model that `--init` names."""
        return open_start(self.config.init, self.config.known) if self.config.init else None

    def steps_for(self, epochs: int | None, images: int) -> int:
        """The steps of that many passes over `images`; without `epochs`, `--steps`."""
        return epochs * math.ceil(images / self.config.batch_size) if epochs else self.config.steps

    def encoder(self) -> Encoder:
        """The backbone, giving one vector an image."""
        return Encoder(self.backbone, self.config.image_size, self.dtype, self.pretrained)

    def feature_maps(self) -> FeatureMaps:
        """The backbone, giving its maps from stride 16 down."""
        return FeatureMaps(self.backbone, self.config.image_size, self.dtype, self.pretrained)
