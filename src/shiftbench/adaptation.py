"""What methods share that adapt a source classifier, for options that extend `AdaptConfig`."""

import math
from dataclasses import replace
from typing import Any

from shiftbench.blueprint import Blueprint
from shiftbench.data import BalancedSampler, StreamDataModule
from shiftbench.nn import scheduled_optimizer
from shiftbench.recipes import AdaptConfig, ClassifierConfig
from shiftbench.stages import Fit, StageContext
from shiftbench.tasks import SOURCE_ONLY, ClassificationDataModule, ClassifierModule

__all__ = ["SOURCE", "AdaptingClassifier", "TargetDataModule", "classifier_stage", "source_stage"]

SOURCE = "erm"


class AdaptingClassifier(ClassifierModule):
    """`erm`'s model, trained with the `adapt_*` options."""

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
