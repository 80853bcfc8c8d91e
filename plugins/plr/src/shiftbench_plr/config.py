"""The options of AdaPLR and SHOT."""

from typing import Literal

from pydantic import Field

from shiftbench.recipes import AdaptConfig


class PLRConfig(AdaptConfig):
    """Label refinement, the final model, and the continual variant's synthesis."""

    variant: Literal["plr", "continual"] = Field(
        "plr", description="continual also synthesises images, to keep the source accuracy."
    )
    neighbours: int = Field(
        10, ge=0, description="Target images that each label is agreed with; 0 for none."
    )
    information_weight: float = Field(
        1, ge=0, description="Weight of the final model's confidence on every target image."
    )
    members: int = Field(3, ge=1, description="Networks in the ensemble (N_e).")
    residual_labels: int | None = Field(
        None, ge=1, description="Wrong labels a member gets (N_RL; default: an equal share)."
    )
    epochs: int | None = Field(None, ge=1, description="Refine this long, in place of --steps.")
    remembered: int = Field(2, ge=1, description="Epochs whose logits are averaged (N_a).")
    confidence: float = Field(0.9, gt=0, lt=1, description="A label above this is trusted (alpha).")
    least_share: float = Field(
        0.5, ge=0, le=1, description="Share of each class's labels that is trusted in any case."
    )
    member_min_area: float = Field(0.5, gt=0, le=1, description="The members' --method.min-area.")
    distort: bool = Field(False, description="Also shear, turn and blur the members' images.")
    source_share: float = Field(
        0.5, ge=0, lt=1, description="Of the source's weights, in the continual variant's model."
    )
    synthetic_images: int = Field(4, ge=1, description="Images to synthesise for each class.")
    synthesis_length: float = Field(1, gt=0, description="Its steps, as a multiple of --steps.")
    synthesis_lr: float = Field(0.1, gt=0, description="Adam's rate on the normalised pixels.")
    smoothness_weight: float = Field(1e-4, ge=0, description="Weight of the total variation.")
    statistics_weight: float = Field(1e-2, ge=0, description="Weight of the batch-norm term.")


class SHOTConfig(AdaptConfig):
    """Information maximisation, with or without pseudo-labels."""

    variant: Literal["shot", "shot-im"] = Field("shot", description="shot-im has no pseudo-labels.")
    label_weight: float = Field(0.3, ge=0, description="Weight of the pseudo-label loss (beta).")
    epochs: int | None = Field(None, ge=1, description="Adapt this long, in place of --steps.")
