"""OSHOT's options."""

from pydantic import Field

from shiftbench.recipes import DetectorConfig


class OSHOTConfig(DetectorConfig):
    """The detector's options, and those of the rotation task."""

    rotation_weight: float = Field(
        0.05, gt=0, description="Weight of the rotation loss in training."
    )
    adapt_steps: int = Field(5, ge=0, description="Steps on each test image (gamma).")
    adapt_weight: float = Field(0.2, gt=0, description="Weight of the rotation loss when adapting.")
    adapt_threshold: float = Field(0.05, ge=0, lt=1, description="Least score of a pseudo-label.")
    adapt_lr: float = Field(1e-3, gt=0, description="SGD rate when adapting.")
    adapt_dropout: float = Field(
        0.5, ge=0, lt=1, description="Rotation-head dropout when adapting."
    )
