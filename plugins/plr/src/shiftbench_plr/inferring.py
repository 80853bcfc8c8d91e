"""The first labels, and the graph over which neighbouring target images agree on theirs."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shiftbench.adaptation import take_statistics
from shiftbench.nn import covariance_power
from shiftbench.shift import NeighbourGraph
from shiftbench.stages import StageContext
from shiftbench.tasks import ClassifierModule

_FROM_NEIGHBOURS, _SPREADING_STEPS, _SHARPENING = 0.98, 100, 3

Agreement = Callable[[Tensor], Tensor]


def graph_of(views: list[Tensor], neighbours: int) -> NeighbourGraph:
    """Of several features (N, D), half whitened: training leaves most variance in the answer."""
    whitened = [F.normalize((v - v.mean(0)) @ covariance_power(v, -0.25, 1e-4)) for v in views]
    return NeighbourGraph(torch.cat(whitened, 1), neighbours)


def among_neighbours(graph: NeighbourGraph, logits: Tensor) -> Tensor:
    """Logits (N, C) after their shares have spread over the graph."""
    shares = graph.spread(logits.cpu().softmax(1), _FROM_NEIGHBOURS, _SPREADING_STEPS) + 1e-12
    # Spreading flattens the shares, and favours the large classes.
    return _SHARPENING * (shares / shares.mean(0).sqrt()).log().to(logits.device)


class _Views(nn.Module):
    def __init__(self, model: ClassifierModule) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        encoder = self.model.encoder
        last, (earlier, _) = encoder.intermediates(images, indices=2)
        features = encoder.net.forward_head(last.float())
        return torch.cat([self.model.head(features), features, earlier.float().mean((2, 3))], 1)


def infer(context: StageContext, model: ClassifierModule) -> tuple[Tensor, Agreement]:
    """The target's logits (N, C), and what neighbours make of such logits.

    With neighbours, the model first takes the target's batch-norm statistics.
    """
    classes, target = len(context.blueprint.classes), context.target
    # A neighbourhood must be a small part of a class.
    neighbours = min(context.blueprint.method.neighbours, len(target) // (4 * classes))
    if not neighbours:
        return context.embed(model, target), lambda logits: logits
    take_statistics(model, target)
    found = context.embed(_Views(model), target)
    logits, *views = found.tensor_split([classes, classes + model.encoder.width], 1)
    return logits, partial(among_neighbours, context.world.from_first(graph_of(views, neighbours)))
