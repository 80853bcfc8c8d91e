"""The shift tasks: for each, an abstract module, a DataModule, and how it is read and scored."""

from shiftbench.nn.detector import Detector, Encoded, flip_boxes
from shiftbench.tasks.base import DemoData, Scores, Task
from shiftbench.tasks.classification import (
    ClassificationDataModule,
    ClassificationModule,
    ClassificationTask,
    ClassifierModule,
    ProbeModule,
)
from shiftbench.tasks.detection import (
    DetectionDataModule,
    DetectionModule,
    DetectionTask,
    RCNNModule,
)
from shiftbench.tasks.module import (
    MAIN,
    SOURCE_ONLY,
    Prediction,
    ShiftModule,
    TrainingModule,
    Views,
    load_weights,
    require_finite,
)
from shiftbench.tasks.open_set import (
    FEWEST_FOR_A_THRESHOLD,
    OODModule,
    OpenSetModule,
    OpenSetTask,
    threshold_accepting,
)
from shiftbench.tasks.open_world import (
    EpisodeDataModule,
    EpisodeImages,
    Memory,
    OpenWorldModule,
    OpenWorldTask,
)

__all__ = [
    "FEWEST_FOR_A_THRESHOLD",
    "MAIN",
    "SOURCE_ONLY",
    "ClassificationDataModule",
    "ClassificationModule",
    "ClassificationTask",
    "ClassifierModule",
    "DemoData",
    "DetectionDataModule",
    "DetectionModule",
    "DetectionTask",
    "Detector",
    "Encoded",
    "EpisodeDataModule",
    "EpisodeImages",
    "Memory",
    "OODModule",
    "OpenSetModule",
    "OpenSetTask",
    "OpenWorldModule",
    "OpenWorldTask",
    "Prediction",
    "ProbeModule",
    "RCNNModule",
    "Scores",
    "ShiftModule",
    "Task",
    "TrainingModule",
    "Views",
    "flip_boxes",
    "load_weights",
    "require_finite",
    "threshold_accepting",
]
