"""The source model, its alignment with the target, and the groups that were found."""

from functools import partial

from torch import Tensor, nn

from shiftbench import InputError
from shiftbench.adaptation import SOURCE, source_stage
from shiftbench.blueprint import Blueprint
from shiftbench.stages import Compute, Fit, Stage, StageContext
from shiftbench.tasks import ClassificationDataModule, ClassifierModule, load_weights
from shiftbench_mda.module import MDA

_SURVEYED, _SHOWN = 512, 8


def _learner(context: StageContext) -> MDA:
    module = context.restore(SOURCE, MDA)
    module.add_branch()
    module.settle_on = context.target
    return module


class _Assignments(nn.Module):
    def __init__(self, module: MDA) -> None:
        super().__init__()
        self.module = module

    def forward(self, images: Tensor) -> Tensor:
        with self.module.branching() as domain_logits:
            self.module(images)
        return domain_logits[0].softmax(1)


def _show_groups(context: StageContext, module: MDA) -> None:
    from sklearn.metrics import adjusted_mutual_info_score

    images = context.source.subset(range(len(context.source))[:_SURVEYED])
    shares = context.embed(_Assignments(module), images, cached=False)
    typical = shares.topk(min(_SHOWN, len(images)), 0).indices.T
    sizes = ", ".join(f"{share:.0%}" for share in shares.mean(0).tolist())
    title = f"The source's hidden domains, one a row, holding {sizes} of its images"
    context.pictures[title] = [images.load(row).images for row in typical.tolist()]
    if len(images.domain_names) > 1:
        agreement = adjusted_mutual_info_score(images.domains, shares.argmax(1))
        context.figures["domain_ami"] = max(0.0, float(agreement))


def _classifier(context: StageContext) -> ClassifierModule:
    if context.blueprint.method.domains > 1:
        module = _learner(context)
        load_weights(module, context.weights("align"))
        _show_groups(context, module)
    return context.restore("align", ClassifierModule)


def build(blueprint: Blueprint) -> list[Stage]:
    """Source batches are drawn from the pool, so no domain label is used unless it is revealed."""
    method, named = blueprint.method, len(blueprint.domains)
    if method.known_share and method.domains < named:
        raise InputError(f"--method.known-share needs --method.domains {named} at least.")
    if method.freeze_bn:
        raise InputError("mda adapts batch norm. Leave --method.freeze-bn out.")
    pairs = partial(ClassificationDataModule, balance="nothing", with_target=True)
    return [
        source_stage(blueprint),
        Fit(name="align", module=_learner, data=pairs, adapts=True),
        Compute(name="classifier", run=_classifier),
    ]
