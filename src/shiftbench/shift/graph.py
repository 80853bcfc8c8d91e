"""The graph of an image set's nearest neighbours."""

import torch
import torch.nn.functional as F
from torch import Tensor

_ROWS = 1024
_ONE_SIDED = 0.1


def nearest(queries: Tensor, others: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The largest dot products (N, count) of each query with `others`, and their places."""
    parts = [(rows @ others.T).topk(min(count, len(others))) for rows in queries.split(_ROWS)]
    return torch.cat([part.values for part in parts]), torch.cat([part.indices for part in parts])


def _summed(
    rows: Tensor, columns: Tensor, weights: Tensor, size: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The edges, with parallel ones added together, in the order of their rows."""
    codes, places = (rows * size + columns).unique(return_inverse=True)
    return codes // size, codes % size, weights.new_zeros(len(codes)).index_add_(0, places, weights)


class NeighbourGraph:
    """Edges between points (N, D) with a small angle. Near and mutual neighbours weigh most."""

    def __init__(self, points: Tensor, neighbours: int) -> None:
        self.size, points = len(points), F.normalize(points)
        _, found = nearest(points, points, neighbours + 1)
        # Each point's first neighbour is itself, which it keeps only if it has no other.
        found = found[:, 1:] if self.size > 1 else found
        rows, columns = torch.arange(self.size).repeat_interleave(found.shape[1]), found.flatten()
        by_rank = (1 / torch.arange(2.0, found.shape[1] + 2)).repeat(self.size)
        ends = torch.cat([rows, columns]), torch.cat([columns, rows])
        self._rows, self._columns, out = _summed(
            *ends, F.pad(by_rank, (0, len(by_rank))), self.size
        )
        back = _summed(*ends, F.pad(by_rank, (len(by_rank), 0)), self.size)[2]
        weights = _ONE_SIDED * (out + back) + (1 - 2 * _ONE_SIDED) * (out * back).sqrt()
        self._weights = (
            weights / weights.new_zeros(self.size).index_add_(0, self._rows, weights)[self._rows]
        )
        self._starts = torch.searchsorted(self._rows, torch.arange(self.size))

    def average(self, values: Tensor) -> Tensor:
        """The mean of each point's neighbours' values (N, K)."""
        return F.embedding_bag(
            self._columns, values, self._starts, mode="sum", per_sample_weights=self._weights
        )

    def spread(self, values: Tensor, share: float | Tensor, steps: int = 30) -> Tensor:
        """Label propagation: a point takes a `share` from its neighbours, the rest from itself."""
        spread, own = values, (1 - share) * values
        for _ in range(steps):
            spread = share * self.average(spread) + own
        return spread

    def modularity(self, labels: Tensor) -> float:
        """How much more often than by chance neighbours share one of these labels (N,)."""
        agreeing = self._weights[labels[self._rows] == labels[self._columns]].sum() / self.size
        return (agreeing - (labels.unique(return_counts=True)[1] / self.size).square().sum()).item()

    def communities(self) -> Tensor:
        """Each point's group (N,), numbered from 0.

        Two groups merge while each is the other's densest link, and that is denser than chance.
        """
        groups, size = torch.arange(self.size), self.size
        rows, columns = (
            torch.cat([self._rows, self._columns]),
            torch.cat([self._columns, self._rows]),
        )
        weights = self._weights.double().repeat(2)
        while True:
            rows, columns, weights = _summed(rows, columns, weights, size)
            degrees, own = weights.new_zeros(size).index_add_(0, rows, weights), torch.arange(size)
            density = (
                weights * degrees.sum() / (degrees[rows] * degrees[columns]) * (rows != columns)
            )
            best = density.new_zeros(size).scatter_reduce_(0, rows, density, "amax")
            chosen = (density == best[rows]) & (density > 1)
            partner = own.scatter_reduce(
                0, rows[chosen], columns[chosen], "amin", include_self=False
            )
            kept, merged = (
                own.minimum(partner).where(partner[partner] == own, own).unique(return_inverse=True)
            )
            if len(kept) == size:
                return groups
            groups, rows, columns, size = merged[groups], merged[rows], merged[columns], len(kept)
