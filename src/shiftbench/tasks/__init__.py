"""The shift tasks: for each, an abstract module, a DataModule, and how it is read and scored."""

from shiftbench.tasks.base import DemoData, Scores, Task
from shiftbench.tasks.classification import ClassificationDataModule, ClassificationModule
from shiftbench.tasks.detection import DetectionDataModule, DetectionModule, RCNNModule
from shiftbench.tasks.module import MAIN, Prediction, ShiftModule, Views
from shiftbench.tasks.open_set import OODModule, OpenSetModule
from shiftbench.tasks.open_world import EpisodeDataModule, OpenWorldModule

__all__ = [
    "MAIN",
    "ClassificationDataModule",
    "ClassificationModule",
    "DemoData",
    "DetectionDataModule",
    "DetectionModule",
    "EpisodeDataModule",
    "OODModule",
    "OpenSetModule",
    "OpenWorldModule",
    "Prediction",
    "RCNNModule",
    "Scores",
    "ShiftModule",
    "Task",
    "Views",
]
