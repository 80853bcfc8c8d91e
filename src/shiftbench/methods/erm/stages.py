"""ERM's one stage."""

from shiftbench.adaptation import classifier_stage
from shiftbench.blueprint import Blueprint
from shiftbench.stages import Stage


def build(blueprint: Blueprint) -> list[Stage]:
    """The stage that also gives the adapting methods their source model."""
    return [classifier_stage(blueprint)]
