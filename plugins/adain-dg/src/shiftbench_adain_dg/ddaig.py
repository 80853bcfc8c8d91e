"""DDAIG: perturbations that keep an image's class and hide its domain (Zhou et al., 2020)."""

import copy
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shiftbench.data import Batch
from shiftbench.nn import autocast
from shiftbench.stages import StageContext
from shiftbench_adain_dg.functional import scale_gradient, with_fixed_weights
from shiftbench_adain_dg.module import Baseline

_WARM_UP = 3 / 25


def _normalised(inputs: int, outputs: int, side: int = 3) -> list[nn.Module]:
    layer = nn.Conv2d(inputs, outputs, side, padding=side // 2, padding_mode="reflect", bias=False)
    # One group for each channel is instance norm, with a kernel that keeps channels last.
    return [layer, nn.GroupNorm(outputs, outputs, affine=False)]


class Perturber(nn.Module):
    """Images (N, 3, H, W) to perturbations within ±1."""

    def __init__(self, width: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.compute_dtype = dtype
        self.stem = nn.Sequential(*_normalised(3, width), nn.ReLU())
        self.blocks = nn.ModuleList(
            nn.Sequential(*_normalised(width, width), nn.ReLU(), *_normalised(width, width))
            for _ in range(3)
        )
        fusion = (*_normalised(2 * width, width, 1), nn.ReLU())
        self.out = nn.Sequential(*fusion, nn.Conv2d(width, 3, 1), nn.Tanh())

    def forward(self, images: Tensor) -> Tensor:
        with autocast(images.device, self.compute_dtype):
            maps = self.stem(images)
            for block in self.blocks:
                maps = maps + block(maps)
            context = maps.mean((2, 3), keepdim=True).expand_as(maps)
            return self.out(torch.cat([maps, context], 1)).float()


class DDAIG(Baseline):
    """The classifier, the domain network and the perturber, each with its own loss in one step."""

    def prepare(self, context: StageContext) -> None:
        super().prepare(context)
        blueprint = self.blueprint
        domain_head = nn.Linear(self.encoder.width, len(blueprint.domains))
        self.domain_network = nn.Sequential(copy.deepcopy(self.encoder), domain_head)
        self.perturber = Perturber(self.method.perturber_width, blueprint.dtype)

    def pretrained_parameters(self) -> Iterator[nn.Parameter]:
        yield from self.encoder.parameters()
        yield from self.domain_network[0].parameters()

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        images, labels = self.augment(batch.images), batch.labels
        perturbed = images + self.method.perturbation * self.perturber(images)
        if self.global_step < _WARM_UP * self.total_steps:
            share, logits = 0.0, with_fixed_weights(self, perturbed)
            kept = F.cross_entropy(logits, labels)
        else:
            # The classifier takes half of this term's gradient, and the perturber all of it.
            share, logits = 0.5, self(scale_gradient(perturbed, 2))
            kept = share * F.cross_entropy(logits, labels)
        guesses = with_fixed_weights(self.domain_network, perturbed)
        return {
            "class": (1 - share) * self.class_loss(self(self.stylize(images)), labels),
            "perturbed_class": kept,
            "perturbed_domain": -F.cross_entropy(guesses, batch.domains),
            "domain": F.cross_entropy(self.domain_network(images), batch.domains),
        }
