"""HyMOS: hyperspherical multi-source open-set domain adaptation (Bucci et al., 2022)."""

from shiftbench import Plugin
from shiftbench_hymos.config import HyMOSConfig
from shiftbench_style.config import DEMO_STYLE, PAPER_STYLE

_LAST = {"select": "last", "val_fraction": 0}

plugin = Plugin(
    api_version=1,
    summary="Adapts to a target with unknown classes, by contrastive learning and self-training",
    task="open-set",
    setting="unlabelled-target",
    config=HyMOSConfig,
    model="shiftbench_hymos.module:HyMOSModule",
    stages="shiftbench_hymos.stages:build",
    minutes=6,
    presets={
        "fast": {**_LAST, "backbone": "vit_small_patch14_dinov2.lvd142m", "steps": 200},
        "paper": {
            **_LAST,
            "backbone": "resnet50.tv_in1k",
            "steps": 40_000,
            "method": {
                **PAPER_STYLE,
                "style_length": 0.25,
                "styles": 1_000_000,
                "frozen": False,
                "min_area": 0.08,
                "caution": 0.5,
                "temperature": 0.07,
                "optimizer": "lars",
                "lr": 0.05,
                "head_lr_factor": 1,
                "warmup": 2500 / 40_000,
            },
        },
        "demo": {"image_size": 48, "method": {**DEMO_STYLE, "flip": False, "min_area": 0.7}},
    },
)
