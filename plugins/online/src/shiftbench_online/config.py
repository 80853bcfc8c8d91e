"""The options of the four methods."""

from typing import Annotated, Literal

from pydantic import Field

from shiftbench.recipes import ClassifierConfig, OptimizerConfig

SOURCE_SHARE = 0.3

Share = Annotated[float, Field(ge=0, lt=1)]


class StreamConfig(ClassifierConfig):
    """The source model's recipe, and what all streams share."""

    guard: bool = Field(True, description="Roll back when predictions collapse or scatter.")
    buffer: int = Field(16, ge=2, description="Images that an update waits for (n_t).")


class ONDAConfig(StreamConfig):
    """ONDA's rate."""

    alpha: float = Field(0.1, ge=0, le=1, description="Weight of a buffer's statistics.")
    source_share: Share = Field(
        SOURCE_SHARE, description="Of the source's statistics, which stays."
    )


class TentConfig(StreamConfig):
    """Tent's optimiser."""

    adapt_lr: float = Field(1e-3, ge=0, description="Adam's rate for the scales and shifts.")
    adapt_steps: int = Field(1, ge=1, description="Steps on each batch.")
    episodic: bool = Field(False, description="Start each batch from the source model.")


class AdaBNConfig(StreamConfig):
    """Which images give the statistics."""

    variant: Literal["adabn", "exact", "stream", "norm"] = Field(
        "adabn",
        description="The whole target in one pass, or layer by layer; all so far; each batch.",
    )
    source_shares: tuple[Share, ...] = Field(
        (0, SOURCE_SHARE),
        min_length=1,
        description="Of the source's statistics to mix into the whole target's; --select chooses.",
    )


class OMLAConfig(OptimizerConfig):
    """The stereo network, its training, and its adaptation."""

    lr: float = Field(3e-3, gt=0, description="Peak learning rate on the source.")
    head_lr_factor: float = Field(1, gt=0, description="Multiplies that rate.")
    width: int = Field(16, ge=4, description="Channels of the network's first layers.")
    reach: int = Field(48, ge=4, description="The largest disparity, in pixels at --image-size.")
    rate: float = Field(1e-4, ge=0, description="Each weight's initial online rate (lambda).")
    rate_lr: float = Field(1e-5, ge=0, description="The rate of those rates (eta).")
    statistics_rate: float = Field(0.1, ge=0, le=1, description="Weight of a frame's statistics.")
    meta_length: float = Field(
        0.1, ge=0, description="Meta-training's steps, as a share of --steps; 0 for none."
    )
    meta_lr: float = Field(1e-4, gt=0, description="Its rate for the weights.")
    clips: int = Field(2, ge=1, description="Clips in a meta step (K).")
    clip_length: int = Field(3, ge=1, description="Frames that each adapts on (N).")
