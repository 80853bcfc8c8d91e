"""The ERM classifier and its one stage."""

from typing import Any

from torch import Tensor, nn

from shiftbench.blueprint import Blueprint
from shiftbench.data import Batch
from shiftbench.nn import Augment, scheduled_optimizer
from shiftbench.stages import Fit, Stage
from shiftbench.tasks import ClassificationDataModule, ClassificationModule


class ERMModule(ClassificationModule):
    """A backbone and a linear head, trained by cross-entropy."""

    class_specific = ("head",)

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        method = blueprint.method
        self.encoder = blueprint.encoder()
        self.head = nn.Linear(self.encoder.width, len(blueprint.classes))
        # A random head would send noise into the pretrained layers on the first steps.
        nn.init.normal_(self.head.weight, std=1e-3)
        self.augment = Augment(
            blueprint.config.image_size,
            **method.model_dump(include={"min_area", "flip", "jitter", "hue", "grey"}),
        )
        if method.freeze_bn:
            self.encoder.freeze_batch_norm(weights=False)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.encoder(images))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        logits = self(self.augment(batch.images))
        return {"class": self.cross_entropy(logits, batch.labels, self.blueprint.method.smoothing)}

    def configure_optimizers(self) -> Any:
        pretrained = self.encoder.parameters()
        return scheduled_optimizer(self, pretrained, self.total_steps, self.blueprint.method)


def build(blueprint: Blueprint) -> list[Stage]:
    """Train on batches that draw equally from every source domain."""
    return [Fit(name="erm", module=lambda c: c.create(ERMModule), data=ClassificationDataModule)]
