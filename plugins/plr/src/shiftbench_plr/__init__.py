"""Source-free adaptation: AdaPLR (Ahmed et al., 2022, 2023) and SHOT (Liang et al., 2020)."""

from shiftbench import Plugin
from shiftbench.recipes import SHORT_ADAPTATION, adapt_presets
from shiftbench_plr.config import PLRConfig, SHOTConfig

_FAST = {**SHORT_ADAPTATION, "method": SHORT_ADAPTATION["method"] | {"adapt_stem": False}}

plr = Plugin(
    api_version=1,
    summary="Cleans a model's own target labels by negative ensemble learning; needs no source",
    task="classification",
    setting="source-free",
    config=PLRConfig,
    model="shiftbench.tasks:ClassifierModule",
    stages="shiftbench_plr.stages:build",
    minutes=8,
    presets=adapt_presets(
        {
            "steps": 10_000,
            "method": {
                "source_length": 3,
                "adapt_optimizer": "adam",
                "adapt_lr": 1e-5,
                "adapt_weight_decay": 5e-4,
                "adapt_schedule": "constant",
                "neighbours": 0,
                "information_weight": 0,
                "epochs": 200,
                "remembered": 10,
                "member_min_area": 0.08,
                "distort": True,
                "least_share": 0,
                "source_share": 0,
                "synthetic_images": 32,
                "synthesis_length": 7,
            },
        },
        **_FAST,
    ),
)

shot = Plugin(
    api_version=1,
    summary="Makes a model's target predictions confident and varied; needs no source",
    task="classification",
    setting="source-free",
    config=SHOTConfig,
    model="shiftbench.tasks:ClassifierModule",
    stages="shiftbench_plr.hypothesis_transfer:build",
    minutes=5,
    presets=adapt_presets(
        {
            "batch_size": 64,
            "steps": 12_000,
            "method": {
                "smoothing": 0.1,
                "adapt_optimizer": "nesterov",
                "adapt_lr": 1e-3,
                "adapt_weight_decay": 1e-3,
                "adapt_schedule": "inverse",
                "epochs": 15,
            },
        },
        **_FAST,
    ),
)
