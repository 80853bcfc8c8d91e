"""OSHOT: one-shot unsupervised cross-domain detection (D'Innocente et al., 2020)."""

from shiftbench import Plugin
from shiftbench.recipes import DETECTOR_PRESETS
from shiftbench_oshot.config import OSHOTConfig

plugin = Plugin(
    api_version=1,
    summary="A detector that adapts to each single test image by predicting box rotations",
    task="detection",
    setting="one-image",
    config=OSHOTConfig,
    model="shiftbench_oshot.module:OSHOTModule",
    stages="shiftbench_oshot.stages:build",
    baseline="faster-rcnn",
    presets=DETECTOR_PRESETS,
    in_demo=True,
)
