"""ReSeND's options. `--batch-size` counts pairs."""

from typing import Literal, Self

from pydantic import Field, model_validator

from shiftbench.recipes import AbsolutePaths, OptimizerConfig


class ReSeNDConfig(OptimizerConfig):
    """The relational network, its pairs and its loss."""

    pretrain_data: AbsolutePaths = Field(
        (), description="Labelled images to learn from (default: the classes outside --known)."
    )
    frozen: bool = Field(True, description="Keep the backbone fixed, and train on its features.")
    few_classes: bool = Field(
        True, description="Centre and scramble the frozen features, so that few classes will do."
    )
    head_lr_factor: float = Field(1, gt=0, description="Multiplies the rate of the relation.")
    loss: Literal["mse", "hinge", "bce", "softmax", "focal"] = Field(
        "mse", description="mse is ReSeND's, and hinge ReSeND-H's."
    )
    compression: float = Field(10, gt=0, description="The c of the compressed MSE.")
    margin: float = Field(0.01, gt=0, description="The hinge's delta.")
    gamma: float = Field(3, ge=0, description="The focal loss's exponent.")
    focal_on: Literal["bce", "softmax"] = Field("bce", description="The loss that focal reweights.")
    negatives: int = Field(1, ge=1, description="Negative pairs for each positive one.")
    score: Literal["softmax", "max"] = Field(
        "softmax", description="Familiarity: the best prototype's share, or its raw similarity."
    )
    accept: float = Field(
        0.95, gt=0, le=1, description="Share of held-out source images that a threshold accepts."
    )
    width: int = Field(256, ge=1, description="Size of the transformer's tokens.")
    depth: int = Field(2, ge=1, description="Transformer blocks.")
    heads: int = Field(4, ge=1, description="Attention heads; they must divide the width.")
    flip: bool = Field(True, description="Mirror images at random, unless frozen.")

    @property
    def outputs(self) -> int:
        """Two for the softmax losses, with `same` first; else one."""
        return 2 if (self.focal_on if self.loss == "focal" else self.loss) == "softmax" else 1

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        if self.width % self.heads:
            raise ValueError("--method.heads must divide --method.width.")
        if self.few_classes and not self.frozen:
            raise ValueError("--method.frozen false needs --method.few-classes false.")
        return self
