"""Loading the `--init` model into a method's module."""

import argparse

import torch
from timm.models import load_state_dict
from torch import Tensor, nn

from shiftbench.blueprint import Blueprint
from shiftbench.errors import InputError
from shiftbench.nn.weights import read_weights
from shiftbench.starts import Start
from shiftbench.tasks.module import load_weights


def start_weights(start: Start, blueprint: Blueprint) -> dict[str, Tensor]:
    """A run's tensors, or a timm classifier's under the names that `ClassifierModule` has."""
    if start.record:
        return read_weights(start.weights)
    try:
        # timm's training script saves its arguments beside the weights.
        with torch.serialization.safe_globals([argparse.Namespace]):
            saved = load_state_dict(str(start.weights), weights_only=True)
    except Exception as error:  # Each file format has its own.
        raise InputError(f"--init {start.weights} is not a file of plain tensors.") from error
    with torch.device("meta"):
        net = blueprint.backbone.create(blueprint.config.image_size, False)
    head = next(name for name, layer in net.named_modules() if layer is net.get_classifier())
    return {
        f"head{name.removeprefix(head)}"
        if name.startswith(f"{head}.")
        else f"encoder.net.{name}": tensor
        for name, tensor in saved.items()
    }


def start_from(start: Start, module: nn.Module, blueprint: Blueprint, *, whole: bool) -> None:
    """Load the tensors that the start shares with the module, which must cover every backbone.

    With `whole`, it must cover every parameter, since nothing will train them.
    """
    own, buffers = module.state_dict(), dict(module.named_buffers())
    skipped = () if start.classes == blueprint.classes else getattr(module, "class_specific", ())
    saved = start_weights(start, blueprint)
    outputs = len(saved.get("head.weight", ()))
    if not start.record and start.classes and outputs != len(start.classes):
        raise InputError(
            f"--init {start.weights} has {outputs} outputs, but {len(start.classes)} class names."
        )
    shared = {
        name: tensor
        for name, tensor in saved.items()
        if name in own
        and (name in buffers or tensor.shape == own[name].shape)
        and not any(f"{name}.".startswith(f"{prefix}.") for prefix in skipped)
    }
    needed = {name for name in own if ".net." in name and "num_batches_tracked" not in name}
    needed |= {name for name, _ in module.named_parameters() if whole}
    # A deeper network has every tensor of a shallower one.
    too_deep = any(name.startswith("encoder.net.") and name not in own for name in saved)
    if not shared or needed - shared.keys() or (too_deep and not start.record):
        config = blueprint.config
        kind = f"a run of '{start.record['config']['plugin']}'" if start.record else "a checkpoint"
        raise InputError(
            f"--init {config.init} is {kind}, whose {'model' if whole else 'backbone'} does not "
            f"fit '{config.plugin}' with these options and --backbone {config.backbone}."
        )
    load_weights(module, shared, strict=False)
