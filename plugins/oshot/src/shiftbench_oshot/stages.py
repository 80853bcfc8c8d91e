"""OSHOT's one training stage. Adaptation happens as each image is predicted."""

from shiftbench.blueprint import Blueprint
from shiftbench.stages import Fit, Stage
from shiftbench.tasks import DetectionDataModule
from shiftbench_oshot.training import OSHOTLearner


def build(blueprint: Blueprint) -> list[Stage]:
    """Train detection and rotation together."""
    return [
        Fit(name="multi-task", module=lambda c: c.create(OSHOTLearner), data=DetectionDataModule)
    ]
