"""The classification plugins: `erm`'s model, predicting through a wrapper."""

import copy
import math
from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property

import torch
from torch import nn

from shiftbench import InputError
from shiftbench.adaptation import SOURCE, source_stage
from shiftbench.blueprint import Blueprint
from shiftbench.data import Batch
from shiftbench.nn import batch_norms, batch_statistics
from shiftbench.stages import UNADAPTED, Compute, Stage, StageContext
from shiftbench.tasks import MAIN, SOURCE_ONLY, ClassifierModule, Views
from shiftbench_online.statistics import Moments, mix_in
from shiftbench_online.wrappers import ONDA, AdaBN, Norm, Online, Tent

_STREAMED = {"stream": AdaBN, "norm": Norm}


class StreamModule(ClassifierModule):
    """Its saved weights are the source model's; every stream starts from them."""

    keeps_state = True

    @abstractmethod
    def wrap(self, model: nn.Module, buffer: int, guard: bool) -> Online:
        """The method."""

    @cached_property
    def _online(self) -> Online:
        method = self.blueprint.method
        return self.wrap(nn.Sequential(self.encoder, self.head), method.buffer, method.guard)

    def predict_target(self, batch: Batch) -> Views:
        if not self.keeps_state:
            return super().predict_target(batch)
        views = zip((MAIN, SOURCE_ONLY), self._online.with_original(batch.images), strict=True)
        return {name: self.decide(logits) for name, logits in views if logits is not None}

    def end_stream(self) -> None:
        self._online.settle()
        if count := self._online.rollbacks:
            self.notes.append(
                f"{count} updates were rolled back, and the source model answered instead, because "
                "the predictions collapsed into few classes or scattered over many."
            )


class ONDAModule(StreamModule):
    """`onda`."""

    def wrap(self, model: nn.Module, buffer: int, guard: bool) -> Online:
        method = self.blueprint.method
        return ONDA(model, method.alpha, buffer, guard, method.source_share)


class TentModule(StreamModule):
    """`tent`."""

    def wrap(self, model: nn.Module, buffer: int, guard: bool) -> Online:
        method = self.blueprint.method
        return Tent(model, method.adapt_lr, method.adapt_steps, method.episodic, buffer, guard)


class AdaBNModule(StreamModule):
    """`adabn`, which is a stream only in two of its variants."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.keeps_state = blueprint.method.variant in _STREAMED

    def wrap(self, model: nn.Module, buffer: int, guard: bool) -> Online:
        return _STREAMED[self.blueprint.method.variant](model, buffer, guard)


def _measure(context: StageContext, model: nn.Module, layers: list[nn.Module]) -> None:
    """Give these layers the whole target's statistics. No batch is of a single image."""
    moments, world, count = Moments(layers), context.world, len(context.target)
    batches = torch.arange(count).tensor_split(
        min(math.ceil(count / context.blueprint.config.batch_size), count // 2)
    )
    with moments.collecting():
        for indices in batches[world.rank :: world.size]:
            model(context.target.load(indices.tolist()).images.to(world.device))
    own = [torch.as_tensor(sums).cpu() for sums in moments.sums.values()]
    moments.sums = dict(zip(layers, map(sum, zip(*world.gather(own), strict=True)), strict=True))
    moments.store()


@torch.no_grad()
def _candidates(context: StageContext) -> Iterator[tuple[str, ClassifierModule]]:
    module, method = context.restore(SOURCE, ClassifierModule).eval(), context.blueprint.method
    layers: list[nn.Module] = list(batch_norms(module).values())
    source = copy.deepcopy(module)
    yield UNADAPTED, source
    if method.variant == "exact":
        for layer in layers:
            _measure(context, module, [layer])
    else:
        with batch_statistics(module, momentum=0):
            _measure(context, module, layers)
    for share in method.source_shares:
        mix_in(mixed := copy.deepcopy(module), source, share)
        yield f"source share {share:g}", mixed


def build_stream(blueprint: Blueprint) -> list[Stage]:
    """There is only the source model to train."""
    with torch.device("meta"):  # Refuse a backbone without batch norm before training it.
        batch_norms(blueprint.backbone.create(blueprint.config.image_size, pretrained=False))
    return [source_stage(blueprint)]


def build_adabn(blueprint: Blueprint) -> list[Stage]:
    """From the whole target, the result is a plain classifier."""
    stages = build_stream(blueprint)
    if blueprint.method.variant in _STREAMED:
        return stages
    if blueprint.target_size < 2:
        raise InputError("A variance needs two target images at least.")
    return [*stages, Compute(name="statistics", run=lambda c: c.choose(_candidates(c)))]
