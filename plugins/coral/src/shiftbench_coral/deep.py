"""Deep CORAL and MECA."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from shiftbench import InputError
from shiftbench.adaptation import SOURCE, AdaptingClassifier, source_stage
from shiftbench.blueprint import Blueprint
from shiftbench.data import Batch
from shiftbench.nn import batch_statistics, gather_with_gradients
from shiftbench.stages import UNADAPTED, Compute, Fit, Stage, StageContext
from shiftbench.tasks import ClassificationDataModule, ClassifierModule
from shiftbench_coral.functional import covariance, covariance_gap

_IMAGES_FOR_COMPONENTS = 1024


class Aligner(AdaptingClassifier):
    """Cross-entropy on the source, and a penalty on the gap between two batches' covariances."""

    components: Tensor

    def prepare(self, context: StageContext, weight: float) -> None:
        """Fix the penalty's weight, and the directions of the features that it sees."""
        method, self._weight = self.blueprint.method, weight
        width = len(self.blueprint.classes)
        if method.layer == "features":
            some = context.source.subset(range(len(context.source))[:_IMAGES_FOR_COMPONENTS])
            _, vectors = torch.linalg.eigh(covariance(context.embed(self.encoder, some)))
            self.register_buffer("components", vectors[:, -method.width :].float().to(self.device))
            width = self.components.shape[1]
        if method.logarithmic and self.blueprint.config.batch_size <= width:
            raise InputError(
                f"The logarithm of a covariance of {width} values needs a larger batch. Use "
                f"--batch-size {2 * width}, or --method.layer features and a lower --method.width."
            )

    def losses(self, batch: tuple[Batch, Batch]) -> dict[str, Tensor]:
        method = self.blueprint.method
        source, target = (self.view(part.images) for part in batch)
        if method.target_statistics and not method.freeze_bn:
            with batch_statistics(self.encoder, momentum=0):
                source = self.encoder(source)
            features = source, self.encoder(target)
        else:
            features = self.encoder(torch.cat([source, target])).chunk(2)
        logits = [self.head(part) for part in features]
        compared = logits if method.layer == "logits" else [f @ self.components for f in features]
        gap = covariance_gap(*map(gather_with_gradients, compared), logarithmic=method.logarithmic)
        return {"class": self.class_loss(logits[0], batch[0].labels), "gap": self._weight * gap}


def _aligner(weight: float, context: StageContext) -> Aligner:
    module = context.restore(SOURCE, Aligner)
    module.prepare(context, weight)
    return module


def _by_weight(context: StageContext) -> ClassifierModule:
    return context.choose(
        (f"{weight:g}", context.restore(f"align-{place}", ClassifierModule))
        for place, weight in enumerate(context.blueprint.method.weights, 1)
    )


def _against_source(context: StageContext) -> ClassifierModule:
    stages = {UNADAPTED: SOURCE, "aligned": "weight"}
    return context.choose((n, context.restore(s, ClassifierModule)) for n, s in stages.items())


def build(blueprint: Blueprint) -> list[Stage]:
    """Each weight starts from the source model. Entropy picks one, which `--select` may reject."""
    if blueprint.config.batch_size < 2:
        raise InputError("A covariance needs a --batch-size of two at least.")
    pairs = partial(ClassificationDataModule, with_target=True)
    fits = [
        Fit(name=f"align-{place}", module=partial(_aligner, weight), data=pairs)
        for place, weight in enumerate(blueprint.method.weights, 1)
    ]
    if len(fits) == 1:
        plain = Compute(name="classifier", run=lambda c: c.restore("align-1", ClassifierModule))
        return [source_stage(blueprint), replace(fits[0], adapts=True), plain]
    return [
        source_stage(blueprint),
        *fits,
        Compute(name="weight", run=_by_weight, rule="entropy"),
        Compute(name="choose", run=_against_source),
    ]
