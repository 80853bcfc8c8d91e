"""Empirical risk minimisation: fine-tune every layer on the pooled sources."""

from pydantic import Field

from shiftbench import Plugin
from shiftbench.recipes import OptimizerConfig


class ERMConfig(OptimizerConfig):
    """The augmentation is DomainBed's, with more grey images."""

    lr: float = Field(1.5e-4, gt=0, description="Peak learning rate of the pretrained layers.")
    smoothing: float = Field(0.1, ge=0, lt=1, description="Label smoothing.")
    min_area: float = Field(0.7, gt=0, le=1, description="Least share of an image in a crop.")
    flip: bool = Field(True, description="Mirror images at random; turn off for text and digits.")
    jitter: float = Field(0.3, ge=0, le=1, description="Brightness, contrast and saturation range.")
    hue: float = Field(0.3, ge=0, le=0.5, description="Hue range; 0 where colour tells the class.")
    grey: float = Field(0.3, ge=0, le=1, description="Chance that an image is made grey.")
    freeze_bn: bool = Field(False, description="Keep the pretrained batch-norm statistics.")


plugin = Plugin(
    api_version=1,
    summary="Source-only training of every layer",
    task="classification",
    setting="source-only",
    config=ERMConfig,
    model="shiftbench.methods.erm.module:ERMModule",
    stages="shiftbench.methods.erm.module:build",
    presets={
        "fast": {"steps": 500, "val_checks": 2},
        "paper": {
            "batch_size": 96,
            "steps": 30_000,
            "val_checks": 30,
            "method": {
                "optimizer": "sgd",
                "lr": 1e-3,
                "head_lr_factor": 1,
                "schedule": "constant",
                "warmup": 0,
                "min_area": 0.8,
                "jitter": 0,
                "hue": 0,
                "grey": 0,
                "smoothing": 0,
            },
        },
        "demo": {
            "image_size": 48,
            "steps": 200,
            "method": {"lr": 1e-3, "flip": False},
        },
    },
    in_demo=True,
)
