"""AdaPLR: infer labels, refine them, optionally synthesise source images, train the final model."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from shiftbench import InputError, TrainingError
from shiftbench.adaptation import SOURCE, AdaptingClassifier, TargetDataModule, source_stage
from shiftbench.blueprint import Blueprint
from shiftbench.data import BalancedSampler, Batch, ImageSet, ShiftDataModule, some
from shiftbench.nn import batch_norms
from shiftbench.stages import Fit, Stage, StageContext
from shiftbench.tasks import ClassifierModule
from shiftbench_plr.functional import ranks_in_class
from shiftbench_plr.inferring import infer
from shiftbench_plr.refining import Ensemble
from shiftbench_plr.synthesis import Synthesis, Turns

_REFINE, _SYNTHESISE = "refine", "synthesise"
_SHOWN = 8


def _ensemble(context: StageContext) -> Ensemble:
    source, method = context.restore(SOURCE, ClassifierModule), context.blueprint.method
    if method.variant == "continual":
        batch_norms(source)  # Refuse now what synthesis would refuse later.
    if method.members * (method.residual_labels or 1) >= len(context.blueprint.classes):
        context.notes.append(
            "There are too few classes for the members to get different wrong labels, which "
            "weakens their tolerance of noise."
        )
    return Ensemble(source, infer(context, source))


def _trusted(context: StageContext) -> tuple[Tensor, Tensor, Tensor]:
    """The positions of the trusted target images, their labels, and their ranks within those."""
    method, refined = context.blueprint.method, context.weights(_REFINE)
    labels, confidence = refined["labels"], refined["confidence"]
    ranks = ranks_in_class(confidence, labels)
    kept = (confidence > method.confidence) | (
        ranks < method.least_share * labels.bincount()[labels]
    )
    if not kept.any():
        raise TrainingError(
            "No target label is confident enough to train on. Refine for longer, or raise "
            "--method.least-share."
        )
    return kept.nonzero()[:, 0], labels[kept], ranks[kept]


def _synthesis(context: StageContext) -> Synthesis:
    """Each class starts from its surest target images; a class without any, from other images."""
    positions, labels, ranks = _trusted(context)
    count, classes = context.blueprint.method.synthetic_images, len(context.blueprint.classes)
    starts = positions[torch.randint(len(positions), (count, classes))]
    surest = ranks < count
    starts[ranks[surest], labels[surest]] = positions[surest]
    images = context.target.load(starts.flatten().tolist()).images
    source = context.restore(SOURCE, ClassifierModule)
    return Synthesis(source, images, torch.arange(classes).repeat(count))


class _FinalBatches(ShiftDataModule):
    """Trusted target images under their refined labels, and as many synthetic ones if any."""

    def __init__(self, context: StageContext) -> None:
        super().__init__()
        positions, self._labels, _ = _trusted(context)
        self._target: ImageSet = context.target.subset(positions.tolist())
        classes, size = context.blueprint.classes, context.blueprint.config.batch_size
        self._sampler = BalancedSampler(0 * self._labels, size, context.seed)
        if missing := sorted(set(range(len(classes))) - set(self._labels.tolist())):
            names = some(classes[label] for label in missing)
            context.notes.append(f"No target image is confidently labelled {names}.")
        self._synthetic: tuple[Tensor, Tensor] | None = None
        if context.blueprint.method.variant == "continual":
            saved = context.weights(_SYNTHESISE)
            count = sum(name.startswith("batches.") for name in saved)
            images = torch.cat([saved[f"batches.{place}"] for place in range(count)])
            self._synthetic = (255 * images).round().byte(), saved["labels"]
            self._synthetic_sampler = BalancedSampler(saved["labels"], size, context.seed)
            context.pictures["Synthetic source images"] = [images[:_SHOWN]]

    def batch(self, step: int) -> Batch:
        chosen: Sequence[int] = self.share(self._sampler(step))
        batch = self._target.load(chosen)._replace(labels=self._labels[list(chosen)])
        if self._synthetic is None:
            return batch
        others = list(self.share(self._synthetic_sampler(step)))
        images, labels = (part[others] for part in self._synthetic)
        return batch._replace(
            images=torch.cat([batch.images, images]), labels=torch.cat([batch.labels, labels])
        )


def _final(context: StageContext) -> ClassifierModule:
    module = context.restore(SOURCE, AdaptingClassifier)
    module.head.requires_grad_(context.blueprint.method.variant != "continual")
    return module


def build(blueprint: Blueprint) -> list[Stage]:
    """Only the first stage sees the source."""
    method, classes = blueprint.method, len(blueprint.classes)
    if (method.residual_labels or 1) >= classes:
        raise InputError(f"--method.residual-labels must be below the {classes} classes.")
    refining = blueprint.steps_for(method.epochs, blueprint.target_size)
    synthesise = Fit(
        name=_SYNTHESISE,
        module=_synthesis,
        data=lambda context: Turns(context.world.rank, context.world.size),
        steps=math.ceil(method.synthesis_length * blueprint.config.steps),
    )
    return [
        source_stage(blueprint),
        Fit(name=_REFINE, module=_ensemble, data=TargetDataModule, steps=refining),
        *([synthesise] if method.variant == "continual" else []),
        Fit(name="final", module=_final, data=_FinalBatches, adapts=True),
    ]
