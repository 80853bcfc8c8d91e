"""Exact k-th nearest neighbours in bounded memory.

A fast, rough product proposes candidates, whose distances are then computed directly. A bound on
the rough product's error proves that no other point could be nearer; the few queries for which it
cannot are searched again at higher precision.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from shiftbench.nn import euclidean_distances, has_native_bf16

_SUPPORT_BLOCK, _QUERY_BLOCK, _GROUP = 65_536, 256, 16
_VALUES_A_GATHER = 2**20
_BIAS_COLUMNS = 2


def kth_nearest(queries: Tensor, support: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Each query's nearest support row (N,), and its squared distance to the k-th nearest (N,)."""
    if not 1 <= k <= len(support):
        raise ValueError(f"k is {k}, but there are {len(support)} support features")
    if torch.compiler.is_exporting():  # The search below branches on its data.
        found, order = euclidean_distances(queries, support).topk(k, largest=False)
        return order[:, 0], found[:, -1].square().float()
    nearest = queries.new_zeros(len(queries), dtype=torch.long)
    distances = queries.new_zeros(len(queries))
    doubtful = torch.arange(len(queries), device=queries.device)
    rough = [torch.bfloat16] if has_native_bf16(queries.device) else []
    for dtype in (*rough, torch.float32, torch.float64):
        if len(doubtful):
            part = queries[doubtful]
            candidates, others = _propose(part, support, min(2 * k + 14, len(support)), dtype)
            found, order = _distances(part, support, candidates).topk(k, largest=False)
            nearest[doubtful] = candidates.gather(1, order[:, :1])[:, 0]
            distances[doubtful] = found[:, -1]
            doubtful = doubtful[found[:, -1] > others]
    return nearest, distances


def _distances(queries: Tensor, support: Tensor, candidates: Tensor) -> Tensor:
    rows = max(1, _VALUES_A_GATHER // (candidates.shape[1] * support.shape[1]))
    blocks = zip(queries.split(rows), candidates.split(rows), strict=True)
    return torch.cat([F.embedding(c, support).sub_(q[:, None]).square_().sum(2) for q, c in blocks])


def _largest(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`topk` by rows, sorting only the groups of columns whose maxima are highest."""
    rows, columns = scores.shape
    groups = columns // _GROUP
    if groups <= count:
        return scores.topk(min(count, columns), sorted=False)
    maxima = scores[:, : groups * _GROUP].unflatten(1, (_GROUP, groups)).amax(1)
    members = groups * torch.arange(_GROUP, device=scores.device)
    chosen = (maxima.topk(count, sorted=False).indices[:, :, None] + members).flatten(1)
    left_over = torch.arange(groups * _GROUP, columns, device=scores.device).expand(rows, -1)
    chosen = torch.cat([chosen, left_over], 1)
    values, places = scores.gather(1, chosen).topk(count, sorted=False)
    return values, chosen.gather(1, places)


def _propose(
    queries: Tensor, support: Tensor, count: int, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """Candidates (N, count), and a squared distance (N,) that every other support row reaches.

    With both sides centred, |q - s|^2 = |q|^2 + c - 2 * (q.s + (c - |s|^2) / 2). The bracket is one
    product, with its constant in two further columns: a rounded part and a remainder.
    """
    wide = torch.promote_types(dtype, torch.float32)
    sample = support[:: max(1, len(support) // 1024)].to(wide)
    centre = sample.mean(0)
    typical = (sample - centre).square().sum(1).mean()
    centred = queries - centre
    rounded = F.pad(centred.to(dtype), (0, _BIAS_COLUMNS), value=1)
    values = rounded.new_full((len(queries), count), -torch.inf)
    indices = queries.new_zeros((len(queries), count), dtype=torch.long)
    longest = worst_rounding = centre.new_zeros(())
    for start in range(0, len(support), _SUPPORT_BLOCK):
        parts = []
        for piece in support[start : start + _SUPPORT_BLOCK].split(_QUERY_BLOCK * 4):
            piece = piece - centre
            lengths, coarse = piece.norm(dim=1, keepdim=True), piece.to(dtype)
            bias = (typical - lengths.square()) / 2
            parts.append(torch.cat([coarse, bias.to(dtype), (bias - bias.to(dtype)).to(dtype)], 1))
            longest = longest.maximum(lengths.max())
            worst_rounding = worst_rounding.maximum(piece.sub_(coarse).norm(dim=1).max())
        block = torch.cat(parts)
        for first in range(0, len(queries), _QUERY_BLOCK):
            rows = slice(first, first + _QUERY_BLOCK)
            found, places = _largest(rounded[rows] @ block.T, count)
            values[rows], kept = torch.cat([values[rows], found], 1).topk(count, sorted=False)
            indices[rows] = torch.cat([indices[rows], places + start], 1).gather(1, kept)
    if count == len(support):
        return indices, centred.new_full((len(queries),), torch.inf)
    lengths, least = centred.norm(dim=1), values.amin(1).to(wide)
    query_rounding = (centred - rounded[:, :-_BIAS_COLUMNS]).norm(dim=1)
    inputs = query_rounding * longest + (lengths + query_rounding) * worst_rounding
    sums = support.shape[1] * torch.finfo(wide).eps * (lengths + longest).square()
    error = inputs + sums + torch.finfo(dtype).eps * least.abs()
    return indices, lengths.square() + typical - 2 * (least + error)
