"""The frozen backbone with its head, and the one stage that fits it."""

from functools import partial

from torch import Tensor, nn

from shiftbench.blueprint import Blueprint
from shiftbench.shift import Survey
from shiftbench.stages import Compute, Stage, StageContext
from shiftbench.tasks import MAIN, OpenSetModule, Views
from shiftbench_features.head import Head


class FeaturesModule(OpenSetModule):
    """It predicts each image by itself."""

    class_specific = ("head", "threshold")

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.encoder = blueprint.encoder().requires_grad_(False)
        self.head = Head(len(blueprint.classes))

    def recognise(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.head(self.encoder(images))

    def cached_encoder(self) -> nn.Module:
        return self.encoder

    def predict_features(self, features: Tensor) -> Views:
        return {MAIN: self.decide(*self.head(features))}


def _fit(context: StageContext) -> FeaturesModule:
    module, method = context.create(FeaturesModule), context.blueprint.method
    embed = partial(context.embed, module.encoder)
    module.head.fit(
        survey := Survey.of(embed, context.source, context.target, method.unknowns), method
    )
    module.threshold.fill_(module.head.threshold)
    context.figures["estimated_unknown_share"] = survey.unknown.float().mean().item()
    if not survey.unknown.any():
        context.notes.append("No unknown classes are assumed, so the model never says unknown.")
    return module


def build(blueprint: Blueprint) -> list[Stage]:
    """Embed both domains, through the cache, and fit the head."""
    return [Compute(name="head", run=_fit)]
