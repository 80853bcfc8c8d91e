"""OMLA: a stereo network, its meta-training, and its adaptation along a video."""

import copy
import math
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shiftbench.blueprint import Blueprint
from shiftbench.data import BalancedSampler, ShiftDataModule, StreamDataModule, shareable
from shiftbench.nn import scheduled_optimizer, to_float
from shiftbench.stages import Fit, Stage, StageContext
from shiftbench.tasks import MAIN, SOURCE_ONLY, Prediction, ShiftModule, Views, require_finite
from shiftbench_online.config import OMLAConfig
from shiftbench_online.rates import LearnedRates
from shiftbench_online.stereo.network import (
    AlignedNorm,
    StereoNetwork,
    from_both_sides,
    photometric_loss,
)
from shiftbench_online.stereo.reading import StereoBatch, StereoSet
from shiftbench_online.stereo.task import encode_map


def disparity_loss(found: Tensor, truth: Tensor) -> Tensor:
    """The smooth L1 error, over the pixels whose disparity is known."""
    known = truth > 0
    return (F.smooth_l1_loss(found, truth, reduction="none") * known).sum() / known.sum().clamp(
        min=1
    )


class Adapter:
    """A copy of a network that learns from each pair after predicting it."""

    def __init__(self, network: StereoNetwork, rates: Tensor, method: OMLAConfig) -> None:
        self.network = copy.deepcopy(network).eval()
        self.optimizer = LearnedRates(rates, method.rate_lr)
        for layer in self.network.modules():
            if isinstance(layer, AlignedNorm):
                layer.rate = method.statistics_rate

    def gradient(self, loss: Tensor) -> Tensor:
        """The loss's gradient for the copy's weights, as one vector."""
        slopes = torch.autograd.grad(loss, list(self.network.parameters()))
        return torch.cat([slope.flatten() for slope in slopes])

    @torch.enable_grad()
    def __call__(self, views: Tensor) -> tuple[Tensor, Tensor]:
        """The left view's disparities, and the photometric loss, from before the step."""
        left, right = from_both_sides(to_float(views))
        disparities = self.network(left, right)
        gradient = self.gradient(loss := photometric_loss(left, right, disparities))
        weights = list(self.network.parameters())
        changes = self.optimizer.change(gradient).split([part.numel() for part in weights])
        for part, change in zip(weights, changes, strict=True):
            part.detach().add_(change.view(part.shape))
        return disparities[0].detach(), loss.detach()


def _prediction(disparities: Tensor, loss: Tensor, width: int) -> Prediction:
    in_file = require_finite(disparities.cpu()) * width / disparities.shape[1]
    return {
        "prediction": round(in_file.median().item(), 2),
        "score": -loss.item(),
        "disparities": encode_map(in_file.numpy()),
    }


class StereoModule(ShiftModule):
    """The network, trained on true disparities, and each weight's initial online rate."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.method: OMLAConfig = blueprint.method
        self.network = StereoNetwork(self.method.width, self.method.reach)
        size = sum(part.numel() for part in self.network.parameters())
        self.rates = nn.Parameter(torch.full((size,), self.method.rate), requires_grad=False)

    def losses(self, batch: Any) -> dict[str, Tensor]:
        width = min(views.shape[3] for views in batch.views)
        views, truth = (torch.stack([each[..., :width] for each in part]) for part in batch[:2])
        return {"disparity": disparity_loss(self.network(*to_float(views).unbind(1)), truth)}

    def predict(self, batch: StereoBatch) -> list[Prediction]:
        predictions = []
        for views, width in zip(batch.views, batch.widths, strict=True):
            left, right = from_both_sides(to_float(views))
            found = self.network(left, right)
            predictions.append(_prediction(found[0], photometric_loss(left, right, found), width))
        return predictions

    def configure_optimizers(self) -> Any:
        return scheduled_optimizer(self, (), self.total_steps, self.method)


class OMLAModule(StereoModule):
    """Every stream starts from the saved weights and rates."""

    keeps_state = True

    @cached_property
    def _adapter(self) -> Adapter:
        return Adapter(self.network, self.rates, self.method)

    def predict_target(self, batch: StereoBatch) -> Views:
        pairs = zip(batch.views, batch.widths, strict=True)
        adapted = [_prediction(*self._adapter(views), width) for views, width in pairs]
        return {MAIN: adapted, SOURCE_ONLY: self.predict(batch)}


class MetaLearner(StereoModule):
    """Trains the initial weights and rates by the error that remains after adapting to a clip."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.rates.requires_grad_()

    def _after_adapting(self, clip: StereoBatch) -> Tensor:
        adapter = Adapter(self.network, self.rates, self.method)
        for views in clip.views[:-1]:
            adapter(views)
        found = adapter.network(*to_float(clip.views[-1]).split(1))
        gradient = adapter.gradient(loss := disparity_loss(found[0], clip.disparities[-1]))
        # To first order, the adapted weights are the initial ones less rates times directions.
        weights = torch.cat([part.flatten() for part in self.network.parameters()])
        linear = gradient @ (weights - self.rates * adapter.optimizer.travelled)
        return loss.detach() + (linear - linear.detach())

    def losses(self, batch: list[StereoBatch]) -> dict[str, Tensor]:
        return {"adapted": torch.stack(list(map(self._after_adapting, batch))).mean()}

    def after_step(self) -> None:
        self.rates.detach().clamp_(min=0)

    def configure_optimizers(self) -> Any:
        rates: dict[str, Any] = {"params": [self.rates], "lr": self.method.rate_lr}
        return torch.optim.Adam([{"params": self.network.parameters()}, rates], self.method.meta_lr)


def _pairs(context: StageContext) -> StreamDataModule:
    sampler = BalancedSampler(
        context.source.domains, context.blueprint.config.batch_size, context.seed
    )
    return StreamDataModule((context.source, sampler), validation=context.validation)


class _Clips(ShiftDataModule):
    def __init__(self, context: StageContext) -> None:
        super().__init__()
        method, self._source = context.blueprint.method, context.source
        assert isinstance(self._source, StereoSet)
        self._clips = self._source.clips(method.clip_length + 1)
        count = shareable(method.clips, 1, context.world.size)
        self._sampler = BalancedSampler(torch.zeros(len(self._clips)), count, context.seed)

    def batch(self, step: int) -> list[StereoBatch]:
        return [self._source.load(self._clips[i]) for i in self.share(self._sampler(step))]


def build(blueprint: Blueprint) -> list[Stage]:
    """Both stages train the source model. Adaptation happens as the target is predicted."""
    train = Fit(
        name="source",
        module=lambda c: c.create(StereoModule),
        data=_pairs,
        trains_source_model=True,
    )
    meta = Fit(
        name="meta",
        module=lambda context: context.restore("source", MetaLearner),
        data=_Clips,
        steps=math.ceil(blueprint.method.meta_length * blueprint.config.steps),
        trains_source_model=True,
    )
    return [train, meta] if meta.steps else [train]
