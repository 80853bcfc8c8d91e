"""AdaGraph's options."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat

from shiftbench.recipes import AdaptConfig


class AdaGraphConfig(AdaptConfig):
    """The graph, and how a target's parameters are predicted and refined."""

    variant: Literal["metadata", "image"] = Field(
        "metadata", description="What places a target in the graph; without metadata, its image."
    )
    refine: bool = Field(False, description="Go on adapting to the target as it arrives.")
    refine_lr: float = Field(1e-4, ge=0, description="Adam's rate then; 0 adapts statistics only.")
    scales: tuple[PositiveFloat, ...] = Field(
        (), description="Divide each --metadata column by this (default: from the nodes' spacing)."
    )
    periods: tuple[NonNegativeFloat, ...] = Field(
        (), description="For each --metadata column: 360 for an angle that wraps, else 0."
    )
    sigma: float = Field(0.1, gt=0, description="Edges weigh exp(-distance^2 / (2 sigma)).")
    entropy_weight: float = Field(1, ge=0, description="Of the unlabelled domains' loss (lambda).")
    settle: bool = Field(
        True, description="Measure each node's statistics in a pass, not as a running average."
    )
    source_length: float = Field(
        1, gt=0, description="The source model's steps, as a multiple of --steps."
    )
    adapt_lr: float = Field(1e-4, gt=0, description="The rate of the nodes' scales and shifts.")
