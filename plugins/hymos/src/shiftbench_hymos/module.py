"""The embedding while it learns, and as the model that predicts."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shiftbench.blueprint import Blueprint
from shiftbench.nn import gather_with_gradients, scheduled_optimizer, sphere
from shiftbench.tasks import MAIN, OpenSetModule, TrainingModule, Views
from shiftbench_hymos.config import HyMOSConfig

_EMBEDDING = 128


class HyMOSModule(OpenSetModule):
    """Familiarity is minus the distance to the nearest of the source's class `means`."""

    class_specific = ("means", "threshold")
    means: Tensor

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.encoder = blueprint.encoder()
        self.projection = sphere.projection_head(self.encoder.width, _EMBEDDING)
        self.register_buffer("means", torch.zeros(len(blueprint.classes), _EMBEDDING).double())

    def _nearest(self, features: Tensor) -> tuple[Tensor, Tensor]:
        embeddings = F.normalize(self.projection(features))
        distances, closest = sphere.distances(embeddings, self.means).min(1)
        return closest, -distances

    def recognise(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self._nearest(self.encoder(images))

    def cached_encoder(self) -> nn.Module:
        return self.encoder

    def predict_features(self, features: Tensor) -> Views:
        return {MAIN: self.decide(*self._nearest(features))}


class Learner(TrainingModule):
    """Learns unit vectors, from images or, if the backbone is frozen, from its features.

    Attributes:
        augment: Makes the views. It is no submodule, so checkpoints leave the style model out.
        first_step: Where this stage starts in the schedule.
    """

    def __init__(self, model: HyMOSModule) -> None:
        super().__init__(model.blueprint)
        self.method: HyMOSConfig = model.blueprint.method
        self.encoder = nn.Identity() if self.method.frozen else model.encoder
        self.projection = model.projection
        if self.method.loss == "cross-entropy":
            self.classifier = nn.Linear(_EMBEDDING, len(model.means))
        self.augment: Callable[[Tensor], Tensor] = lambda inputs: inputs
        self.first_step = 0

    def forward(self, inputs: Tensor) -> Tensor:
        return F.normalize(self.projection(self.encoder(inputs)))

    def losses(self, batch: tuple[Tensor, Tensor]) -> dict[str, Tensor]:
        inputs, labels = batch
        embeddings, temperature = self(self.augment(inputs)), self.method.temperature
        if self.method.loss == "cross-entropy":
            return {"class": F.cross_entropy(self.classifier(embeddings) / temperature, labels)}
        gathered = gather_with_gradients(embeddings), gather_with_gradients(labels)
        return {"contrastive": sphere.supervised_contrastive(*gathered, temperature)}

    def configure_optimizers(self) -> Any:
        pretrained, steps = self.encoder.parameters(), self.blueprint.config.steps
        return scheduled_optimizer(self, pretrained, steps, self.method, self.first_step)
