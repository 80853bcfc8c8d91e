"""The style model, the variant's training, and the plain classifier that remains."""

import math
from pkgutil import resolve_name

from shiftbench import InputError
from shiftbench.blueprint import Blueprint
from shiftbench.data import BalancedSampler, ShiftDataModule, StreamDataModule, grouped, shareable
from shiftbench.stages import Compute, Fit, Stage, StageContext
from shiftbench.tasks import ClassificationDataModule, ClassifierModule
from shiftbench_adain_dg.module import Baseline
from shiftbench_style.stage import style_stages

# By name, so that no other variant waits for DG-MMLD to import scikit-learn.
_VARIANTS = {
    "baseline": "module:Baseline",
    "rotation": "module:Rotation",
    "mixup": "module:Mixup",
    "feature-mixup": "module:Mixup",
    "dg-mmld": "mmld:MMLD",
    "epi-fcr": "epi_fcr:EpiFCR",
    "ddaig": "ddaig:DDAIG",
}
_NEED_DOMAINS = ("epi-fcr", "ddaig")


def _learner(context: StageContext) -> Baseline:
    variant = resolve_name(f"shiftbench_adain_dg.{_VARIANTS[context.blueprint.method.variant]}")
    module: Baseline = context.create(variant)
    module.prepare(context)
    return module


def _batches(context: StageContext) -> ShiftDataModule:
    variant, source = context.blueprint.method.variant, context.source
    if variant == "dg-mmld":  # Its point is to need no domain labels.
        return ClassificationDataModule(context, balance="nothing")
    if variant != "epi-fcr":
        return ClassificationDataModule(context)
    domains = [source.subset(members.tolist()) for members in grouped(source.domains)]
    share = math.ceil(context.blueprint.config.batch_size / len(domains))
    size = shareable(share, 1, context.world.size)
    streams = (
        (images, BalancedSampler(images.domains, size, context.seed + place))
        for place, images in enumerate(2 * domains)
    )
    return StreamDataModule(*streams, validation=context.validation)


def build(blueprint: Blueprint) -> list[Stage]:
    """Neither the style model nor the classifier sees anything but the sources."""
    method = blueprint.method
    if method.variant in _NEED_DOMAINS and len(blueprint.domains) < 2:
        raise InputError(f"--method.variant {method.variant} needs two source domains at least.")
    return [
        *(style_stages(blueprint) if method.p else ()),
        Fit(
            name="train",
            module=_learner,
            data=_batches,
            steps=blueprint.steps_for(method.epochs, blueprint.source_size),
        ),
        Compute(name="classifier", run=lambda context: context.restore("train", ClassifierModule)),
    ]
