"""A classifier whose batch norm aligns hidden source domains."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch.nn.functional as F
from timm.models.resnet import BasicBlock, downsample_conv
from torch import Tensor, nn

from shiftbench import InputError
from shiftbench.adaptation import AdaptingClassifier
from shiftbench.data import Batch
from shiftbench.nn import batch_norms, batch_statistics, diversity, entropy, gather_with_gradients
from shiftbench_mda.functional import align

_BRANCH_WIDTH = 64


class _Alignment(nn.Module):
    """Stands in for a batch norm during a source pass, with that layer's scale and shift."""

    def __init__(self, layer: Any, assignments: Callable[[], Tensor]) -> None:
        super().__init__()
        self.layer, self._assignments = layer, assignments

    def forward(self, inputs: Tensor) -> Tensor:
        layer = self.layer
        scale, shift = (layer.weight, layer.bias) if layer.affine else (1, 0)
        outputs = align(inputs, self._assignments(), scale, shift, layer.eps)
        for fused in layer.children():  # Many of timm's batch norms hold their activation.
            outputs = fused(outputs)
        return outputs


class MDA(AdaptingClassifier):
    """The target is a domain of its own, so its pass and inference are ordinary batch norm."""

    def add_branch(self) -> None:
        """Give the source model the side network that assigns images to domains."""
        (_, stem), *later = batch_norms(self.encoder).items()
        if not later:
            raise InputError("mda needs a backbone with several batch-norm layers.")
        self._later, width = [name for name, _ in later], stem.num_features
        # oneDNN's strided 1 x 1 convolution of under eight channels corrupts memory on AVX2.
        shortcut = nn.Sequential(nn.MaxPool2d(1, 2), downsample_conv(width, _BRANCH_WIDTH, 1))
        self.branch = nn.Sequential(
            nn.ReLU(),
            BasicBlock(width, _BRANCH_WIDTH, stride=2, downsample=shortcut),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(_BRANCH_WIDTH, self.blueprint.method.domains),
        ).to(self.device)

    @contextmanager
    def _aligning(self, assignments: Callable[[], Tensor]) -> Iterator[None]:
        layers = {name: self.encoder.get_submodule(name) for name in self._later}
        for name, layer in layers.items():
            self.encoder.set_submodule(name, _Alignment(layer, assignments))
        try:
            yield
        finally:
            for name, layer in layers.items():
                self.encoder.set_submodule(name, layer)

    @contextmanager
    def branching(self) -> Iterator[list[Tensor]]:
        """Collects the domain logits of source passes, which leave the stem's statistics alone."""
        stem, found = next(iter(batch_norms(self.encoder).values())), list[Tensor]()

        def assign(_: nn.Module, __: Any, outputs: Tensor) -> None:
            found.append(self.branch(outputs).float())

        with stem.register_forward_hook(assign), batch_statistics(stem, momentum=0):
            yield found

    def source_pass(self, images: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        """Class and domain logits. A `known` domain, unless negative, overrides the branch."""

        @cache
        def assignments() -> Tensor:
            given = F.one_hot(known.clamp(min=0), domain_logits[0].shape[1])
            return domain_logits[0].softmax(1).where(known[:, None] < 0, given)

        with self.branching() as domain_logits, self._aligning(assignments):
            return self(images), domain_logits[0]

    def losses(self, batch: tuple[Batch, Batch]) -> dict[str, Tensor]:
        method, (source, target) = self.blueprint.method, batch
        # Images are in the order of their hashes, so the first ones are a random share.
        revealed = source.indices < method.known_share * self.blueprint.source_size
        known = source.domains.where(revealed, -1)
        logits, domain_logits = self.source_pass(self.view(source.images), known)
        terms = {
            "class": self.class_loss(logits, source.labels),
            "target": method.target_weight * entropy(self(self.target_view(target.images))).mean(),
            "assignment": method.assignment_weight * _mean_where(entropy(domain_logits), ~revealed),
            "balance": -method.balance_weight * diversity(gather_with_gradients(domain_logits)),
        }
        if method.known_share:
            errors = F.cross_entropy(domain_logits, source.domains, reduction="none")
            terms["domain"] = method.domain_weight * _mean_where(errors, revealed)
        return terms


def _mean_where(values: Tensor, chosen: Tensor) -> Tensor:
    return (values * chosen).sum() / chosen.sum().clamp(min=1)
