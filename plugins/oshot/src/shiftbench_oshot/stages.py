"""OSHOT's one training stage. Adaptation happens as each image is predicted."""

from shiftbench.blueprint import Blueprint
from shiftbench.stages import Fit, Stage
from shiftbench.tasks import DetectionDataModule
from shiftbench_oshot.training import OSHOTLearner

_ONLY_ADAPTING = {
    *("adapt_steps", "adapt_weight", "adapt_lr", "adapt_dropout"),
    *("adapt_reuse", "adapt_clip", "curve", "carry_momentum"),
}


def build(blueprint: Blueprint) -> list[Stage]:
    """Train detection and rotation together."""
    return [
        Fit(
            name="multi-task",
            module=lambda context: context.create(OSHOTLearner),
            data=DetectionDataModule,
            decided_by=blueprint.method.model_dump(mode="json", exclude=_ONLY_ADAPTING),
        )
    ]
