"""DG-MMLD: features that hide latent domains found by style (Matsuura and Harada, 2020)."""

import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from torch import Tensor, nn

from shiftbench import InputError
from shiftbench.blueprint import Blueprint
from shiftbench.data import Batch
from shiftbench.nn import Encoder, entropy
from shiftbench.stages import StageContext
from shiftbench_adain_dg.functional import cluster_weights, ramp, scale_gradient
from shiftbench_adain_dg.module import Baseline
from shiftbench_style.functional import statistics

_COMPONENTS, _HIDDEN = 256, 1024


def find_clusters(styles: Tensor, count: int, previous: Tensor, seed: int) -> Tensor:
    """K-means on the styles' principal components, numbered to agree most with `previous`."""
    reduced = PCA(min(_COMPONENTS, *styles.shape), random_state=seed).fit_transform(styles.numpy())
    found = torch.from_numpy(KMeans(count, n_init=3, random_state=seed).fit_predict(reduced)).long()
    shared = (found * count + previous).bincount(minlength=count**2).view(count, count)
    _, numbers = linear_sum_assignment(shared.numpy(), maximize=True)
    return torch.from_numpy(numbers)[found]


class _EarlyStyle(nn.Module):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, images: Tensor) -> Tensor:
        maps = self.encoder.intermediates(
            images, indices=[1, 2], stop_early=True, intermediates_only=True
        )
        return torch.cat([statistics(found).flatten(1) for found in maps], 1)


class MMLD(Baseline):
    """Adds an adversarial discriminator of the `clusters`, and the predictions' entropy."""

    clusters: Tensor

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        if blueprint.source_size < self.method.clusters:
            raise InputError("--method.clusters is more than the number of training images.")
        self.discriminator = nn.Sequential(
            *(nn.Linear(self.encoder.width, _HIDDEN), nn.ReLU(), nn.Dropout()),
            *(nn.Linear(_HIDDEN, _HIDDEN), nn.ReLU(), nn.Dropout()),
            nn.Linear(_HIDDEN, self.method.clusters),
        )
        self.register_buffer("clusters", torch.empty(0, dtype=torch.long))

    def prepare(self, context: StageContext) -> None:
        super().prepare(context)
        self._context = context
        self.clusters = torch.zeros(len(context.source), dtype=torch.long)
        self._cluster()

    def _cluster(self) -> None:
        context = self._context
        styles = context.embed(_EarlyStyle(self.encoder), context.source, cached=False)
        found = find_clusters(styles, self.method.clusters, self.clusters.cpu(), context.seed)
        self.clusters = context.world.from_first(found).to(context.world.device)
        self.train()

    def _period(self, step: int) -> int:
        return step * self.method.clusterings // self.total_steps

    def after_step(self) -> None:
        super().after_step()
        step = self.global_step
        if step < self.total_steps and self._period(step) > self._period(step - 1):
            self._cluster()

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        strength = ramp(self._period(self.global_step) / self.method.clusterings)
        features = self.encoder(self.view(batch.images))
        logits, guesses = (
            self.head(features),
            self.discriminator(scale_gradient(features, -strength)),
        )
        weights = cluster_weights(self.clusters, self.method.clusters)
        return {
            "class": self.class_loss(logits, batch.labels),
            "cluster": F.cross_entropy(guesses, self.clusters[batch.indices], weights),
            "entropy": strength * entropy(logits).mean(),
        }
