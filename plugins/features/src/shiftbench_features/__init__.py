"""Adaptation on frozen features: the cheap candidates of `shiftbench auto`."""

from typing import Literal

from pydantic import Field

from shiftbench import MethodConfig, Plugin
from shiftbench.recipes import FROZEN_BACKBONE, Unknowns

Variant = Literal["centring", "alignment", "propagation", "prototypes", "clustering"]


class FeaturesConfig(MethodConfig):
    """How the target is labelled, before a linear head learns those labels."""

    variant: Variant = Field("propagation", description="What labels the target.")
    centring: float = Field(
        2 / 3, ge=0, le=1, description="Share of the gap between the domains' means to remove."
    )
    unknowns: Unknowns = Field("auto", description="Whether the target holds other classes.")


_FROZEN = {"backbone": FROZEN_BACKBONE}
# The demo's tiny network is too weak to notice the unknown digits by itself.
_DEMO = {"image_size": 48, "method": {"unknowns": "yes"}}

plugin = Plugin(
    api_version=1,
    summary="Labels the target from frozen features, finds its unknown classes, and fits a head",
    task="open-set",
    setting="unlabelled-target",
    config=FeaturesConfig,
    model="shiftbench_features.module:FeaturesModule",
    stages="shiftbench_features.module:build",
    on_features="shiftbench_features.head:candidates",
    presets={"fast": _FROZEN, "paper": _FROZEN, "demo": _DEMO},
    in_demo=True,
)
