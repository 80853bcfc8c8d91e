"""AdaGraph: predictive and continuous adaptation through graphs (Mancini et al., 2019)."""

from shiftbench import Plugin
from shiftbench.recipes import adapt_presets
from shiftbench_adagraph.config import AdaGraphConfig

plugin = Plugin(
    api_version=1,
    summary="Predicts a model for an unseen domain from its metadata, or from one image",
    task="classification",
    setting="metadata",
    config=AdaGraphConfig,
    model="shiftbench_adagraph.module:AdaGraph",
    stages="shiftbench_adagraph.stages:build",
    demo="shiftbench_adagraph.demo:lit_digits",
    presets=adapt_presets(
        {
            "batch_size": 16,
            "steps": 1500,
            "select": "last",
            "method": {
                "source_length": 0.2,
                "optimizer": "adam",
                "lr": 1e-4,
                "head_lr_factor": 10,
                "weight_decay": 1e-6,
                "schedule": "step",
                "drop_at": 2 / 3,
                "min_area": 1,
                "flip": False,
                "adapt_optimizer": "adam",
                "adapt_lr": 1e-5,
                "adapt_weight_decay": 1e-6,
                "adapt_schedule": "constant",
                "refine_lr": 1e-5,
                "settle": False,
            },
        },
        batch_size=16,
        steps=100,
        select="last",
        val_checks=1,
    ),
)
