"""A normalising flow over features (after Zhang et al., 2020)."""

import torch
from torch import Tensor, nn

_CLAMP = 3
_TWO_OVER_PI = 0.636


class _Affine(nn.Module):
    """Scales and shifts one half of a vector by what an MLP makes of the other."""

    def __init__(self, given: int, changed: int, width: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs in (given, width, width):
            layers += [nn.Linear(inputs, width), nn.ReLU()]
        last = nn.Linear(width, 2 * changed)
        for parameter in last.parameters():
            nn.init.zeros_(parameter)  # The flow starts as the identity.
        self.mlp = nn.Sequential(*layers, last)

    def forward(self, changed: Tensor, given: Tensor) -> tuple[Tensor, Tensor]:
        raw, shift = self.mlp(given).chunk(2, 1)
        scale = _CLAMP * _TWO_OVER_PI * torch.atan(raw / _CLAMP)
        return changed * scale.exp() + shift, scale.sum(1)


class Flow(nn.Module):
    """Affine coupling blocks. The output is the log density, less its constant."""

    permutations: Tensor

    def __init__(self, dimension: int, blocks: int, width: int) -> None:
        super().__init__()
        self.halves = first, second = dimension // 2, dimension - dimension // 2
        self.firsts = nn.ModuleList(_Affine(second, first, width) for _ in range(blocks))
        self.seconds = nn.ModuleList(_Affine(first, second, width) for _ in range(blocks))
        orders = torch.stack([torch.randperm(dimension) for _ in range(blocks)])
        self.register_buffer("permutations", orders)

    def transform(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The mapped features (N, D), and the log determinant (N,) of the map's Jacobian."""
        total = features.new_zeros(len(features))
        for order, first, second in zip(self.permutations, self.firsts, self.seconds, strict=True):
            left, right = features[:, order].split(self.halves, 1)
            left, left_scale = first(left, right)
            right, right_scale = second(right, left)
            features, total = torch.cat([left, right], 1), total + left_scale + right_scale
        return features, total

    def forward(self, features: Tensor) -> Tensor:
        mapped, log_determinant = self.transform(features)
        return log_determinant - mapped.square().sum(1) / 2
