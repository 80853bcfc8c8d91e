"""The options of the stylized baseline and its variants."""

from typing import Literal, Self

from pydantic import Field, model_validator

from shiftbench.recipes import ClassifierConfig
from shiftbench_style.config import StyleConfig


class AdaINDGConfig(StyleConfig, ClassifierConfig):
    """With `p` 0, the baseline is `erm`."""

    variant: Literal[
        "baseline", "rotation", "mixup", "feature-mixup", "dg-mmld", "epi-fcr", "ddaig"
    ] = Field("baseline", description="What is added to the baseline.")
    p: float = Field(0.5, ge=0, le=1, description="Chance that an image is restyled.")
    alpha: float = Field(1, ge=0, le=1, description="Strength of the stylization.")
    settle: bool = Field(
        True, description="In the end, give batch norm the statistics of unstylized source images."
    )
    epochs: int | None = Field(None, ge=1, description="Train this long, in place of --steps.")
    rotation_weight: float = Field(0.5, ge=0, description="Weight of the rotation loss.")
    mixup: float = Field(0.4, ge=0, description="Both parameters of Mixup's Beta distribution.")
    clusters: int = Field(3, ge=2, description="DG-MMLD's latent domains.")
    clusterings: int = Field(4, ge=1, description="Times that DG-MMLD finds them.")
    perturbation: float = Field(0.3, ge=0, description="Strength of DDAIG's perturbation.")
    perturber_width: int = Field(16, ge=1, description="Channels of DDAIG's perturber.")

    @model_validator(mode="after")
    def _mixup_is_never_stylized(self) -> Self:
        if self.p and self.variant.endswith("mixup"):
            raise ValueError("Mixup takes the place of stylization. Leave --method.p out.")
        return self
