"""A linear probe: logistic regression on a frozen backbone's features."""

from pydantic import Field, PositiveFloat

from shiftbench import MethodConfig, Plugin
from shiftbench.recipes import FROZEN_BACKBONE


class ProbeConfig(MethodConfig):
    """The penalty is chosen on source validation."""

    penalties: tuple[PositiveFloat, ...] = Field(
        (1e-2, 1e-3, 1e-4), min_length=1, description="L2 penalties to choose among."
    )
    iterations: int = Field(100, ge=1, description="Most L-BFGS iterations for each penalty.")


_DINOV2 = {"backbone": FROZEN_BACKBONE}

plugin = Plugin(
    api_version=1,
    summary="Logistic regression on frozen features",
    task="classification",
    setting="source-only",
    config=ProbeConfig,
    model="shiftbench.tasks:ProbeModule",
    stages="shiftbench.methods.probe.stages:build",
    presets={"fast": _DINOV2, "paper": _DINOV2, "demo": {"image_size": 48}},
    in_demo=True,
)
