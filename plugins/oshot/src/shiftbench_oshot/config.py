"""OSHOT's options."""

from typing import Literal

from pydantic import Field, NonNegativeInt

from shiftbench.recipes import DetectorConfig


class OSHOTConfig(DetectorConfig):
    """The detector's options, and those of the rotation task."""

    variant: Literal["oshot", "tran-oshot", "meta-oshot", "full-oshot", "tran-baseline"] = Field(
        "full-oshot", description="What training has of views and meta steps; see the README."
    )
    views_part: float = Field(1, ge=0, le=1, description="Last share of --steps that has views.")
    meta_part: float = Field(1 / 3, ge=0, le=1, description="Last share that has meta steps.")
    both_views: bool = Field(False, description="Train on both views each step, not by turns.")
    meta_steps: int = Field(1, ge=0, description="Inner steps of a meta step (eta).")
    meta_lr: float = Field(4e-2, gt=0, description="Their SGD rate.")
    rotate: Literal["boxes", "image"] = Field("boxes", description="What the rotation head sees.")
    rotation_weight: float = Field(
        0.05, gt=0, description="Weight of the rotation loss in training."
    )
    adapt_steps: int = Field(5, ge=0, description="Steps on each test image (gamma).")
    adapt_reuse: int = Field(
        5, ge=1, description="Steps that one gradient serves. Above 1, it averages all four turns."
    )
    adapt_clip: float | None = Field(2.5, gt=0, description="The largest norm of that gradient.")
    adapt_weight: float = Field(0.2, gt=0, description="Weight of the rotation loss when adapting.")
    adapt_threshold: float = Field(0.05, ge=0, lt=1, description="Least score of a pseudo-label.")
    adapt_lr: float = Field(1e-3, gt=0, description="SGD rate when adapting.")
    adapt_dropout: float = Field(
        0.5, ge=0, lt=1, description="Rotation-head dropout when adapting."
    )
    curve: tuple[NonNegativeInt, ...] = Field(
        (), description="Also score after these numbers of steps, in the same pass."
    )
    carry_momentum: bool = Field(
        False, description="As the authors' code does: predictions then depend on earlier images."
    )
