"""The probe and its one stage."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shiftbench.blueprint import Blueprint
from shiftbench.stages import Compute, Stage, StageContext
from shiftbench.tasks import MAIN, ClassificationModule, Views


class ProbeModule(ClassificationModule):
    """A frozen backbone and a linear head."""

    class_specific = ("head",)

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.encoder = blueprint.encoder().requires_grad_(False)
        self.head = nn.Linear(self.encoder.width, len(blueprint.classes))

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.encoder(images))

    def cached_encoder(self) -> nn.Module:
        return self.encoder

    def predict_features(self, features: Tensor) -> Views:
        return {MAIN: self.decide(self.head(features))}


def logistic_regression(
    features: Tensor, labels: Tensor, classes: int, penalty: float, iterations: int
) -> tuple[Tensor, Tensor]:
    """The weight (classes, D) and bias that minimise cross-entropy + penalty * |weight|^2 / 2.

    The penalty applies after centring the features and scaling them to unit mean variance, so one
    value suits any backbone. The result applies to the raw features.
    """
    mean = features.mean(0)
    scale = features.var(0, correction=0).mean().sqrt().clamp(min=1e-12)
    standard = (features - mean).div_(scale)
    weight = features.new_zeros(classes, features.shape[1], requires_grad=True)
    bias = features.new_zeros(classes, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [weight, bias], max_iter=iterations, history_size=10, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(F.linear(standard, weight, bias), labels)
        loss = loss + penalty / 2 * weight.square().sum()
        loss.backward()
        return loss

    optimizer.step(objective)
    raw = weight.detach() / scale
    return raw, bias.detach() - raw @ mean


def _fit(context: StageContext) -> ProbeModule:
    module, method, device = (
        context.create(ProbeModule),
        context.blueprint.method,
        context.world.device,
    )
    features = context.embed(module.encoder, context.source).to(device)
    labels, classes = context.source.labels.to(device), len(context.blueprint.classes)
    # The strongest penalty comes first, and so wins a tie.
    penalties = sorted(method.penalties, reverse=True)
    choose = context.blueprint.config.select == "source-val" and len(context.validation) > 0
    heads = [
        logistic_regression(features, labels, classes, penalty, method.iterations)
        for penalty in (penalties if choose else penalties[:1])
    ]
    best = 0
    if len(context.validation):
        held = context.embed(module.encoder, context.validation).to(device)
        truth = context.validation.labels.to(device)
        accuracies = [(F.linear(held, *h).argmax(1) == truth).double().mean().item() for h in heads]
        best = accuracies.index(max(accuracies))
        context.validation_figures["accuracy"] = accuracies[best]
    module.head.load_state_dict(dict(zip(("weight", "bias"), heads[best], strict=True)))
    return module


def build(blueprint: Blueprint) -> list[Stage]:
    """Embed the source, through the cache, and fit the head."""
    return [Compute(name="probe", run=_fit)]
