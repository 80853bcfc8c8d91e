"""SHOT: the classifier stays, and the features move to suit it."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from shiftbench.adaptation import SOURCE, AdaptingClassifier, TargetDataModule, source_stage
from shiftbench.blueprint import Blueprint
from shiftbench.data import Batch
from shiftbench.nn import diversity, entropy, gather_with_gradients
from shiftbench.stages import Compute, Fit, Stage, StageContext
from shiftbench.tasks import ClassifierModule
from shiftbench_plr.functional import centroid_labels


class SHOT(AdaptingClassifier):
    """Information maximisation, and cross-entropy on labels that are clustered every epoch."""

    labels: Tensor

    def prepare(self, context: StageContext) -> None:
        """Freeze the head, and keep the means to embed the target."""
        method = self.blueprint.method
        self._label_weight = method.label_weight if method.variant == "shot" else 0
        self._embed_target = partial(context.embed, self.encoder, context.target, cached=False)
        self.register_buffer("labels", torch.zeros(len(context.target), dtype=torch.long))
        self.head.requires_grad_(False)

    def on_train_batch_start(self, *_: object) -> None:
        epoch = self.blueprint.steps_for(1, len(self.labels))
        if self._label_weight and self.global_step % epoch == 0:
            features = self._embed_target().to(self.device)
            self.labels = centroid_labels(features, self.head(features))
            self.train()

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        logits = self(self.target_view(batch.images))
        terms = {
            "entropy": entropy(logits).mean(),
            "diversity": -diversity(gather_with_gradients(logits)),
        }
        if self._label_weight:
            terms["label"] = self._label_weight * F.cross_entropy(
                logits, self.labels[batch.indices]
            )
        return terms


def _learner(context: StageContext) -> SHOT:
    module = context.restore(SOURCE, SHOT)
    module.prepare(context)
    return module


def build(blueprint: Blueprint) -> list[Stage]:
    """Only the first stage sees the source."""
    steps = blueprint.steps_for(blueprint.method.epochs, blueprint.target_size)
    return [
        source_stage(blueprint),
        Fit(name="adapt", module=_learner, data=TargetDataModule, steps=steps, adapts=True),
        Compute(name="classifier", run=lambda context: context.restore("adapt", ClassifierModule)),
    ]
