"""AdaPLR: infer labels, refine them, optionally synthesise source images, train the final model."""

import math

import torch
from torch import Tensor

from shiftbench import InputError, TrainingError
from shiftbench.adaptation import SOURCE, AdaptingClassifier, TargetDataModule, source_stage
from shiftbench.blueprint import Blueprint
from shiftbench.data import NO_LABEL, some
from shiftbench.nn import batch_norms
from shiftbench.stages import Compute, Fit, Stage, StageContext
from shiftbench.tasks import ClassifierModule
from shiftbench_plr.final import Final, FinalBatches
from shiftbench_plr.functional import ranks_in_class
from shiftbench_plr.inferring import infer
from shiftbench_plr.refining import Ensemble
from shiftbench_plr.synthesis import Synthesis, Turns

_REFINE, _SYNTHESISE, _FINAL = "refine", "synthesise", "final"
_SHOWN = 8


def _ensemble(context: StageContext) -> Ensemble:
    source, method = context.restore(SOURCE, AdaptingClassifier), context.blueprint.method
    if method.variant == "continual":
        batch_norms(source)  # Refuse now what synthesis would refuse later.
    if method.members * (method.residual_labels or 1) >= len(context.blueprint.classes):
        context.notes.append(
            "There are too few classes for the members to get different wrong labels, which "
            "weakens their tolerance of noise."
        )
    return Ensemble(source, *infer(context, source))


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


def _final_batches(context: StageContext) -> FinalBatches:
    blueprint, target, synthetic = context.blueprint, context.target, None
    positions, labels, _ = _trusted(context)
    if missing := sorted(set(range(len(blueprint.classes))) - set(labels.tolist())):
        names = some(blueprint.classes[label] for label in missing)
        context.notes.append(f"No target image is confidently labelled {names}.")
    if blueprint.method.information_weight:
        labels = torch.full((len(target),), NO_LABEL).index_put((positions,), labels)
    else:
        target = target.subset(positions.tolist())
    if blueprint.method.variant == "continual":
        saved = context.weights(_SYNTHESISE)
        count = sum(name.startswith("batches.") for name in saved)
        images = torch.cat([saved[f"batches.{place}"] for place in range(count)])
        synthetic = (255 * images).round().byte(), saved["labels"]
        context.pictures["Synthetic source images"] = [images[:_SHOWN]]
    return FinalBatches(target, labels, synthetic, blueprint.config.batch_size, context.seed)


def _final(context: StageContext) -> Final:
    module, method = context.restore(SOURCE, Final), context.blueprint.method
    counts = 1 + context.weights(_REFINE)["labels"].bincount(minlength=module.head.out_features)
    module.shares = (counts / counts.sum()).to(context.world.device)
    if method.variant == "continual":
        module.head.requires_grad_(False)
    elif method.neighbours:
        module.settle_on = context.target
    return module


def _nearer_the_source(context: StageContext) -> ClassifierModule:
    module, source = context.restore(_FINAL, ClassifierModule), context.weights(SOURCE)
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point():
            tensor.lerp_(source[name].to(tensor.device), context.blueprint.method.source_share)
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
    refine = Fit(name=_REFINE, module=_ensemble, data=TargetDataModule, steps=refining)
    final = Fit(name=_FINAL, module=_final, data=_final_batches, adapts=True)
    if method.variant != "continual":
        return [source_stage(blueprint), refine, final]
    blend = Compute(name="blend", run=_nearer_the_source)
    return [source_stage(blueprint), refine, synthesise, final, blend]
