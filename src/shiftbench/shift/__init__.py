"""Measuring a shift on frozen features, without target labels."""

from shiftbench.shift.graph import NeighbourGraph
from shiftbench.shift.survey import Survey

__all__ = ["NeighbourGraph", "Survey"]
