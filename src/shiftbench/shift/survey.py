"""A labelled source and an unlabelled target, seen through the same frozen features."""

from collections.abc import Callable
from functools import cached_property
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from shiftbench.config import Unknowns
from shiftbench.data import ImageSet
from shiftbench.nn import class_means, logistic_regression
from shiftbench.nn.linear import covariance_power
from shiftbench.shift.graph import NeighbourGraph, nearest
from shiftbench.shift.unknowns import familiarity, find

PENALTY, ITERATIONS = 1e-2, 40
# The means differ by the shift, but also by the mix of classes, which must not be removed.
CENTRING = 2 / 3
MOST_TARGET_IMAGES = 20_000
_NEIGHBOURS = 15
_WHITENING_RIDGE, _WITHIN_CLASS_RIDGE = 3, 1
FROM_NEIGHBOURS, _EVENING = 0.9, 0.2
_BLIND, _CLEAR = 0.15, 0.45
_LEAST_SEPARABILITY, _MOST_TO_SEPARATE = 0.6, 2000


class Survey:
    """What can be said of a target before any method is chosen. Every figure is made on first use.

    Args:
        domains: Each source feature's domain.
        unknowns: Whether the target holds other classes.

    Attributes:
        source: Unit features (N, D), less their domain's offset from the other source domains.
        target: Unit features (M, D).
        means: The source's class means (C, D).
        density: From 0 to 1, if a target class has enough images to fill a neighbourhood.
        gap: The target's mean less the source's (D,).
    """

    def __init__(
        self,
        source: Tensor,
        labels: Tensor,
        domains: Tensor,
        target: Tensor,
        classes: int,
        unknowns: Unknowns = "auto",
    ) -> None:
        source, self.target = F.normalize(source.float()), F.normalize(target.float())
        self.labels, self.classes, self._unknowns, self._seen = labels, classes, unknowns, source
        residuals = source - class_means(source, labels, classes)[labels]
        self.source = source - class_means(residuals, domains, int(domains.max()) + 1)[domains]
        self.means = class_means(self.source, labels, classes)
        self.density = min(1, len(target) / classes / _NEIGHBOURS)
        self.gap = self.target.mean(0) - self.source.mean(0)

    @classmethod
    def of(
        cls,
        embed: Callable[[ImageSet], Tensor],
        source: ImageSet,
        target: ImageSet,
        unknowns: Unknowns,
    ) -> Self:
        """A survey of the source and of the first target images, which are a random draw."""
        surveyed = target.subset(range(len(target))[:MOST_TARGET_IMAGES])
        return cls(
            embed(source),
            source.labels,
            source.domains,
            embed(surveyed),
            len(source.classes),
            unknowns,
        )

    @cached_property
    def head(self) -> tuple[Tensor, Tensor]:
        """The weight and bias of a linear classifier of `source`."""
        return logistic_regression(self.source, self.labels, self.classes, PENALTY, ITERATIONS)

    def _graph_damping(self, nuisance: Tensor, ridge: float) -> NeighbourGraph:
        points = (self.target - self.target.mean(0)) @ covariance_power(nuisance, -0.5, ridge)
        return NeighbourGraph(points, min(_NEIGHBOURS, max(2, len(points) // self.classes)))

    @cached_property
    def graph(self) -> NeighbourGraph:
        """The target's neighbours. Its widest directions are damped, since they are often style."""
        return self._graph_damping(self.target, _WHITENING_RIDGE)

    @cached_property
    def _class_graph(self) -> NeighbourGraph:
        """The same, damping only what varies within the classes that `graph` suggests."""
        labels = self.first_shares.argmax(1)
        means = class_means(self.target, labels, self.classes)
        return self._graph_damping(self.target - means[labels], _WITHIN_CLASS_RIDGE)

    @cached_property
    def away_from_source(self) -> Tensor:
        """The share (M, 1) of a target image's nearest images that are the target's too."""
        own, others = (nearest(self.target, part, 6)[0] for part in (self.target, self._seen))
        joined = torch.cat([own[:, 1:], others], 1)
        places = joined.topk(min(5, joined.shape[1])).indices
        return (places < own.shape[1] - 1).float().mean(1, keepdim=True)

    def smooth(self, logits: Tensor, graph: NeighbourGraph | None = None) -> Tensor:
        """Class shares (M, C) after propagation. An image among source images keeps its own."""
        share = FROM_NEIGHBOURS * self.density * self.away_from_source.sqrt()
        shares = (graph or self._class_graph).spread(logits.softmax(1), share)
        # Propagation favours large classes; a little of that is taken back.
        return F.normalize(
            shares / shares.mean(0).clamp(min=1e-6) ** (_EVENING * self.density), p=1
        )

    def logits(self, centring: float = CENTRING) -> Tensor:
        """The source classifier's (M, C), of the target less a share of the `gap`."""
        return F.linear(self.target - centring * self.gap, *self.head)

    @cached_property
    def first_shares(self) -> Tensor:
        """Class shares (M, C), propagated over `graph`."""
        return self.smooth(self.logits(), self.graph)

    @cached_property
    def refined_shares(self) -> Tensor:
        """Class shares (M, C), propagated over the graph that `first_shares` refine."""
        return self.smooth(self.logits())

    @cached_property
    def grasp(self) -> float:
        """From 0, if no target image points towards a class, to 1 if a tenth of them clearly do."""
        cosines = F.normalize(self.target - self.target.mean(0)) @ self.directions.T
        raw = self.centred(self.target) @ self.directions.T  # For a target of one class.
        best = max(part.amax(1).quantile(0.9).item() for part in (cosines, raw))
        return min(1, max(0, (best - _BLIND) / (_CLEAR - _BLIND)))

    @property
    def sees_classes(self) -> bool:
        """Whether the features show the classes in the target at all. If not, all else is noise."""
        return self.grasp > 0.5

    @cached_property
    def nearness_to_source(self) -> Tensor:
        """Each target image's cosine (M,) with the source image that is most like it."""
        return nearest(self.target, self._seen, 1)[0][:, 0]

    @cached_property
    def separability(self) -> float:
        """The balanced accuracy of telling target from source images: 0.5 means no shift."""
        count = min(len(self._seen), len(self.target), _MOST_TO_SEPARATE) // 2
        if not count:
            return 1.0
        points = torch.stack([self._seen[: 2 * count], self.target[: 2 * count]], 1)
        first, second = points.flatten(0, 1).chunk(2)
        sides = torch.arange(2).repeat(count)
        right = [
            F.linear(test, *logistic_regression(train, sides, 2, PENALTY, ITERATIONS)).argmax(1)
            == sides
            for train, test in ((first, second), (second, first))
        ]
        return torch.cat(right).float().mean().item()

    @property
    def shifted(self) -> bool:
        """Whether the target can be told from the source."""
        return self.separability > _LEAST_SEPARABILITY

    @cached_property
    def groups(self) -> Tensor:
        """Each target image's community (M,)."""
        return self.graph.communities()

    def centred(self, points: Tensor, offset: Tensor | None = None) -> Tensor:
        """Target points as directions from the source's mean, less an `offset` or the usual."""
        offset = CENTRING * self.gap if offset is None else offset
        return F.normalize(points - offset - self.source.mean(0))

    @cached_property
    def directions(self) -> Tensor:
        """The classes' directions (C, D) from the source's mean."""
        return F.normalize(self.means - self.source.mean(0))

    @cached_property
    def familiarity(self) -> Tensor:
        """How well each target image's wider neighbourhood (M,) matches a class."""
        return familiarity(self)

    @cached_property
    def unknown(self) -> Tensor:
        """Which target images (M,) seem to be of other classes."""
        return find(self, self._unknowns)
