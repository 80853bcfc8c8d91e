"""ReSeND: novelty detection by relational reasoning (Cappio Borlino et al., 2022)."""

from shiftbench import Plugin
from shiftbench_resend.config import ReSeNDConfig

plugin = Plugin(
    api_version=1,
    summary="Learns whether two images share a class, then rejects unknowns among new classes",
    task="open-set",
    setting="source-only",
    config=ReSeNDConfig,
    model="shiftbench_resend.module:ReSeNDModule",
    stages="shiftbench_resend.stages:build",
    auxiliary="pretrain_data",
    presets={
        "fast": {"batch_size": 128, "steps": 2000, "select": "last"},
        "paper": {
            "batch_size": 4096,
            "steps": 33_000,
            "select": "last",
            "method": {
                "frozen": False,
                "few_classes": False,
                "width": 768,
                "depth": 4,
                "heads": 12,
                "negatives": 20,
                "optimizer": "lars",
                "lr": 0.008,
                "weight_decay": 5e-4,
                "schedule": "constant",
                "warmup": 500 / 33_000,
            },
        },
        "demo": {
            "image_size": 48,
            "steps": 1000,
            "method": {"width": 64, "heads": 4, "lr": 5e-4, "flip": False},
        },
    },
)
