"""What methods share that adapt a source classifier, for options that extend `AdaptConfig`."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from shiftbench.blueprint import Blueprint
from shiftbench.data import BalancedSampler, ImageSet, StreamDataModule
from shiftbench.nn import Augment, batch_statistics, scheduled_optimizer
from shiftbench.recipes import AdaptConfig, ClassifierConfig
from shiftbench.stages import Fit, StageContext
from shiftbench.tasks import (
    SOURCE_ONLY,
    ClassificationDataModule,
    ClassificationModule,
    ClassifierModule,
)

__all__ = [
    "SOURCE",
    "AdaptingClassifier",
    "SettlingClassifier",
    "TargetDataModule",
    "classifier_stage",
    "source_stage",
    "take_statistics",
    "target_augment",
]

SOURCE = "erm"
_STATISTICS_IMAGES, _STATISTICS_BATCH = 512, 64


def target_augment(blueprint: Blueprint, min_area: float) -> Augment:
    """The source's augmentation; but the target's own colours need no unlearning."""
    method = blueprint.method
    options = method.model_dump(include={"flip", "jitter", "hue", "grey"})
    options |= {} if method.adapt_colours else {"hue": 0, "grey": 0}
    return Augment(blueprint.config.image_size, min_area=min_area, **options)


@torch.no_grad()
def take_statistics(
    model: ClassificationModule, images: ImageSet, forward: Callable[[Tensor], Any] | None = None
) -> None:
    """Give batch norm the statistics of some of these images, unaugmented, on every rank alike."""
    chosen, was_training = torch.arange(len(images))[:_STATISTICS_IMAGES], model.training
    batches = chosen.tensor_split(math.ceil(len(chosen) / _STATISTICS_BATCH))
    for count, indices in enumerate(batches if len(chosen) > 1 else (), 1):
        with batch_statistics(model.eval(), momentum=1 / count):
            (forward or model)(images.load(indices.tolist()).images.to(model.device))
    model.train(was_training)


class SettlingClassifier(ClassifierModule):
    """`erm`'s model, whose batch norm can end with other statistics than those of training.

    Attributes:
        settle_on: Images whose statistics batch norm takes after the last step.
    """

    settle_on: ImageSet | None = None

    def after_step(self) -> None:
        if self.settle_on and self.global_step == self.total_steps:
            take_statistics(self, self.settle_on)


class AdaptingClassifier(SettlingClassifier):
    """`erm`'s model, trained with the `adapt_*` options.

    Attributes:
        target_view: A batch of target images as it is trained on.
    """

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.target_view = target_augment(blueprint, blueprint.method.min_area)
        if not blueprint.method.adapt_stem:
            self.encoder.freeze_stem()

    def configure_optimizers(self) -> Any:
        config = self.blueprint.method.adaptation
        return scheduled_optimizer(self, self.pretrained_parameters(), self.total_steps, config)


class TargetDataModule(StreamDataModule):
    """Shuffled batches of the pooled, unlabelled target domains."""

    def __init__(self, context: StageContext) -> None:
        target, size = context.target, context.blueprint.config.batch_size
        super().__init__((target, BalancedSampler(0 * target.domains, size, context.seed)))


def classifier_stage(blueprint: Blueprint) -> Fit:
    """Train `ClassifierModule` on batches that draw equally from every source domain."""
    return Fit(
        name=SOURCE,
        module=lambda context: context.create(ClassifierModule),
        data=ClassificationDataModule,
        decided_by=blueprint.method.model_dump(include=set(ClassifierConfig.model_fields)),
    )


def source_stage(blueprint: Blueprint) -> Fit:
    """Train the source model as `erm` does, unless `--init` brings it, and score it."""
    method = blueprint.method
    length = method.source_length if isinstance(method, AdaptConfig) else 1
    return replace(
        classifier_stage(blueprint),
        steps=math.ceil(length * blueprint.config.steps),
        model=ClassifierModule,
        trains_source_model=True,
        score_as=SOURCE_ONLY,
    )
