"""The style model, then rounds of learning between break-points, then the decision rule."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

from shiftbench.blueprint import Blueprint
from shiftbench.data import NO_LABEL, ShiftDataModule
from shiftbench.nn import class_means, sphere
from shiftbench.stages import Compute, Fit, Stage, StageContext
from shiftbench.tasks import load_weights
from shiftbench_hymos.batches import BANK, FeatureBatches, ImageBatches, embed_bank
from shiftbench_hymos.module import HyMOSModule, Learner
from shiftbench_hymos.views import RandomView
from shiftbench_style.stage import style_stages


def pseudo_labels(embeddings: Tensor, means: Tensor, radius: float) -> Tensor:
    """Each embedding's nearest class if that is closer than `radius`, else `NO_LABEL`."""
    distances, closest = sphere.distances(embeddings, means).min(1)
    return closest.where(distances < radius, NO_LABEL)


def _restored(context: StageContext, stage: str) -> Learner:
    return context.restore(stage, lambda blueprint: Learner(HyMOSModule(blueprint)))


@torch.no_grad()
def _embeddings(context: StageContext, learner: Learner, role: str) -> Tensor:
    """The unit vectors of the unaugmented `source` or `target`."""
    if learner.method.frozen:
        return learner(context.weights(BANK)[role].to(context.world.device)).cpu().double()
    return context.embed(learner, getattr(context, role), cached=False).double()


def _decision_rule(context: StageContext, learner: Learner) -> tuple[Tensor, float]:
    """The class means and alpha, both from the source alone."""
    source = _embeddings(context, learner, "source")
    means = class_means(source, context.source.labels, len(context.source.classes))
    theta, phi = sphere.sparsity_and_compactness(means)
    if (alpha := sphere.self_paced_radius(theta, phi)) < sphere.LEAST_RADIUS:
        alpha = sphere.covering_radius(source, means)
        context.notes.append(
            f"Theta {theta:.3g} and phi {phi:.3g} would reject every image, so the threshold is "
            f"{alpha:.3g}, to cover the training images."
        )
    return means, alpha


@dataclass(frozen=True)
class Round:
    """The steps between two break-points. Each round but the first starts with a new choice."""

    number: int
    first_step: int

    def choose(self, context: StageContext) -> nn.Module:
        """Pseudo-label the confident target images, in place of any earlier choice."""
        learner = _restored(context, f"learn-{self.number - 1}")
        means, alpha = _decision_rule(context, learner)
        target = _embeddings(context, learner, "target")
        labels, choice = pseudo_labels(target, means, learner.method.caution * alpha), nn.Module()
        choice.register_buffer("labels", labels)
        context.figures["pseudo_labelled"] = (labels != NO_LABEL).double().mean().item()
        return choice

    def learner(self, context: StageContext) -> Learner:
        """The model as the round before left it."""
        if self.number == 1:
            learner = Learner(context.create(HyMOSModule))
        else:
            learner = _restored(context, f"learn-{self.number - 1}")
        learner.first_step = self.first_step
        if not learner.method.frozen:
            view = RandomView(context)
            learner.augment = view.forward
            if self.number == 1:
                view.show(context)
        return learner

    def batches(self, context: StageContext) -> ShiftDataModule:
        """The sources, and the chosen target images as one more domain."""
        labels = torch.full((len(context.target),), NO_LABEL)
        if self.number > 1:
            labels = context.weights(f"choose-{self.number}")["labels"]
        kind = FeatureBatches if context.blueprint.method.frozen else ImageBatches
        return kind(context, labels)


def _settle(last: str, context: StageContext) -> HyMOSModule:
    module = context.create(HyMOSModule)
    load_weights(module, context.weights(last), strict=False)
    module.means, alpha = _decision_rule(context, _restored(context, last))
    module.threshold.fill_(-alpha)
    return module


def build(blueprint: Blueprint) -> list[Stage]:
    """One schedule of `--steps`, cut at the break-points."""
    method, steps = blueprint.method, blueprint.config.steps
    stages = style_stages(blueprint, target_styles=True) if method.stylize else []
    if method.frozen:
        stages.append(Compute(name=BANK, run=embed_bank))
    breaks = {round(share * steps) for share in method.break_points if method.self_training}
    for number, (start, end) in enumerate(pairwise(sorted({0, *breaks, steps})), 1):
        this = Round(number, start)
        if number > 1:
            stages.append(Compute(name=f"choose-{number}", run=this.choose))
        stages.append(
            Fit(name=f"learn-{number}", module=this.learner, data=this.batches, steps=end - start)
        )
    return [*stages, Compute(name="prototypes", run=partial(_settle, stages[-1].name))]
