"""What `--init` names: a finished run, or a classifier that timm saved."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shiftbench.errors import InputError
from shiftbench.files import read_json
from shiftbench.runs import RECORD, WEIGHTS, Run

_USUAL_IMAGE_SIZE = 224
_TIMM_WEIGHTS = ("model.safetensors", "pytorch_model.bin")


@dataclass(frozen=True)
class Start:
    """A model to start from.

    Attributes:
        classes: In the order of the model's outputs; empty if nothing names them.
        options: The `backbone` and `image_size` that it was trained with, as far as they are known.
        record: A run's `run.json`; empty for a timm checkpoint.
    """

    weights: Path
    classes: tuple[str, ...]
    options: Mapping[str, Any]
    record: Mapping[str, Any] = field(default_factory=dict)

    def is_run_of(self, plugin: str) -> bool:
        """Whether this plugin made the model."""
        return bool(self.record) and self.record["config"]["plugin"] == plugin


def open_start(location: str | Path, known: int | Sequence[str] | None = None) -> Start:
    """A run folder, a folder in timm's hub layout, or a file of timm weights.

    Args:
        known: Names for a timm checkpoint's outputs, in place of its own `label_names`.
    """
    path, names = Path(location), tuple(known) if isinstance(known, Sequence) else ()
    if path.is_file():
        return Start(path, names, {"image_size": _USUAL_IMAGE_SIZE})
    if (path / RECORD).exists() or not (path / "config.json").exists():
        run = Run(path)
        options = {key: run.record["config"][key] for key in ("backbone", "image_size")}
        return Start(run.path / WEIGHTS, run.classes, options, run.record)
    try:
        saved = read_json(path / "config.json")
        size = saved.get("pretrained_cfg", saved).get("input_size", [_USUAL_IMAGE_SIZE])[-1]
        names = names or tuple(map(str, saved.get("label_names") or ()))
    except (ValueError, AttributeError, TypeError) as error:
        raise InputError(f"{path / 'config.json'} is damaged or not from timm.") from error
    for weights in (path / name for name in _TIMM_WEIGHTS):
        if weights.is_file():
            return Start(weights, names, {"backbone": str(path), "image_size": size})
    raise InputError(f"--init {path} has neither {' nor '.join(_TIMM_WEIGHTS)}.")
