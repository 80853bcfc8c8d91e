"""Final metrics, in float64, over gathered per-image records."""

from shiftbench.metrics.recognition import (
    auroc,
    class_accuracies,
    fpr95,
    fpr95_unknown_positive,
    harmonic_mean,
    open_set_metrics,
)
from shiftbench.metrics.tide import tide
from shiftbench.metrics.voc import ClassAP, Detections, Objects, box_iou, voc_ap

__all__ = [
    "ClassAP",
    "Detections",
    "Objects",
    "auroc",
    "box_iou",
    "class_accuracies",
    "fpr95",
    "fpr95_unknown_positive",
    "harmonic_mean",
    "open_set_metrics",
    "tide",
    "voc_ap",
]
