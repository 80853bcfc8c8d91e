"""Optional fine-tuning, then fitting the scorers and their thresholds."""

import torch
from torch import Tensor

from shiftbench import InputError
from shiftbench.blueprint import Blueprint
from shiftbench.data import ImageSet
from shiftbench.stages import Compute, Fit, Stage, StageContext
from shiftbench.tasks import (
    FEWEST_FOR_A_THRESHOLD,
    ClassificationDataModule,
    load_weights,
    threshold_accepting,
)
from shiftbench_ood.functional import react_cap
from shiftbench_ood.module import OODDetector
from shiftbench_ood.tuning import Tuner

_FOLDS = 5
_ASH_MOST_NEGATIVE = 0.1
_ROWS = 32


def _drop(context: StageContext, module: OODDetector, name: str, reason: str) -> None:
    """Leave out a scorer whose result would be meaningless; refuse if it was asked for by name."""
    if name in module.method.scorers or name == module.scorer_names[0]:
        raise InputError(f"The scorer '{name}' cannot be used: {reason}.")
    if name in module.scorer_names and module.usable[place := module.scorer_names.index(name)]:
        module.usable[place] = False
        context.notes.append(f"The scorer '{name}' is left out: {reason}.")


def _fit(context: StageContext, module: OODDetector, features: Tensor, labels: Tensor) -> None:
    if module.method.k > len(features):
        raise InputError(f"--method.k is {module.method.k}, with {len(features)} support images.")
    for name, scorer in module.fitted.items():
        try:
            scorer.fit(features, labels)
        except ValueError as error:
            _drop(context, module, name, str(error))
    if "react" in module.scorer_names:
        module.cap = react_cap(features, module.method.react_quantile)
    if -features.clamp(max=0).sum() > _ASH_MOST_NEGATIVE * features.abs().sum():
        _drop(context, module, "ash", "it needs rectified features, and this backbone's are signed")


def _scores(context: StageContext, module: OODDetector, images: ImageSet) -> dict[str, Tensor]:
    """Each scorer's familiarity of held-out images, computed as the target's will be."""
    device = context.world.device
    if module.cached_encoder() is not None:
        parts = [module.recognise_features(context.embed(module.encoder, images).to(device))]
    else:
        batches = (images.load(rows.tolist()) for rows in torch.arange(len(images)).split(_ROWS))
        parts = [module.recognise(batch.images.to(device)) for batch in batches]
    return {name: torch.cat([part[name][1] for part in parts]) for name in parts[0]}


def _adapted(context: StageContext) -> OODDetector:
    module = context.create(OODDetector).eval()
    method, own = module.method, module.state_dict()
    if method.variant in ("tuned", "wise-ft"):
        tuned = {name: t for name, t in context.weights("tune").items() if name in own}
        for name, tensor in tuned.items() if method.variant == "wise-ft" else ():
            if tensor.is_floating_point():
                tuned[name] = own[name].cpu().lerp(tensor, method.tuned_share)
        load_weights(module, tuned, strict=False)
    return module


@torch.no_grad()
def _calibrate(context: StageContext) -> OODDetector:
    module, source, device = _adapted(context), context.source, context.world.device
    features, labels = context.embed(module.encoder, source).to(device), source.labels.to(device)
    held_out = []
    if len(context.validation) < FEWEST_FOR_A_THRESHOLD:
        # A support image is its own nearest neighbour, so each is scored by a fit without it.
        folds = labels.argsort(stable=True).argsort() % _FOLDS
        for fold in folds.unique():
            _fit(context, module, features[folds != fold], labels[folds != fold])
            rows = (folds == fold).nonzero().flatten().tolist()
            held_out.append(_scores(context, module, source.subset(rows)))
        context.notes.append("Few source images are held out, so thresholds are cross-validated.")
    _fit(context, module, features, labels)
    if len(context.validation):
        held_out.append(_scores(context, module, context.validation))
    for name in held_out[-1]:
        scores = torch.cat([part[name] for part in held_out])
        threshold = threshold_accepting(scores, module.method.accept)
        module.thresholds[module.scorer_names.index(name)] = threshold
    return module


def build(blueprint: Blueprint) -> list[Stage]:
    """Fine-tune if the variant asks for it, then fit the scorers."""
    calibrate = Compute(name="scorers", run=_calibrate)
    if blueprint.method.variant in ("frozen", "clip"):
        return [calibrate]
    tune = Fit(
        name="tune",
        module=lambda context: context.create(Tuner),
        data=lambda context: ClassificationDataModule(context, balance="nothing"),
        steps=blueprint.steps_for(blueprint.method.epochs, blueprint.source_size),
    )
    return [tune, calibrate]
