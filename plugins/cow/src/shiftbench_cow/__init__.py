"""COW: contrastive cross-domain open-world recognition (Cappio Borlino et al., 2022)."""

from shiftbench import Plugin
from shiftbench_cow.config import COWConfig

plugin = Plugin(
    api_version=1,
    summary="Learns classes in episodes, with a bounded memory, and rejects the rest",
    task="open-world",
    setting="source-only",
    config=COWConfig,
    model="shiftbench_cow.module:COWModule",
    stages="shiftbench_cow.stages:build",
    presets={
        "fast": {"image_size": 112, "steps": 40, "select": "last", "val_fraction": 0},
        "paper": {
            "image_size": 64,
            "steps": 15_000,
            "select": "last",
            "val_fraction": 0,
            "method": {
                "pretrained": False,
                "optimizer": "lars",
                "lr": 0.05,
                "head_lr_factor": 1,
                "warmup_steps": 2500,
                "check_every": 2500,
                "min_area": 0.08,
            },
        },
        "demo": {"image_size": 48, "method": {"lr": 1e-3, "flip": False, "min_area": 0.7}},
    },
)
