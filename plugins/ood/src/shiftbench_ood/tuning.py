"""Fine-tuning the backbone with a linear head, and the flow beside it."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from shiftbench.blueprint import Blueprint
from shiftbench.data import Batch
from shiftbench.nn import Augment, scheduled_optimizer
from shiftbench.tasks import OpenSetModule
from shiftbench_ood.flow import Flow


def new_flow(blueprint: Blueprint, dimension: int) -> Flow | None:
    """The flow, if it is among the scorers."""
    method = blueprint.method
    return (
        Flow(dimension, method.flow_blocks, method.flow_width) if "flow" in method.chosen else None
    )


class Tuner(OpenSetModule):
    """Cross-entropy on the known classes. The flow learns from detached features."""

    class_specific = ("head", "flow")

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.encoder = blueprint.encoder()
        self.head = nn.Linear(self.encoder.width, len(blueprint.classes))
        nn.init.normal_(self.head.weight, std=1e-3)
        self.flow = new_flow(blueprint, self.encoder.width)
        size, flip = blueprint.config.image_size, blueprint.method.flip
        self.augment = Augment(size, min_area=0.8, flip=flip, jitter=0.4, hue=0.4, grey=0.1)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        features = self.encoder(self.augment(batch.images))
        terms = {"class": F.cross_entropy(self.head(features), batch.labels)}
        if self.flow is not None:
            terms["flow"] = -self.flow(features.detach()).mean() / features.shape[1]
        return terms

    def recognise(self, images: Tensor) -> tuple[Tensor, Tensor]:
        scores, closest = self.head(self.encoder(images)).max(1)
        return closest, scores

    def configure_optimizers(self) -> Any:
        pretrained = self.encoder.parameters()
        return scheduled_optimizer(self, pretrained, self.total_steps, self.blueprint.method)
