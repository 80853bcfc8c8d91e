"""The options that a stylizing plugin inherits."""

from typing import Any

from pydantic import Field

from shiftbench import MethodConfig
from shiftbench.recipes import AbsolutePath

OWN_BACKBONE = "backbone"


class StyleConfig(MethodConfig):
    """The style model, and how its decoder is trained."""

    style_from: AbsolutePath | None = Field(
        None, description="Reuse this run's style model instead of training one."
    )
    style_encoder: str = Field(
        "vgg16.tv_in1k", description="A timm VGG or ResNet, its folder, or 'backbone'."
    )
    style_depth: int = Field(4, ge=2, le=4, description="The encoder ends at this block: relu4_1.")
    style_width: int = Field(16, ge=4, description="Channels of the decoder's last layers.")
    style_skips: bool = Field(
        True, description="Restyle and decode the pixels and earlier maps too."
    )
    style_size: int = Field(128, ge=16, description="Larger images are stylized at this side.")
    style_crop: int = Field(64, ge=16, description="Side of the crops that train the decoder.")
    style_length: float = Field(1, gt=0, description="The decoder's steps, as a share of --steps.")
    style_batch: int = Field(8, ge=1, description="Images in a step of the decoder.")
    style_lr: float = Field(1e-3, gt=0, description="The decoder's learning rate.")
    style_weight: float = Field(10, ge=0, description="Weight of the style loss.")


PAPER_STYLE: dict[str, Any] = {
    "style_encoder": "vgg19.tv_in1k",
    "style_depth": 4,
    "style_width": 64,
    "style_skips": False,
    "style_size": 224,
    "style_crop": 224,
    "style_lr": 5e-5,
}

DEMO_STYLE: dict[str, Any] = {"style_encoder": OWN_BACKBONE, "style_width": 8, "style_crop": 48}
