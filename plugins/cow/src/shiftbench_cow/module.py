"""A contrastive embedding, with prototypes and a radius around them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from shiftbench.blueprint import Blueprint
from shiftbench.data import Batch
from shiftbench.nn import Augment, gather_with_gradients, scheduled_optimizer
from shiftbench.nn.sphere import distances, projection_head, supervised_contrastive
from shiftbench.recipes import OptimizerConfig
from shiftbench.tasks import OpenWorldModule
from shiftbench_cow.config import COWConfig

_EMBEDDING = 128
_WEIGHT_DECAY = 1e-6


class COWModule(OpenWorldModule):
    """`forward` gives unit vectors. Familiarity is minus the distance to the nearest prototype.

    Attributes:
        means: Each class's mean embedding.
        memory_images: With `memory_labels`, the replay memory, which later runs build on.
        first_classes: The size of the first episode, which the learning rate is relative to.
        is_separated: The stopping rule's test, which the running episode provides.
    """

    class_specific = ("means", "learned", "memory_images", "memory_labels", "first_classes")
    means: Tensor
    memory_images: Tensor
    memory_labels: Tensor
    first_classes: Tensor
    is_separated: Callable[[], bool]

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.method: COWConfig = blueprint.method
        pretrained = blueprint.pretrained and self.method.pretrained
        self.encoder = replace(blueprint, pretrained=pretrained).encoder()
        self.projection = projection_head(self.encoder.width, _EMBEDDING)
        options = self.method.model_dump(include={"min_area", "flip", "jitter", "hue"})
        self.augment = Augment(
            blueprint.config.image_size, grey=0.2, jitter_probability=0.8, **options
        )
        self.register_buffer("means", torch.zeros(len(blueprint.classes), _EMBEDDING).double())
        self.register_buffer("memory_images", torch.empty(0, dtype=torch.uint8))
        self.register_buffer("memory_labels", torch.empty(0, dtype=torch.long))
        self.register_buffer("first_classes", torch.tensor(0))

    def forward(self, images: Tensor) -> Tensor:
        return F.normalize(self.projection(self.encoder(images)))

    def familiarities(self, images: Tensor) -> Tensor:
        return -distances(self(images), self.means)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        views = self(self.augment(batch.images.repeat(2, 1, 1, 1)))
        gathered = gather_with_gradients(views), gather_with_gradients(batch.labels.repeat(2))
        return {"contrastive": supervised_contrastive(*gathered, self.method.temperature)}

    def after_step(self) -> None:
        beyond = self.global_step - self.blueprint.config.steps
        if beyond >= 0 and beyond % self.method.check_every == 0:
            self.trainer.should_stop = self.is_separated()
            self.train()

    def configure_optimizers(self) -> Any:
        growth = int(self.learned.sum()) / int(self.first_classes)
        warmup = self.method.warmup_steps if growth == 1 else 0
        config = OptimizerConfig(
            optimizer=self.method.optimizer,
            lr=self.method.lr * growth,
            head_lr_factor=self.method.head_lr_factor,
            weight_decay=_WEIGHT_DECAY,
            schedule="constant",
            warmup=min(warmup / self.total_steps, 0.5),
        )
        return scheduled_optimizer(self, self.encoder.parameters(), self.total_steps, config)
