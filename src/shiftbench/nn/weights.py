"""Saving, loading and placing modules."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from shiftbench.errors import InputError
from shiftbench.files import write_bytes
from shiftbench.nn.winograd import speed_up

LAYOUT = torch.channels_last
_DRAWS = (
    *(nn.init.kaiming_uniform_, nn.init.normal_, nn.init.uniform_),
    *(Tensor.normal_, Tensor.uniform_, Tensor.erfinv_),
)


class Undrawn(TorchFunctionMode):
    """Build modules without drawing their parameters, every one of which must then be loaded."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in _DRAWS and isinstance(own := kwargs.get("tensor", *args[:1]), nn.Parameter):
            return own
        return function(*args, **kwargs)


def snapshot(module: nn.Module) -> dict[str, Tensor]:
    """A copy of a module's state on the CPU."""
    return {
        name: tensor.to("cpu", copy=True).contiguous()
        for name, tensor in module.state_dict().items()
    }


def write_weights(path: Path, weights: dict[str, Tensor]) -> None:
    """Write safetensors atomically."""
    write_bytes(path, safetensors.torch.save(weights))


def read_weights(path: Path) -> dict[str, Tensor]:
    """Read safetensors, which cannot hold code."""
    try:
        return safetensors.torch.load_file(path)
    except (safetensors.SafetensorError, FileNotFoundError) as error:
        raise InputError(f"{path} is missing or damaged: {error}") from error


def weights_digest(weights: Mapping[str, Tensor]) -> str:
    """A hash of names and values."""
    state = hashlib.sha256()
    for name, tensor in sorted(weights.items()):
        state.update(name.encode())
        state.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return state.hexdigest()[:32]


def place[ModuleT: nn.Module](module: ModuleT, device: torch.device) -> ModuleT:
    """Move a module to the device, with its convolutions in their fastest form."""
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            layer.to(memory_format=LAYOUT)
            speed_up(layer)
    return module.to(device)
