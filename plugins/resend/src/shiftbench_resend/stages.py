"""Learning the relation, unless `--init` brings it; then the prototypes and thresholds."""

import math

import torch
from torch import Tensor, nn

from shiftbench import InputError
from shiftbench.blueprint import Blueprint
from shiftbench.nn import class_means
from shiftbench.stages import Compute, Fit, Stage, StageContext
from shiftbench.tasks import FEWEST_FOR_A_THRESHOLD, load_weights, threshold_accepting
from shiftbench_resend.config import ReSeNDConfig
from shiftbench_resend.functional import centred, r_squared
from shiftbench_resend.module import PairLearner, ReSeNDModule
from shiftbench_resend.pairs import PairDataModule, PairSampler

_TRAINING = "relation"
_INDEX_PAIRS, _INDEX_NEGATIVES, _INDEX_STEPS = 12_000, 5, 12


def _training_features(context: StageContext, encoder: nn.Module) -> Tensor:
    images = context.auxiliary
    features = context.embed(encoder, images)
    if context.blueprint.method.few_classes:
        return centred(features, class_means(features, images.labels, len(images.classes)))
    return features


def _pairs(context: StageContext) -> PairDataModule:
    images, method = context.auxiliary, context.blueprint.method
    if len(images.classes) < 2:
        raise InputError("--method.pretrain-data needs two classes at least, for negative pairs.")
    context.notes.append(
        f"The relation was trained on {len(images)} images of {len(images.classes)} classes."
    )
    size = context.blueprint.config.batch_size
    features = None
    if method.frozen:
        features = _training_features(context, context.create(ReSeNDModule).encoder)
    return PairDataModule(
        images, PairSampler(images.labels, method.negatives, size, context.seed), features
    )


def _measure_separation(context: StageContext, module: ReSeNDModule) -> None:
    """R-squared on pairs of the images that the relation was trained on."""
    images, size = context.auxiliary, _INDEX_PAIRS // _INDEX_STEPS
    sampler = PairSampler(images.labels, _INDEX_NEGATIVES, size, context.seed)
    pairs = torch.cat([sampler(step) for step in range(_INDEX_STEPS)])
    if module.method.frozen:
        features, places = _training_features(context, module.encoder), pairs
    else:  # The images may be all of ImageNet.
        used, places = pairs.unique(return_inverse=True)
        features = context.embed(module.encoder, images.subset(used.tolist()))
    batches = (features[part].to(context.world.device) for part in places.split(size))
    hidden = torch.cat([module.relation.represent(module.relation.embed(b)) for b in batches])
    first, second = images.labels[pairs].unbind(1)
    if not math.isnan(index := r_squared(hidden.cpu(), first == second)):
        context.figures["r_squared"] = index


@torch.no_grad()
def _settle(context: StageContext) -> ReSeNDModule:
    module, device = context.create(ReSeNDModule).eval(), context.world.device
    if _learns(context.blueprint):
        load_weights(module, context.weights(_TRAINING), strict=False)
        _measure_separation(context, module)
    support = context.embed(module.encoder, context.source).to(device)
    labels = context.source.labels.to(device)
    module.prototypes = class_means(support, labels, len(module.prototypes))
    held_out = support
    if len(context.validation) >= FEWEST_FOR_A_THRESHOLD:
        held_out = context.embed(module.encoder, context.validation).to(device)
    else:
        context.notes.append(
            "Few source images are held out, so thresholds are set on those of the prototypes."
        )
    found = module.recognise_features(held_out)
    for place, name in enumerate(module.scorer_names):
        module.thresholds[place] = threshold_accepting(found[name][1], module.method.accept)
    return module


def _learns(blueprint: Blueprint) -> bool:
    """Whether there is a relation to train. One that `--init` brings must fit these options."""
    config, method = blueprint.config, blueprint.method
    if not (start := blueprint.start) or not start.is_run_of(config.plugin):
        return True
    theirs = ReSeNDConfig(**start.record["config"]["method"])
    shaping = ["width", "depth", "heads", "few_classes"]
    if theirs.outputs != method.outputs:
        shaping += ["loss", "focal_on"]
    if differing := [name for name in shaping if getattr(theirs, name) != getattr(method, name)]:
        flags = " ".join(f"--method.{n.replace('_', '-')} {getattr(theirs, n)}" for n in differing)
        raise InputError(f"The relation of --init {config.init} needs {flags}.")
    return bool(method.pretrain_data)


def build(blueprint: Blueprint) -> list[Stage]:
    """The known classes give prototypes only, unless there is nothing else to learn from."""
    learn = Fit(name=_TRAINING, module=lambda c: PairLearner(c.create(ReSeNDModule)), data=_pairs)
    settle = Compute(name="prototypes", run=_settle)
    return [learn, settle] if _learns(blueprint) else [settle]
