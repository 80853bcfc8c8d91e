"""The detector's one stage."""

from shiftbench.blueprint import Blueprint
from shiftbench.stages import Fit, Stage
from shiftbench.tasks import DetectionDataModule, RCNNModule


def build(blueprint: Blueprint) -> list[Stage]:
    """Train on the pooled sources."""
    return [Fit(name="detector", module=lambda c: c.create(RCNNModule), data=DetectionDataModule)]
