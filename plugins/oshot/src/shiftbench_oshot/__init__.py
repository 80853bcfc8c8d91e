"""OSHOT: one-shot unsupervised cross-domain detection (D'Innocente et al., 2020)."""

from shiftbench import Plugin
from shiftbench.recipes import DETECTOR_PRESETS
from shiftbench_oshot.config import OSHOTConfig

_PAPER = DETECTOR_PRESETS["paper"]
_PAPER_STEPS = {
    "views_part": 1 / 7,
    "meta_part": 1 / 7,
    "both_views": True,
    "meta_steps": 5,
    "meta_lr": 1e-4,
    "adapt_reuse": 1,
    "adapt_clip": None,
}

plugin = Plugin(
    api_version=1,
    summary="A detector that adapts to each single test image by predicting box rotations",
    task="detection",
    setting="one-image",
    config=OSHOTConfig,
    model="shiftbench_oshot.module:OSHOTModule",
    stages="shiftbench_oshot.stages:build",
    baseline="faster-rcnn",
    presets=DETECTOR_PRESETS | {"paper": _PAPER | {"method": _PAPER["method"] | _PAPER_STEPS}},
    in_demo=True,
)
