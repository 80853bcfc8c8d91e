"""Out-of-distribution detection: many scorers from one embedding pass (Lu et al., 2024)."""

from shiftbench import Plugin
from shiftbench_ood.config import OODConfig

plugin = Plugin(
    api_version=1,
    summary="Rejects unknown classes with KNN, Mahalanobis and other scorers on one embedding",
    task="open-set",
    setting="source-only",
    config=OODConfig,
    model="shiftbench_ood.module:OODDetector",
    stages="shiftbench_ood.stages:build",
    presets={
        "fast": {"backbone": "vit_small_patch14_dinov2.lvd142m", "steps": 150},
        "paper": {
            "backbone": "vit_large_patch14_dinov2.lvd142m",
            "batch_size": 64,
            "select": "last",
            "method": {
                "epochs": 25,
                "lr": 1e-4,
                "head_lr_factor": 1,
                "warmup": 0.2,
                "flow_blocks": 8,
                "flow_width": 2048,
            },
        },
        "demo": {"image_size": 48, "method": {"lr": 1e-3, "head_lr_factor": 3, "flip": False}},
    },
    in_demo=True,
)
