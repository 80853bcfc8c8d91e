"""The relation while it learns, and as the model that scores images against prototypes."""

from typing import Any

import torch
from torch import Tensor, nn
from torchmetrics.classification import BinaryRecall, BinarySpecificity

from shiftbench.blueprint import Blueprint
from shiftbench.nn import Augment, euclidean_distances, scheduled_optimizer
from shiftbench.tasks import OODModule, TrainingModule, Views
from shiftbench_resend.config import ReSeNDConfig
from shiftbench_resend.functional import centred, normality, pair_loss, scramble
from shiftbench_resend.network import Relation

Recognised = dict[str, tuple[Tensor, Tensor]]


class ReSeNDModule(OODModule):
    """Scores by the relation, and for comparison by the distance to the same `prototypes`."""

    class_specific = ("prototypes", "thresholds")
    exports_batches = False
    prototypes: Tensor

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint, ("relation", "prototypes"))
        self.method: ReSeNDConfig = blueprint.method
        self.encoder = blueprint.encoder()
        shape = self.method.model_dump(include={"width", "depth", "heads"})
        self.relation = Relation(
            self.encoder.width, outputs=self.method.outputs, dtype=blueprint.dtype, **shape
        )
        if self.method.few_classes:
            self.relation.start_by_comparing()
        self.register_buffer("prototypes", torch.zeros(len(blueprint.classes), self.encoder.width))

    def recognise_features(self, features: Tensor) -> Recognised:
        """Both scorers' answers for the encoder's outputs (N, D)."""
        sides = [features, self.prototypes]
        if self.method.few_classes:
            sides = [centred(side, self.prototypes) for side in sides]
        similarities = self.relation.similarities(*sides)
        distances, nearest = euclidean_distances(features, self.prototypes).min(1)
        return {
            "relation": normality(similarities, softmax=self.method.score == "softmax"),
            "prototypes": (nearest, -distances),
        }

    def recognise(self, images: Tensor) -> Recognised:
        return self.recognise_features(self.encoder(images))

    def cached_encoder(self) -> nn.Module:
        return self.encoder

    def predict_features(self, features: Tensor) -> Views:
        return self.decide(self.recognise_features(features))


class PairLearner(TrainingModule):
    """Trains a model's relation, and its encoder unless that is frozen."""

    def __init__(self, model: ReSeNDModule) -> None:
        super().__init__(model.blueprint)
        self.method, self.relation = model.method, model.relation
        self.encoder = nn.Identity() if self.method.frozen else model.encoder
        colours = {"jitter": 0.8, "hue": 0.1, "grey": 0.1, "jitter_probability": 0.5}
        size = self.blueprint.config.image_size
        self.augment = Augment(size, min_area=0.8, flip=self.method.flip, **colours)
        # Nearly every pair is different, so one accuracy would hide a network that always says so.
        self.curves["same_accuracy"] = BinaryRecall(validate_args=False)
        self.curves["different_accuracy"] = BinarySpecificity(validate_args=False)

    def losses(self, batch: tuple[Tensor, Tensor]) -> dict[str, Tensor]:
        pairs, same = batch
        if not self.method.frozen:
            pairs = self.encoder(self.augment(pairs.flatten(0, 1))).unflatten(0, (-1, 2))
        outputs = self.relation(scramble(pairs) if self.method.few_classes else pairs)
        said_same = outputs[:, 0] > outputs[:, 1:].sum(1)
        for curve in self.curves.values():
            curve.update(said_same.long(), same.long())  # type: ignore[operator]
        return {"pairs": pair_loss(outputs, same, self.method)}

    def configure_optimizers(self) -> Any:
        return scheduled_optimizer(self, self.encoder.parameters(), self.total_steps, self.method)
