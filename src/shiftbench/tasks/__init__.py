"""The shift tasks: for each, an abstract module, a DataModule, and how it is read and scored."""

from shiftbench.tasks.base import DemoData, Scores, Task
from shiftbench.tasks.classification import (
    ClassificationDataModule,
    ClassificationModule,
    ClassifierModule,
    ProbeModule,
)
from shiftbench.tasks.detection import DetectionDataModule, DetectionModule, RCNNModule
from shiftbench.tasks.module import (
    MAIN,
    SOURCE_ONLY,
    Prediction,
    ShiftModule,
    TrainingModule,
    Views,
    load_weights,
)
from shiftbench.tasks.open_set import (
    FEWEST_FOR_A_THRESHOLD,
    OODModule,
    OpenSetModule,
    threshold_accepting,
)
from shiftbench.tasks.open_world import EpisodeDataModule, EpisodeImages, Memory, OpenWorldModule

__all__ = [
    "FEWEST_FOR_A_THRESHOLD",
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
    "ProbeModule",
    "RCNNModule",
    "Scores",
    "ShiftModule",
    "Task",
    "TrainingModule",
    "Views",
    "load_weights",
    "threshold_accepting",
]
