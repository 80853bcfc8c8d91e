"""ERM's one stage."""

from shiftbench.blueprint import Blueprint
from shiftbench.stages import Fit, Stage
from shiftbench.tasks import ClassificationDataModule, ClassifierModule


def build(blueprint: Blueprint) -> list[Stage]:
    """Train on batches that draw equally from every source domain."""
    return [
        Fit(name="erm", module=lambda c: c.create(ClassifierModule), data=ClassificationDataModule)
    ]
