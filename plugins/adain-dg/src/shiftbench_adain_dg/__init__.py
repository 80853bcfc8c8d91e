"""Stylized domain generalization (Cappio Borlino et al., 2020)."""

from shiftbench import Plugin
from shiftbench.recipes import CLASSIFIER_PRESETS
from shiftbench_adain_dg.config import AdaINDGConfig
from shiftbench_style.config import DEMO_STYLE, PAPER_STYLE

_PAPER, _DEMO = CLASSIFIER_PRESETS["paper"], CLASSIFIER_PRESETS["demo"]
_SHALLOW_STYLE = {"style_depth": 3, "style_width": 32, "style_skips": False, "style_size": 224}
_PAPER_STYLIZING = {"style_length": 2 / 3, "p": 0.9, "settle": False}
_DROPPING = {"schedule": "step", "drop_at": 0.8, "weight_decay": 5e-4}

plugin = Plugin(
    api_version=1,
    summary="Generalises to unseen domains by restyling source images as one another",
    task="classification",
    setting="source-only",
    config=AdaINDGConfig,
    model="shiftbench.tasks:ClassifierModule",
    stages="shiftbench_adain_dg.stages:build",
    baseline="erm",
    presets={
        "fast": {**CLASSIFIER_PRESETS["fast"], "image_size": 112, "method": _SHALLOW_STYLE},
        "paper": {**_PAPER, "method": _PAPER["method"] | PAPER_STYLE | _PAPER_STYLIZING},
        **{
            f"{preset}:{variant}": {"method": {"p": 0}}
            for preset in ("fast", "paper")
            for variant in ("mixup", "feature-mixup")
        },
        "paper:dg-mmld": {
            "batch_size": 128,
            "method": {
                **_DROPPING,
                "epochs": 30,
                "clusterings": 30,
                "head_lr_factor": 10,
                "jitter": 0.4,
                "hue": 0.4,
            },
        },
        "paper:epi-fcr": {"steps": 3001, "method": {"freeze_bn": True, "style_length": 20 / 3}},
        "paper:ddaig": {
            "batch_size": 16,
            "method": {**_DROPPING, "epochs": 25, "lr": 5e-4, "perturber_width": 64},
        },
        "demo": {**_DEMO, "method": {**_DEMO["method"], **DEMO_STYLE}},
    },
)
