"""CORAL on frozen features."""

from collections.abc import Iterator

from torch import Tensor

from shiftbench import InputError
from shiftbench.blueprint import Blueprint
from shiftbench.nn import logistic_regression
from shiftbench.stages import UNADAPTED, Compute, Stage, StageContext
from shiftbench.tasks import SOURCE_ONLY, ProbeModule
from shiftbench_coral.functional import alignment


def _standardise(features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The standard scores, the mean and the deviation. A constant feature keeps its scale."""
    mean, deviation = features.mean(0), features.std(0)
    deviation = deviation.where(deviation > 1e-6 * deviation.max(), 1)
    return (features - mean) / deviation, mean, deviation


def _classifier(context: StageContext, features: Tensor) -> tuple[Tensor, Tensor]:
    method, classes = context.blueprint.method, len(context.blueprint.classes)
    labels = context.source.labels
    return logistic_regression(features, labels, classes, method.penalty, method.iterations)


def _source_model(context: StageContext) -> ProbeModule:
    module = context.create(ProbeModule)
    module.set_head(*_classifier(context, context.embed(module.encoder, context.source)))
    return module


def _candidates(context: StageContext) -> Iterator[tuple[str, ProbeModule]]:
    module = context.restore("source", ProbeModule)
    yield UNADAPTED, module
    source, _, _ = _standardise(context.embed(module.encoder, context.source))
    target, mean, deviation = _standardise(context.embed(module.encoder, context.target))
    aligned = source @ alignment(source, target, context.blueprint.method.ridge).float()
    weight, bias = _classifier(context, aligned)
    module.set_head(weight / deviation, bias - weight / deviation @ mean)
    yield "aligned", module


def build(blueprint: Blueprint) -> list[Stage]:
    """The target's standardisation folds into the head, so images can then be predicted singly."""
    if blueprint.target_size < 2:
        raise InputError("A covariance needs two target images at least.")
    return [
        Compute(name="source", run=_source_model, trains_source_model=True, score_as=SOURCE_ONLY),
        Compute(name="align", run=lambda context: context.choose(_candidates(context))),
    ]
