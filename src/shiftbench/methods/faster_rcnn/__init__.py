"""Faster R-CNN (Ren et al., 2015), trained on the sources alone."""

from shiftbench import Plugin
from shiftbench.recipes import DETECTOR_PRESETS, DetectorConfig

plugin = Plugin(
    api_version=1,
    summary="Source-only Faster R-CNN detector",
    task="detection",
    setting="source-only",
    config=DetectorConfig,
    model="shiftbench.tasks:RCNNModule",
    stages="shiftbench.methods.faster_rcnn.stages:build",
    presets=DETECTOR_PRESETS,
    in_demo=True,
)
