"""Covariance alignment: CORAL and Deep CORAL (Sun et al., 2016), MECA (Morerio et al., 2018)."""

from typing import Any

from shiftbench import Plugin
from shiftbench.recipes import FROZEN_BACKBONE, adapt_presets
from shiftbench_coral.config import CORALConfig, DeepCORALConfig, MECAConfig

_FROZEN = {"backbone": FROZEN_BACKBONE, "select": "class-ami"}

coral = Plugin(
    api_version=1,
    summary="Gives frozen source features the target's covariance, in closed form",
    task="classification",
    setting="unlabelled-target",
    config=CORALConfig,
    model="shiftbench.tasks:ProbeModule",
    stages="shiftbench_coral.closed_form:build",
    presets={"fast": _FROZEN, "paper": _FROZEN, "demo": {"image_size": 48}},
)


def _deep(summary: str, config: type[DeepCORALConfig | MECAConfig], presets: Any) -> Plugin:
    return Plugin(
        api_version=1,
        summary=summary,
        task="classification",
        setting="unlabelled-target",
        config=config,
        model="shiftbench.tasks:ClassifierModule",
        stages="shiftbench_coral.deep:build",
        presets=presets,
    )


deep_coral = _deep(
    "Fine-tunes with a penalty on the gap between source and target covariances",
    DeepCORALConfig,
    adapt_presets(
        {
            "batch_size": 128,
            "steps": 2000,
            "method": {
                "source_length": 0.25,
                "adapt_optimizer": "sgd",
                "adapt_lr": 1e-3,
                "adapt_weight_decay": 5e-4,
                "adapt_schedule": "step",
                "drop_at": 0.25,
                "weight": 0.8,
                "target_statistics": False,
            },
        }
    ),
)

meca = _deep(
    "Aligns covariances in their logarithms, and picks the weight by target entropy",
    MECAConfig,
    adapt_presets(
        {
            "batch_size": 128,
            "steps": 100_000,
            "method": {
                "source_length": 0.1,
                "adapt_optimizer": "adam",
                "adapt_lr": 1e-4,
                "adapt_head_lr_factor": 1,
                "adapt_weight_decay": 0,
                "adapt_schedule": "constant",
                "weights": (0.1, 0.4, 2, 8, 28, 80),
                "layer": "features",
                "width": 64,
                "target_statistics": False,
            },
        },
        val_checks=1,
    ),
)
