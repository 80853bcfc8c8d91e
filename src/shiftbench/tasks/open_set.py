"""Open-set recognition and OOD detection: naming known classes and rejecting the rest."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from shiftbench.blueprint import Blueprint
from shiftbench.data import Batch, Sample
from shiftbench.data.names import UNKNOWN
from shiftbench.metrics.recognition import UNKNOWN_INDEX, open_set_metrics
from shiftbench.tasks.base import DemoData, Scores
from shiftbench.tasks.classification import ClassificationTask, per_class_table
from shiftbench.tasks.module import MAIN, Prediction, ShiftModule, Views, require_finite

FEWEST_FOR_A_THRESHOLD = 20
_DEMO_KNOWN_CLASSES = 6


def threshold_accepting(scores: Tensor, share: float) -> Tensor:
    """The highest threshold that at least `share` of these scores exceed."""
    ordered = scores.double().cpu().sort().values
    lowest = ordered[min(int(len(ordered) * (1 - share) + 1e-9), len(ordered) - 1)]
    return torch.nextafter(lowest, lowest - 1 - lowest.abs())


def open_set_predictions(closest: Tensor, scores: Tensor, threshold: Tensor) -> list[Prediction]:
    """The closest class of each image, rejected unless its score exceeds the threshold."""
    limit = threshold.item()
    pairs = zip(closest.tolist(), require_finite(scores.cpu()).tolist(), strict=True)
    drawn = {"threshold": limit} if math.isfinite(limit) else {}
    return [
        {"label": label, "score": score, "rejected": score <= limit, **drawn}
        for label, score in pairs
    ]


def _open_set_outputs(closest: Tensor, scores: Tensor, threshold: Tensor) -> dict[str, Tensor]:
    label = torch.where(scores.double() > threshold, closest, UNKNOWN_INDEX)
    return {"label": label, "score": scores.float(), "closest": closest}


class OpenSetModule(ShiftModule):
    """A model that says `unknown` unless an image's familiarity exceeds `threshold`."""

    threshold: Tensor

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.register_buffer("threshold", torch.tensor(-torch.inf, dtype=torch.float64))

    @abstractmethod
    def recognise(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Each image's closest known class (N,) and its familiarity (N,)."""

    def decide(self, closest: Tensor, scores: Tensor) -> list[Prediction]:
        """Apply the threshold."""
        return open_set_predictions(closest, scores, self.threshold)

    def predict(self, batch: Batch) -> list[Prediction]:
        return self.decide(*self.recognise(batch.images))

    def outputs(self, images: Tensor) -> dict[str, Tensor]:
        return _open_set_outputs(*self.recognise(images), self.threshold)


class OODModule(ShiftModule):
    """Several familiarity scores from one pass, each with a threshold of its own.

    Args:
        scorers: Their names. The first gives the predictions; the others prefix their metrics.
    """

    thresholds: Tensor

    def __init__(self, blueprint: Blueprint, scorers: Sequence[str]) -> None:
        super().__init__(blueprint)
        self.scorer_names = tuple(scorers)
        self.register_buffer("thresholds", torch.full((len(scorers),), -torch.inf).double())

    @abstractmethod
    def recognise(self, images: Tensor) -> dict[str, tuple[Tensor, Tensor]]:
        """For each scorer: each image's closest known class (N,) and its familiarity (N,)."""

    def decide(self, recognised: dict[str, tuple[Tensor, Tensor]]) -> Views:
        """Apply each scorer's threshold."""
        return {
            name if place else MAIN: open_set_predictions(*recognised[name], self.thresholds[place])
            for place, name in enumerate(self.scorer_names)
            if name in recognised
        }

    def predict(self, batch: Batch) -> list[Prediction]:
        return self.predict_target(batch)[MAIN]

    def predict_target(self, batch: Batch) -> Views:
        return self.decide(self.recognise(batch.images))

    def outputs(self, images: Tensor) -> dict[str, Tensor]:
        return _open_set_outputs(*self.recognise(images)[self.scorer_names[0]], self.thresholds[0])


class OpenSetTask(ClassificationTask):
    """Target images of other classes are the unknowns. A closed-set model rejects none."""

    headline = "hos"
    selection_metric = "accuracy_without_rejection"
    rejects = True

    def score(
        self, truth: Sequence[Sample], predictions: Sequence[Prediction], classes: Sequence[str]
    ) -> Scores:
        index = {name: place for place, name in enumerate(classes)}
        records = [
            (
                index.get(sample.label, UNKNOWN_INDEX),
                p["label"],
                p.get("rejected", False),
                p["score"],
            )
            for sample, p in zip(truth, predictions, strict=True)
            if sample.label is not None
        ]
        if not records:
            return Scores({"n": 0})
        labels, closest, rejected, scores = map(np.array, zip(*records, strict=True))
        names = {UNKNOWN_INDEX: UNKNOWN, **dict(enumerate(classes))}
        table = per_class_table(labels, np.where(rejected, UNKNOWN_INDEX, closest), names)
        metrics = open_set_metrics(labels, closest, rejected, scores)
        return Scores({"n": len(records), **metrics}, table)

    def rows(self, prediction: Prediction, classes: Sequence[str]) -> list[dict[str, Any]]:
        name = UNKNOWN if prediction.get("rejected") else classes[prediction["label"]]
        return [{"prediction": name, "score": prediction["score"]}]

    def demo(self) -> DemoData:
        return super().demo()._replace(known=_DEMO_KNOWN_CLASSES)
