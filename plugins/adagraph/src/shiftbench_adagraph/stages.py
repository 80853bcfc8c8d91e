"""The source model, the graph over the known domains, and its training."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import torch

from shiftbench import InputError
from shiftbench.adaptation import SOURCE, source_stage, take_statistics
from shiftbench.blueprint import Blueprint
from shiftbench.data import BalancedSampler, Batch, ImageSet, ShiftDataModule, grouped
from shiftbench.nn import logistic_regression
from shiftbench.stages import UNADAPTED, Compute, Fit, Stage, StageContext
from shiftbench.tasks import load_weights
from shiftbench_adagraph.graph import mean_position, natural_scales
from shiftbench_adagraph.module import AdaGraph, GraphLearner

_GRAPH, _TRAIN = "graph", "train"
_IMAGES_A_NODE = 256
_LOCATOR_PENALTY, _LOCATOR_ITERATIONS = 1e-2, 100
_FEWEST_VISITS = 20


class _Node(NamedTuple):
    images: ImageSet
    labelled: bool

    def sample(self) -> ImageSet:
        return self.images.subset(range(len(self.images))[:_IMAGES_A_NODE])


def _nodes(context: StageContext) -> list[_Node]:
    """Every domain but the target. One image alone has no statistics, and makes no node."""
    nodes = [
        _Node(images.subset(members.tolist()), labelled)
        for images, labelled in ((context.source, True), (context.auxiliary, False))
        for members in grouped(images.domains)
        if len(members) > 1
    ]
    if not nodes:
        raise InputError("adagraph needs a domain of two images at least.")
    return nodes


def _connect(context: StageContext, module: AdaGraph, nodes: list[_Node]) -> None:
    method, columns = module.method, context.blueprint.config.metadata
    if not columns:
        module.edges = torch.eye(len(nodes))
        context.notes.append(
            "Without --metadata the graph has no edges, and images place a target."
        )
        return
    module.periods = torch.tensor(method.periods or [0] * len(columns), dtype=torch.float64)
    module.nodes = torch.stack([mean_position(n.images.metadata, module.periods) for n in nodes])
    given = torch.tensor(method.scales, dtype=torch.float64)
    module.scales = given if method.scales else natural_scales(module.nodes, module.periods)
    module.edges = module.edges_of(module.nodes).float()
    described = [point for point in context.target_metadata.values() if point]
    module.targets = torch.tensor(described, dtype=torch.float64)
    own = module.edges.diag().mean()
    scales = zip(columns, module.scales.tolist(), strict=True)
    context.notes.append(
        f"The graph has {len(nodes)} nodes, which weigh themselves {own:.0%} on average. "
        f"It divides {', '.join(f'{name} by {scale:.4g}' for name, scale in scales)}."
    )


@torch.no_grad()
def _graph(context: StageContext) -> AdaGraph:
    """Every node starts as the source model."""
    module, nodes = context.create(AdaGraph).eval(), _nodes(context)
    load_weights(module, context.weights(SOURCE), strict=False)
    module.affine, module.statistics = module.source_vectors().repeat(len(nodes), 1, 1).chunk(2, 1)
    _connect(context, module, nodes)
    features = [context.embed(module.encoder, node.sample()) for node in nodes]
    labels = torch.repeat_interleave(torch.tensor(list(map(len, features))))
    weight, bias = logistic_regression(
        torch.cat(features), labels, len(nodes), _LOCATOR_PENALTY, _LOCATOR_ITERATIONS
    )
    module.locator = torch.cat([weight, bias[:, None]], 1)
    if module.method.settle:
        for node, affine, statistics in zip(nodes, module.affine, module.statistics, strict=True):
            classify = partial(module.classify, affine=affine, statistics=statistics)
            take_statistics(module, node.sample(), classify)
    elif (visits := context.blueprint.config.steps // len(nodes)) < _FEWEST_VISITS:
        context.notes.append(
            f"Each node is visited {visits} times, too few to forget the source's statistics. "
            "Raise --steps, or use --method.settle."
        )
    return module


class _NodeBatches(ShiftDataModule):
    """The nodes take turns, whatever their size, in a new order each round."""

    def __init__(self, context: StageContext) -> None:
        super().__init__(context.validation)
        self._nodes, size = _nodes(context), context.blueprint.config.batch_size
        self._turns = BalancedSampler(torch.zeros(len(self._nodes)), 1, context.seed)
        self._samplers = [
            BalancedSampler(torch.zeros(len(node.images)), size, context.seed)
            for node in self._nodes
        ]

    def batch(self, step: int) -> tuple[int, bool, Batch]:
        (place,) = self._turns(step)
        images, labelled = self._nodes[place]
        chosen = self._samplers[place](step // len(self._nodes))
        return place, labelled, images.load(self.share(chosen))


def _learner(context: StageContext) -> GraphLearner:
    module = context.restore(_GRAPH, GraphLearner)
    module.free_affine()
    return module


def _candidates(context: StageContext) -> Iterator[tuple[str, AdaGraph]]:
    module = context.restore(_GRAPH, AdaGraph)
    module.statistics[:] = module.source_vectors()[2:]
    yield UNADAPTED, module
    yield "graph", context.restore(_TRAIN, AdaGraph)


def build(blueprint: Blueprint) -> list[Stage]:
    """No stage sees a target image."""
    columns = len(blueprint.config.metadata)
    for name in ("scales", "periods"):
        if len(getattr(blueprint.method, name)) not in (0, columns):
            raise InputError(
                f"--method.{name} needs a value for each of {columns} --metadata columns."
            )
    return [
        source_stage(blueprint),
        Compute(name=_GRAPH, run=_graph),
        Fit(name=_TRAIN, module=_learner, data=_NodeBatches),
        Compute(name="choose", run=lambda context: context.choose(_candidates(context))),
    ]
