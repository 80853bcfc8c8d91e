"""The shift tasks: for each, an abstract module, a DataModule, and how it is read and scored."""

from shiftbench.tasks.base import DemoData, Scores, Task
from shiftbench.tasks.classification import (
    ClassificationDataModule,
    ClassificationModule,
    ClassifierModule,
)
from shiftbench.tasks.detection import DetectionDataModule, DetectionModule, RCNNModule
from shiftbench.tasks.module import MAIN, SOURCE_ONLY, Prediction, ShiftModule, Views, load_weights
from shiftbench.tasks.open_set import OODModule, OpenSetModule, threshold_accepting
from shiftbench.tasks.open_world import EpisodeDataModule, EpisodeImages, Memory, OpenWorldModule

__all__ = [
    "MAIN",
    "SOURCE_ONLY",
    "ClassificationDataModule",
    "ClassificationModule",
    "ClassifierModule",
    "DemoData",
    "DetectionDataModule",
    "DetectionModule",
    "EpisodeDataModule",
    "EpisodeImages",
    "Memory",
    "OODModule",
    "OpenSetModule",
    "OpenWorldModule",
    "Prediction",
    "RCNNModule",
    "Scores",
    "ShiftModule",
    "Task",
    "Views",
    "load_weights",
    "threshold_accepting",
]
