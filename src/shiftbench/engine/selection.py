"""Choosing among a stage's checkpoints or models, by the `--select` rule."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from shiftbench.config import LABEL_FREE_RULES, SOURCE_WEIGHTED_RULES, TARGET_LABEL_RULES
from shiftbench.data import ImageSet, Sample
from shiftbench.engine.features import embed
from shiftbench.engine.predicting import predict_validation
from shiftbench.engine.world import World
from shiftbench.errors import InputError
from shiftbench.metrics import validators
from shiftbench.nn.information import classes_in_use
from shiftbench.tasks import ClassificationModule, ProbeModule, ShiftModule
from shiftbench.tasks.module import require_finite

if TYPE_CHECKING:
    from shiftbench.engine.job import Job

UNADAPTED = "unadapted"

Candidate = dict[str, Any]
"""A model's `name`, its `validation` figures and its `scores` by rule. Under a label-free rule also
its `classes_in_use`, and the labels that it `predicted`."""


def winner(candidates: Sequence[Candidate], rule: str) -> int:
    """The place of the best candidate, or of the last if the rule scored none.

    One that uses under half as many classes as the first has collapsed, and cannot win. A tie goes
    to the earlier; but to the later under source validation, which saturates early in training.
    """
    at_first = candidates[0].get("classes_in_use", 0)
    ranked = [
        (candidate["scores"][rule], place if rule == "source-val" else -place)
        for place, candidate in enumerate(candidates)
        if rule in candidate["scores"]
        and not validators.has_collapsed(candidate.get("classes_in_use", 0), at_first)
    ]
    return abs(max(ranked)[1]) if ranked else len(candidates) - 1


class _Outputs(nn.Module):
    def __init__(self, module: ClassificationModule) -> None:
        super().__init__()
        self.module = module

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat(self.module.represent(images), 1)


class Selector:
    """Judges the candidates of one stage. Every rank must take part.

    Attributes:
        validation: The held-out source images that the stage may be judged on.
        candidates: Those judged so far.
    """

    def __init__(self, job: Job, world: World, rule: str) -> None:
        self._job, self._world, self.rule = job, world, rule
        self.validation: ImageSet | None = None
        self.candidates: list[Candidate] = []

    @property
    def looks_at_target(self) -> bool:
        """Whether the rule needs predictions of target images."""
        return self.rule in (*LABEL_FREE_RULES, *TARGET_LABEL_RULES)

    @property
    def best(self) -> Candidate:
        """The winner so far."""
        return self.candidates[winner(self.candidates, self.rule)]

    def judge(self, name: str | int, module: ShiftModule) -> Candidate:
        """Add a candidate. The module is left in evaluation mode."""
        module.eval()
        if self.rule in LABEL_FREE_RULES:
            assert isinstance(module, ClassificationModule)
            found = self._without_labels(module)
        else:
            found = self._with_labels(module)
        self.candidates.append({"name": name, **found})
        return self.candidates[-1]

    def _measure(self, module: ShiftModule, truth: Sequence[Sample], images: ImageSet) -> Any:
        task = self._job.task
        predictions = predict_validation(module, images, task, self._world)
        metrics = task.score(truth, predictions, images.classes).metrics
        return {name: metrics[name] for name in (task.selection_metric,) if name in metrics}

    def _with_labels(self, module: ShiftModule) -> Candidate:
        job, held = self._job, self.validation
        figures = {"source-val": self._measure(module, held._samples, held) if held else {}}
        if self.rule in TARGET_LABEL_RULES:
            truth = job.data.selection
            images = job.images([sample.without_labels() for sample in truth])
            figures[self.rule] = self._measure(module, truth, images)
        scores = {rule: value for rule, found in figures.items() for value in found.values()}
        return {"validation": figures["source-val"], "scores": scores}

    def _outputs(self, module: ClassificationModule, images: ImageSet) -> tuple[Tensor, Tensor]:
        if isinstance(module, ProbeModule):
            features = embed(module.encoder, images, self._world)
            return features, module.head(features.to(module.head.weight.device)).detach().cpu()
        joined = require_finite(embed(_Outputs(module), images, self._world, cached=False))
        return joined[:, : -len(images.classes)], joined[:, -len(images.classes) :]

    def _without_labels(self, module: ClassificationModule) -> Candidate:
        job = self._job
        features, logits = self._outputs(module, job.images(job.data.selection))
        scores, validation = validators.target_scores(features, logits), {}
        if self.validation:
            held_features, held_logits = self._outputs(module, self.validation)
            errors = (held_logits.argmax(1) != self.validation.labels).double()
            weights = validators.importance_weights(held_features, features)
            validation["accuracy"] = scores["source-val"] = 1 - errors.mean().item()
            scores |= validators.weighted_scores(weights, errors)
        elif self.rule in SOURCE_WEIGHTED_RULES:
            raise InputError(f"--select {self.rule} needs held-out source images, and has none.")
        return {
            "validation": validation,
            "scores": self._world.from_first(scores),  # Threaded sums may differ between ranks.
            "classes_in_use": classes_in_use(logits.argmax(1)),
            "predicted": logits.argmax(1).tolist(),
        }
