"""The probe's one stage."""

from collections.abc import Iterator

from shiftbench.blueprint import Blueprint
from shiftbench.nn import logistic_regression
from shiftbench.stages import Compute, Stage, StageContext
from shiftbench.tasks import ProbeModule, ShiftModule


def _fit(context: StageContext) -> ShiftModule:
    module, method = context.create(ProbeModule), context.blueprint.method
    features = context.embed(module.encoder, context.source).to(context.world.device)
    labels, classes = context.source.labels.to(features.device), len(context.blueprint.classes)

    def candidates() -> Iterator[tuple[str, ProbeModule]]:
        # The strongest penalty comes last, and so wins a tie on source validation.
        for penalty in sorted(method.penalties):
            head = logistic_regression(features, labels, classes, penalty, method.iterations)
            module.set_head(*head)
            yield f"penalty {penalty:g}", module

    return context.choose(candidates())


def build(blueprint: Blueprint) -> list[Stage]:
    """Embed the source, through the cache, and fit the head."""
    return [Compute(name="probe", run=_fit)]
