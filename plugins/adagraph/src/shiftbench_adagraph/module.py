"""A classifier with one set of batch-norm vectors for each domain."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from shiftbench import InputError
from shiftbench.blueprint import Blueprint
from shiftbench.data import Batch
from shiftbench.nn import Buffer, batch_norms, batch_statistics, entropy, scheduled_optimizer
from shiftbench.tasks import MAIN, ClassifierModule, Prediction, Views
from shiftbench_adagraph.config import AdaGraphConfig
from shiftbench_adagraph.graph import edge_weights

MOMENTUM = 0.1
_BUFFER = 16
_VECTORS = ("weight", "bias", "running_mean", "running_var")


class AdaGraph(ClassifierModule):
    """The frozen source model, and what graph batch norm adds to it.

    Attributes:
        affine: Each node's scales and shifts (K, 2, channels of all layers).
        statistics: Each node's means and variances, shaped alike.
        nodes: Each node's metadata (K, M), which `scales` divide and `periods` wrap.
        targets: The metadata (T, M) of the run's target domains, if they had any.
        edges: The normalised weights (K, K).
        locator: The weights and, last, the bias (K, D + 1) that tell a node from source features.
    """

    affine: Tensor
    statistics: Tensor
    nodes: Tensor
    scales: Tensor
    periods: Tensor
    targets: Tensor
    edges: Tensor
    locator: Tensor

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.method: AdaGraphConfig = blueprint.method
        self._widths = {n: layer.num_features for n, layer in batch_norms(self.encoder).items()}
        for name in ("affine", "statistics", "edges", "locator"):
            self.register_buffer(name, torch.zeros(0))
        for name in ("nodes", "scales", "periods", "targets"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.float64))
        self.requires_grad_(False)
        self.keeps_state, self._folded = self.method.refine, False
        self._refiners: dict[int, _Refiner] = {}

    def source_vectors(self) -> Tensor:
        """The source model's scales, shifts, means and variances (4, channels)."""
        layers = batch_norms(self.encoder).values()
        return torch.stack([torch.cat([getattr(bn, v) for bn in layers]) for v in _VECTORS])

    def _by_name(self, affine: Tensor, statistics: Tensor) -> dict[str, Tensor]:
        widths = list(self._widths.values())
        return {
            f"{layer}.{name}": part
            for name, vector in zip(_VECTORS, (*affine, *statistics.data), strict=True)
            for layer, part in zip(self._widths, vector.split(widths), strict=True)
        }

    def classify(self, images: Tensor, affine: Tensor, statistics: Tensor) -> Tensor:
        """Logits with these vectors (2, channels). In training mode, `statistics` are updated."""
        return self.head(functional_call(self.encoder, self._by_name(affine, statistics), images))

    def blend(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The `affine` and `statistics` of a domain with these edges (K,) to the nodes."""
        weights = weights.float()
        return torch.tensordot(weights, self.affine, 1), torch.tensordot(
            weights, self.statistics, 1
        )

    def edges_of(self, metadata: Tensor) -> Tensor:
        """The edges (N, K) of domains with this metadata (N, M)."""
        return edge_weights(metadata, self.nodes, self.scales, self.periods, self.method.sigma)

    def locate(self, images: Tensor) -> Tensor:
        """Each image's probability (N, K) of coming from each node."""
        return (self.encoder(images) @ self.locator[:, :-1].T + self.locator[:, -1]).softmax(1)

    def prepare_export(self, *, unadapted: bool) -> None:
        self._folded, self.keeps_state = True, False
        if unadapted:
            return
        if len(self.targets) != 1 or self.method.variant == "image":
            raise InputError(
                "An exported file has plain batch norm, for one domain. Fit adagraph with one "
                "target domain and its --metadata, or pass --unadapted for the source model."
            )
        vectors = self._by_name(*self.blend(self.edges_of(self.targets)[0]))
        self.encoder.load_state_dict(vectors, strict=False)
        self.notes.append("Batch norm is fixed as predicted from the target's metadata, unrefined.")

    def forward(self, images: Tensor) -> Tensor:
        if self._folded:
            return super().forward(images)
        pairs = zip(images.split(1), self.locate(images), strict=True)
        return torch.cat([self.classify(image, *self.blend(edges)) for image, edges in pairs])

    def represent(self, images: Tensor) -> tuple[Tensor, Tensor]:
        logits = self(images)
        return logits, logits

    def _has_metadata(self, batch: Batch) -> bool:
        return self.method.variant == "metadata" and batch.metadata.shape[1] > 0

    def predict(self, batch: Batch) -> list[Prediction]:
        if not self._has_metadata(batch):
            return super().predict(batch)
        points, groups = batch.metadata.unique(dim=0, return_inverse=True)
        logits = self.head.weight.new_empty(len(groups), self.head.out_features)
        for group, edges in enumerate(self.edges_of(points)):
            chosen = groups == group
            logits[chosen] = self.classify(batch.images[chosen], *self.blend(edges))
        return self.decide(logits)

    def predict_target(self, batch: Batch) -> Views:
        if not self.method.refine:
            return {MAIN: self.predict(batch)}
        logits = self.head.weight.new_empty(len(batch.images), self.head.out_features)
        for domain in batch.domains.unique().tolist():
            chosen = batch.domains == domain
            images = batch.images[chosen]
            if domain not in self._refiners:
                described = self._has_metadata(batch)
                edges = self.edges_of(batch.metadata[chosen]) if described else self.locate(images)
                self._refiners[domain] = _Refiner(self, *self.blend(edges[0]))
            logits[chosen] = self._refiners[domain](images)
        return {MAIN: self.decide(logits)}


class _Refiner:
    """One target domain's own vectors, which learn from each full buffer once it is predicted."""

    def __init__(self, model: AdaGraph, affine: Tensor, statistics: Tensor) -> None:
        self._model, self._affine, self._statistics = model, affine.requires_grad_(), statistics
        self._optimizer = torch.optim.Adam([affine], model.method.refine_lr)
        self._buffer = Buffer(_BUFFER)

    def _classify(self, images: Tensor) -> Tensor:
        return self._model.classify(images, self._affine, self._statistics)

    def __call__(self, images: Tensor) -> Tensor:
        logits = []
        for part, full in self._buffer.add(images):
            logits.append(self._classify(part))
            if full is not None:
                with torch.enable_grad(), batch_statistics(self._model.encoder, MOMENTUM):
                    entropy(self._classify(full)).mean().backward()
                self._optimizer.step()
                self._optimizer.zero_grad()
        return torch.cat(logits)


class GraphLearner(AdaGraph):
    """Trains every node's scales and shifts, on batches of one node each."""

    def free_affine(self) -> None:
        """Make the table a parameter, once it has its size."""
        table = self.affine
        del self.affine
        self.affine = nn.Parameter(table)

    def losses(self, batch: tuple[int, bool, Batch]) -> dict[str, Tensor]:
        node, labelled, (images, labels, *_) = batch
        affine = torch.tensordot(self.edges[node], self.affine, 1)
        with batch_statistics(self.encoder, MOMENTUM):
            logits = self.classify(self.view(images), affine, self.statistics[node])
        if labelled:
            return {"node": self.class_loss(logits, labels)}
        return {"node": self.method.entropy_weight * entropy(logits).mean()}

    def configure_optimizers(self) -> Any:
        return scheduled_optimizer(self, [self.affine], self.total_steps, self.method.adaptation)
