"""Groups of options that several methods share. Like declarations, they need no torch."""

from typing import Any, Literal

from pydantic import Field

from shiftbench.config import FROZEN_BACKBONE, AbsolutePath, AbsolutePaths, MethodConfig, Unknowns

__all__ = [
    "CLASSIFIER_PRESETS",
    "DETECTOR_PRESETS",
    "FROZEN_BACKBONE",
    "SHORT_ADAPTATION",
    "AbsolutePath",
    "AbsolutePaths",
    "AdaptConfig",
    "ClassifierConfig",
    "DetectorConfig",
    "OptimizerConfig",
    "Unknowns",
    "adapt_presets",
]

Optimizer = Literal["adamw", "adam", "sgd", "nesterov", "lars"]
Schedule = Literal["cosine", "constant", "step", "inverse"]


class OptimizerConfig(MethodConfig):
    """The optimiser and its schedule."""

    optimizer: Optimizer = Field("adamw", description="SGD and LARS have momentum 0.9.")
    lr: float = Field(1e-4, gt=0, description="Peak learning rate of the pretrained layers.")
    head_lr_factor: float = Field(10, gt=0, description="Multiplies the rate of new layers.")
    bias_lr_factor: float = Field(1, gt=0, description="Multiplies the rate of biases.")
    weight_decay: float = Field(1e-4, ge=0, description="Applies to weight matrices only.")
    schedule: Schedule = Field("cosine", description="The rate after warm-up.")
    warmup: float = Field(0.05, ge=0, lt=1, description="Share of the steps spent warming up.")
    warmup_from: float = Field(0, ge=0, le=1, description="Share of the rate to warm up from.")
    drop_at: float = Field(
        5 / 7, gt=0, le=1, description="Share of the steps after which `step` divides by ten."
    )


class ClassifierConfig(OptimizerConfig):
    """A fine-tuned classifier. The augmentation is DomainBed's, with more grey images."""

    lr: float = Field(1.5e-4, gt=0, description="Peak learning rate of the pretrained layers.")
    smoothing: float = Field(0.1, ge=0, lt=1, description="Label smoothing.")
    min_area: float = Field(0.7, gt=0, le=1, description="Least share of an image in a crop.")
    flip: bool = Field(True, description="Mirror images at random; turn off for text and digits.")
    jitter: float = Field(0.3, ge=0, le=1, description="Brightness, contrast and saturation range.")
    hue: float = Field(0.3, ge=0, le=0.5, description="Hue range; 0 where colour tells the class.")
    grey: float = Field(0.3, ge=0, le=1, description="Chance that an image is made grey.")
    freeze_bn: bool = Field(False, description="Keep the pretrained batch-norm statistics.")


CLASSIFIER_PRESETS: dict[str, dict[str, Any]] = {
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
}


class AdaptConfig(ClassifierConfig):
    """A source model trained as by `erm`, then adapted for `--steps` by another optimiser."""

    source_length: float = Field(
        2.5, gt=0, description="The source model's steps, as a multiple of --steps."
    )
    adapt_optimizer: Optimizer = Field("adamw", description="The optimiser when adapting.")
    adapt_lr: float = Field(5e-5, gt=0, description="Its peak rate in the backbone.")
    adapt_head_lr_factor: float = Field(10, gt=0, description="Multiplies that in other layers.")
    adapt_weight_decay: float = Field(1e-4, ge=0, description="Its weight decay.")
    adapt_schedule: Schedule = Field("cosine", description="Its schedule.")
    adapt_colours: bool = Field(True, description="Also shift target images' hues, and grey them.")
    adapt_stem: bool = Field(True, description="Also adapt the layers up to stride 4.")

    @property
    def adaptation(self) -> OptimizerConfig:
        """The `adapt_*` options, for `scheduled_optimizer`."""
        names = ("optimizer", "lr", "head_lr_factor", "weight_decay", "schedule")
        options = {name: getattr(self, f"adapt_{name}") for name in names}
        return OptimizerConfig(**options, warmup=self.warmup, drop_at=self.drop_at)


SHORT_ADAPTATION: dict[str, Any] = {
    "steps": 100,
    "select": "im",
    "method": {"source_length": 5, "adapt_lr": 1.5e-4, "adapt_colours": False},
}
"""For `adapt_presets`, and methods that train confidence: half the steps at a higher rate."""


def adapt_presets(paper: dict[str, Any], **fast: Any) -> dict[str, dict[str, Any]]:
    """Presets for an `AdaptConfig`. Under `paper`, the source model has `erm`'s recipe."""
    source, demo = CLASSIFIER_PRESETS["paper"], CLASSIFIER_PRESETS["demo"]
    shared = {"select": "class-ami", "val_checks": 2}
    return {
        "fast": {**shared, "image_size": 112, "steps": 200, **fast},
        "paper": {**shared, **paper, "method": source["method"] | paper["method"]},
        "demo": {
            **demo,
            "steps": 80,
            "method": {**demo["method"], "adapt_lr": 3e-4, "source_length": 2.5},
        },
    }


class DetectorConfig(OptimizerConfig):
    """A Faster R-CNN on one feature map."""

    head: Literal["mlp", "c4"] = Field(
        "mlp", description="Two linear layers on any backbone, or a ResNet's last stage."
    )
    channels: int = Field(128, ge=8, description="Width of the feature map under the mlp head.")
    freeze_stem: bool = Field(True, description="Keep the layers up to stride 4 fixed.")
    flip: bool = Field(True, description="Mirror images at random; turn off for text and digits.")
    anchors: tuple[float, ...] = Field(
        (0.125, 0.25, 0.5, 1.0),
        min_length=1,
        description="Anchor sides, as shares of --image-size.",
    )
    train_proposals: int = Field(128, ge=1, description="Proposals an image while training.")
    test_proposals: int = Field(48, ge=1, description="Proposals an image while predicting.")
    regions: int = Field(48, ge=4, description="Proposals an image that train the box head.")
    score_threshold: float = Field(0.01, ge=0, lt=1, description="Least score of a detection.")


DETECTOR_PRESETS: dict[str, dict[str, Any]] = {
    "fast": {"batch_size": 4, "steps": 900, "select": "last", "method": {"lr": 5e-5}},
    "paper": {
        "backbone": "resnet50.tv_in1k",
        "image_size": 600,
        "batch_size": 1,
        "steps": 70_000,
        "select": "last",
        "method": {
            "head": "c4",
            "anchors": (128 / 600, 256 / 600, 512 / 600),
            "train_proposals": 2000,
            "test_proposals": 300,
            "regions": 256,
            "score_threshold": 0.05,
            "optimizer": "sgd",
            "lr": 1e-3,
            "head_lr_factor": 1,
            "bias_lr_factor": 2,
            "schedule": "step",
            "warmup": 500 / 70_000,
            "warmup_from": 1 / 3,
        },
    },
    "demo": {
        "image_size": 96,
        "batch_size": 4,
        "steps": 300,
        "method": {
            "channels": 48,
            "flip": False,
            "anchors": (0.3, 0.45),
            "train_proposals": 32,
            "test_proposals": 16,
            "regions": 24,
            "lr": 1e-3,
            "head_lr_factor": 3,
        },
    },
}
