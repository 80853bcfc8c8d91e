"""The first labels: the source model's, agreed among neighbouring target images."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shiftbench.nn import batch_statistics, covariance_power
from shiftbench.shift import NeighbourGraph
from shiftbench.stages import StageContext
from shiftbench.tasks import ClassifierModule

_STATISTICS_IMAGES, _STATISTICS_BATCH = 512, 64
_FROM_NEIGHBOURS, _SPREADING_STEPS = 0.98, 100


def among_neighbours(logits: Tensor, views: list[Tensor], neighbours: int) -> Tensor:
    """Logits (N, C) after spreading their shares over the graph of some features (N, D).

    Each view is half whitened, since fine-tuning leaves most variance in the model's own answer.
    """
    whitened = [F.normalize((v - v.mean(0)) @ covariance_power(v, -0.25, 1e-4)) for v in views]
    graph = NeighbourGraph(torch.cat(whitened, 1), neighbours)
    shares = graph.spread(logits.softmax(1), _FROM_NEIGHBOURS, _SPREADING_STEPS).clamp(min=1e-12)
    return (shares / shares.mean(0).sqrt()).log()  # Spreading favours the large classes.


class _Views(nn.Module):
    def __init__(self, model: ClassifierModule) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        features, earlier = self.model.encoder.with_earlier_stage(images)
        return torch.cat([self.model.head(features), features, earlier], 1)


@torch.no_grad()
def _take_target_statistics(context: StageContext, model: ClassifierModule) -> None:
    chosen = torch.arange(len(context.target))[:_STATISTICS_IMAGES]
    for count, indices in enumerate(chosen.tensor_split(-(-len(chosen) // _STATISTICS_BATCH)), 1):
        with batch_statistics(model.eval(), momentum=1 / count):
            model(context.target.load(indices.tolist()).images.to(context.world.device))


def infer(context: StageContext, model: ClassifierModule) -> Tensor:
    """Logits (N, C) of the target. With neighbours, the model takes the target's statistics."""
    classes, target = len(context.blueprint.classes), context.target
    # A neighbourhood should be a small part of a class.
    neighbours = min(context.blueprint.method.neighbours, len(target) // (4 * classes))
    if not neighbours:
        return context.embed(model, target)
    _take_target_statistics(context, model)
    found = context.embed(_Views(model), target)
    logits, *views = found.tensor_split([classes, classes + model.encoder.width], 1)
    return context.world.from_first(among_neighbours(logits, views, neighbours))
