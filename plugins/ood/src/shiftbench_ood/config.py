"""The scorers' options."""

from typing import Literal, Self

from pydantic import Field, model_validator

from shiftbench.recipes import OptimizerConfig

FEATURE_SCORERS = ("knn_norm", "knn", "prototypes", "mahalanobis")
TUNED_SCORERS = ("msp", "max_logit", "energy", "odin", "gradnorm", "react", "ash", "flow")
_EXTRA_SCORERS = {"tuned": TUNED_SCORERS, "clip": ("mcm",)}


class OODConfig(OptimizerConfig):
    """The optimiser's options apply to the variants that fine-tune."""

    variant: Literal["frozen", "tuned", "wise-ft", "clip"] = Field(
        "frozen", description="The backbone as it is, fine-tuned, their average, or a CLIP model."
    )
    scorers: tuple[str, ...] = Field(
        (), description="The first gives the predictions (default: knn_norm, then all that apply)."
    )
    accept: float = Field(
        0.95, gt=0, le=1, description="Share of held-out source images that a threshold accepts."
    )
    k: int = Field(1, ge=1, description="KNN scores the distance to the k-th neighbour.")
    clip: str = Field(
        "ViT-B-32-quickgelu/openai", description="An open_clip MODEL/WEIGHTS name, or a folder."
    )
    prompt: str = Field("a photo of a {}.", pattern=r"\{\}", description="MCM's text for a class.")
    lr: float = Field(2e-5, gt=0, description="Peak learning rate of the pretrained layers.")
    head_lr_factor: float = Field(50, gt=0, description="Multiplies the rate of new layers.")
    weight_decay: float = Field(1e-5, ge=0, description="Applies to weight matrices only.")
    epochs: int | None = Field(None, ge=1, description="Fine-tune this long, in place of --steps.")
    flip: bool = Field(True, description="Mirror images at random; turn off for text and digits.")
    tuned_share: float = Field(0.5, ge=0, le=1, description="WiSE-FT's weight on the tuned model.")
    odin_temperature: float = Field(1000, gt=0, description="Divides ODIN's logits.")
    odin_step: float = Field(0, ge=0, description="ODIN's input step, in normalised pixels.")
    mahalanobis_step: float = Field(0, ge=0, description="The same step for Mahalanobis.")
    react_quantile: float = Field(0.9, gt=0, le=1, description="Where ReAct caps activations.")
    ash_pruned: float = Field(0.65, ge=0, lt=1, description="Share of activations that ASH zeroes.")
    flow_blocks: int = Field(4, ge=1, description="Coupling blocks in the flow.")
    flow_width: int = Field(256, ge=1, description="Hidden width of the flow's MLPs.")

    @property
    def available(self) -> tuple[str, ...]:
        """The scorers that the variant supports."""
        return (*FEATURE_SCORERS, *_EXTRA_SCORERS.get(self.variant, ()))

    @property
    def chosen(self) -> tuple[str, ...]:
        """The scorers to run, the headline first."""
        return tuple(dict.fromkeys(self.scorers or self.available))

    @model_validator(mode="after")
    def _scorers_suit_the_variant(self) -> Self:
        for name in set(self.scorers) - set(self.available):
            needs = [variant for variant, names in _EXTRA_SCORERS.items() if name in names]
            remedy = f"needs --method.variant {needs[0]}" if needs else "does not exist"
            raise ValueError(f"The scorer '{name}' {remedy}. Here: {', '.join(self.available)}.")
        return self
