"""The transformer that relates two features. Without positions, their order cannot matter."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shiftbench.nn import autocast

_HIDDEN = 256
_PAIRS_AT_ONCE = 2048


class _Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm, self.mlp_norm = (nn.LayerNorm(width, eps=1e-6) for _ in range(2))
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, tokens: Tensor, kept: int) -> Tensor:
        """The first `kept` of the tokens (N, 3, width), after attending to all three."""
        normed = self.attention_norm(tokens)
        parts = self.query(normed[:, :kept]), self.key(normed), self.value(normed)
        query, key, value = (p.unflatten(2, (self.heads, -1)).transpose(1, 2) for p in parts)
        mixed = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        tokens = tokens[:, :kept] + self.out(mixed)
        return tokens + self.mlp(self.mlp_norm(tokens))


class Relation(nn.Module):
    """Pairs of features (N, 2, D) to outputs (N, `outputs`), the first of which means `same`."""

    def __init__(
        self, inputs: int, width: int, depth: int, heads: int, outputs: int, dtype: torch.dtype
    ) -> None:
        super().__init__()
        self.compute_dtype = dtype
        self.embed = nn.Linear(inputs, width)
        self.token = nn.Parameter(nn.init.trunc_normal_(torch.empty(width), std=0.02))
        self.blocks: Any = nn.ModuleList(_Block(width, heads) for _ in range(depth))
        self.norm = nn.LayerNorm(width, eps=1e-6)
        self.hidden = nn.Linear(width, _HIDDEN)
        self.head = nn.Linear(_HIDDEN, outputs, bias=False)
        for layer in (module for module in self.modules() if isinstance(module, nn.Linear)):
            nn.init.trunc_normal_(layer.weight, std=0.02)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)

    @torch.no_grad()
    def start_by_comparing(self) -> None:
        """Make keys equal queries, so that attention between two images starts as their cosine.

        From independent weights, finding that out takes far more pairs than a CPU can train on.
        """
        nn.init.orthogonal_(self.embed.weight)
        for block in self.blocks[:-1]:
            block.key.weight.copy_(nn.init.orthogonal_(block.query.weight, 0.5))

    def represent(self, embedded: Tensor) -> Tensor:
        """The head's hidden layer, before its ReLU, for pairs that went through `embed`."""
        tokens = torch.cat([self.token.expand(len(embedded), 1, -1), embedded], 1)
        with autocast(tokens.device, self.compute_dtype):
            for block in self.blocks:
                tokens = block(tokens, 1 if block is self.blocks[-1] else 3)
        return self.hidden(self.norm(tokens[:, 0]))

    def forward(self, pairs: Tensor) -> Tensor:
        return self.head(self.represent(self.embed(pairs)).relu())

    def similarities(self, features: Tensor, prototypes: Tensor) -> Tensor:
        """The `same` output (N, K) for each feature (N, D) with each prototype (K, D)."""
        others, rows = self.embed(prototypes), []
        for own in self.embed(features).split(max(1, _PAIRS_AT_ONCE // len(others))):
            grid = torch.stack(torch.broadcast_tensors(own[:, None], others), 2).flatten(0, 1)
            rows.append(self.head(self.represent(grid).relu())[:, 0].view(len(own), -1))
        return torch.cat(rows)
