"""A labelled source and an unlabelled target, seen through the same frozen features."""

from collections.abc import Callable, Sequence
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

PENALTY, ITERATIONS = 1e-2, 40
# The means differ by the shift, but also by the mix of classes, which must not be removed.
CENTRING = 2 / 3
MOST_TARGET_IMAGES = 20_000
_NEIGHBOURS = 15
_WHITENING_RIDGE, _WITHIN_CLASS_RIDGE = 3, 1
_FROM_NEIGHBOURS, _EVENING = 0.9, 0.2
_FAMILIAR = 0.8
_LEAST_STRANGENESS = 0.04
_LEAST_GROUP, _SMALL_TARGET, _SMALL_CLASS = 5, 100, 5
_APART = 0.8
_BLIND, _CLEAR = 0.15, 0.45
_WEIGHT_OF_GROUPS, _BORDER = 0.4, 0.15
_SHARPENING = 1.5
_LEAST_GAIN = 0.002
_LEAST_SEPARABILITY, _MOST_TO_SEPARATE = 0.6, 2000


def otsu_share(scores: Tensor) -> Tensor:
    """The share of scores (N,) below the threshold that parts them best (Otsu, 1979)."""
    sums = (scores - scores.mean()).sort().values.cumsum(0)
    below = torch.arange(1, len(scores) + 1)
    between = sums.square() / (below * (len(scores) - below)).clamp(min=1)
    return below[between.argmax()] / len(scores)


def _likeness(cosines: Tensor, best_of: int) -> Tensor:
    """Each row's best cosine (N, C), as a share of what that class's `best_of` matches reach."""
    best = cosines.topk(min(best_of, len(cosines)), 0).values.mean(0)
    # A class that the target lacks has no good match to compare with.
    return (cosines / best.clamp(min=max(0.4 * best.median().item(), 1e-3))).amax(1)


class Survey:
    """What can be said of a target before any method is chosen. Every figure is made on first use.

    Args:
        domains: Each source feature's domain.
        unknowns: Whether the target holds other classes.

    Attributes:
        source: Unit features (N, D), less their domain's offset from the other source domains.
        target: Unit features (M, D).
        means: The source's class means (C, D).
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
        # With few images a class, most neighbours are of other classes.
        self._density = min(1, len(target) / classes / _NEIGHBOURS)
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
        labels = self._first_shares.argmax(1)
        means = class_means(self.target, labels, self.classes)
        return self._graph_damping(self.target - means[labels], _WITHIN_CLASS_RIDGE)

    @cached_property
    def _away_from_source(self) -> Tensor:
        """The share (M, 1) of each target image's nearest images that are the target's too."""
        own, others = (nearest(self.target, part, 6)[0] for part in (self.target, self._seen))
        joined = torch.cat([own[:, 1:], others], 1)
        places = joined.topk(min(5, joined.shape[1])).indices
        return (places < own.shape[1] - 1).float().mean(1, keepdim=True)

    def smooth(self, logits: Tensor, graph: NeighbourGraph | None = None) -> Tensor:
        """Class shares (M, C) after propagation. An image among source images keeps its own."""
        share = _FROM_NEIGHBOURS * self._density * self._away_from_source.sqrt()
        shares = (graph or self._class_graph).spread(logits.softmax(1), share)
        # Propagation favours large classes; a little of that is taken back.
        return F.normalize(shares / shares.mean(0).clamp(min=1e-6) ** (_EVENING * self._density), 1)

    def logits(self, centring: float = CENTRING) -> Tensor:
        """The source classifier's (M, C), of the target less a share of the `gap`."""
        return F.linear(self.target - centring * self.gap, *self.head)

    @cached_property
    def _first_shares(self) -> Tensor:
        return self.smooth(self.logits(), self.graph)

    @cached_property
    def _refined_shares(self) -> Tensor:
        return self.smooth(self.logits())

    @cached_property
    def _grasp(self) -> float:
        """From 0, if no target image points towards a class, to 1 if a tenth of them clearly do."""
        cosines = F.normalize(self.target - self.target.mean(0)) @ self._directions.T
        raw = self._centred(self.target) @ self._directions.T  # For a target of one class.
        best = max(part.amax(1).quantile(0.9).item() for part in (cosines, raw))
        return min(1, max(0, (best - _BLIND) / (_CLEAR - _BLIND)))

    @property
    def sees_classes(self) -> bool:
        """Whether the features show the classes in the target at all. If not, all else is noise."""
        return self._grasp > 0.5

    def estimated_accuracy(self, labels: Tensor) -> float:
        """The accuracy of predictions (M,) on images of known classes; rejections are errors."""
        # The refined graph was drawn around predicted classes, and would flatter them.
        return self._agreement(labels, self._first_shares)

    def _agreement(self, labels: Tensor, shares: Tensor) -> float:
        """Propagation flattens shares, the more the further it goes, so they are sharpened."""
        sure = ((_SHARPENING + self._density) * shares.log()).softmax(1)
        chances = F.pad(sure, (0, 1))[torch.arange(len(labels)), labels]
        chances = ((labels >= 0) / self.classes).lerp(chances, self._grasp)
        if not self.unknown.any():
            return chances.mean().item()
        known = ((self.familiarity - self.familiarity[self.unknown].max()) / _BORDER).sigmoid()
        return (chances @ known.square() / known.square().sum()).item()

    def judge(self, labels: Tensor) -> float:
        """A label-free score of predictions (M,).

        Modularity alone favours even classes, and agreement alone the default propagation.
        """
        return (self.graph.modularity(labels) + self._agreement(labels, self._refined_shares)) / 2

    def choose(self, labellings: Sequence[Tensor]) -> int:
        """The place of the best. The first, the source-only model's, stays unless it is beaten."""
        scores = list(map(self.judge, labellings))
        if self.unknown.any():
            rejecting = [place for place, labels in enumerate(labellings) if (labels < 0).any()]
            return max(rejecting, key=scores.__getitem__, default=0)
        gains = self.shifted and self.sees_classes and max(scores) > scores[0] + _LEAST_GAIN
        return scores.index(max(scores)) if gains else 0

    def coherence(self, labels: Tensor) -> float:
        """The modularity of predictions (M,) once propagated, so that smooth ones gain nothing."""
        votes = F.one_hot(labels + 1, self.classes + 1).float()
        return self.graph.modularity(self.graph.spread(votes, _FROM_NEIGHBOURS).argmax(1))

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

    def _centred(self, points: Tensor, offset: Tensor | None = None) -> Tensor:
        offset = CENTRING * self.gap if offset is None else offset
        return F.normalize(points - offset - self.source.mean(0))

    @cached_property
    def _directions(self) -> Tensor:
        return F.normalize(self.means - self.source.mean(0))

    def _group_likeness(self, offset: Tensor | None = None) -> Tensor:
        """That of each image's community (M,). A known class has one that matches it best."""
        means = class_means(self.target, self.groups, int(self.groups.max()) + 1)
        likeness = _likeness(self._centred(means, offset) @ self._directions.T, 1)
        # One that mingles with source images is of a known class, however far from its mean.
        apart = class_means(self._away_from_source, self.groups, len(means))[:, 0] > _APART
        return likeness.where(apart & (self.groups.bincount() >= _LEAST_GROUP), 1)[self.groups]

    @cached_property
    def strangeness(self) -> float:
        """How far the target's communities fall short of matching a class, at the kindest shift."""
        matched = (self.target - self.means[self._refined_shares.argmax(1)]).mean(0)
        return min(
            (_FAMILIAR - self._group_likeness(offset)).clamp(0, _FAMILIAR).mean().item()
            for offset in (None, self.gap, matched)
        )

    @cached_property
    def familiarity(self) -> Tensor:
        """How much of each image's wider neighbourhood (M,) matches a class well."""
        own, source = self._centred(self.target), F.normalize(self.source - self.source.mean(0))
        members = (source[self.labels == label] for label in range(self.classes))
        to_images = torch.stack([nearest(own, part, 3)[0].mean(1) for part in members], 1)
        to_means = self._centred(self.graph.spread(self.target, 0.8, 8)) @ self._directions.T
        cosines = (to_means + self.graph.spread(to_images, 0.8, 8)) / 2
        matching = _likeness(cosines, max(3, len(own) // self.classes // 8)) > _FAMILIAR
        return self.graph.spread(matching.float()[:, None], 0.95, 60)[:, 0]

    @cached_property
    def unknown(self) -> Tensor:
        """Which target images (M,) seem to be of other classes."""
        # Few images make for odd communities, and for class means that miss the class.
        doubt = _SMALL_TARGET / len(self.target) + _SMALL_CLASS * self.classes / len(self.source)
        least = _LEAST_STRANGENESS * (1 + doubt)
        found = self._unknowns == "auto" and self.sees_classes and self.strangeness > least
        if not found and self._unknowns != "yes":
            return torch.zeros(len(self.target), dtype=torch.bool)
        # The split of the scores takes too many for unknown, and the communities too few.
        by_groups = (self._group_likeness() < _FAMILIAR).float().mean()
        share = torch.lerp(otsu_share(self.familiarity.sqrt()), by_groups, _WEIGHT_OF_GROUPS)
        return self.familiarity < self.familiarity.quantile(share)
