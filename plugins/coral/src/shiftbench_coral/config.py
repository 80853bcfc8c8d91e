"""The options of the three methods."""

from typing import ClassVar, Literal

from pydantic import Field, NonNegativeFloat

from shiftbench import MethodConfig
from shiftbench.recipes import AdaptConfig


class CORALConfig(MethodConfig):
    """The alignment, and the logistic regression that follows it."""

    ridge: float = Field(1, gt=0, description="Added to both covariances' diagonals (r).")
    penalty: float = Field(1e-2, gt=0, description="The classifier's L2 penalty.")
    iterations: int = Field(100, ge=1, description="Its most L-BFGS iterations.")


class AlignmentConfig(AdaptConfig):
    """Where a network's covariances are compared."""

    logarithmic: ClassVar[bool] = False

    layer: Literal["logits", "features"] = Field("logits", description="What is aligned.")
    width: int = Field(16, ge=1, description="For features: their leading principal components.")
    target_statistics: bool = Field(
        True, description="Batch norm treats the domains apart, and keeps the target's statistics."
    )


class DeepCORALConfig(AlignmentConfig):
    """One weight."""

    weight: float = Field(10, ge=0, description="Weight of the penalty (lambda).")

    @property
    def weights(self) -> tuple[float, ...]:
        """The weights to train with."""
        return (self.weight,)


class MECAConfig(AlignmentConfig):
    """Several weights, among which target entropy chooses."""

    logarithmic: ClassVar[bool] = True

    weights: tuple[NonNegativeFloat, ...] = Field(
        (2, 8, 28), min_length=1, description="Weights of the penalty to try (lambda)."
    )
