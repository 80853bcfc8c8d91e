"""Train, adapt and score vision models under domain shift and unseen classes."""

from typing import TYPE_CHECKING, Any

from shiftbench.config import MethodConfig, RunConfig
from shiftbench.errors import InputError, Interrupted, ShiftbenchError, TrainingError
from shiftbench.importing import import_quickly
from shiftbench.plugin import Plugin
from shiftbench.registry import plugins
from shiftbench.runs import Run

if TYPE_CHECKING:
    from shiftbench.workflows.apply import evaluate, predict
    from shiftbench.workflows.auto import auto
    from shiftbench.workflows.bench import bench
    from shiftbench.workflows.check import check
    from shiftbench.workflows.demo import demo
    from shiftbench.workflows.export import export
    from shiftbench.workflows.fit import fit
    from shiftbench.workflows.inspect import inspect
    from shiftbench.workflows.new import new

# These import torch, which takes seconds, so they load on first use.
_WORKFLOWS = {"evaluate": "apply", "predict": "apply"} | {
    name: name for name in ("auto", "bench", "check", "demo", "export", "fit", "inspect", "new")
}

__all__ = [
    "InputError",
    "Interrupted",
    "MethodConfig",
    "Plugin",
    "Run",
    "RunConfig",
    "ShiftbenchError",
    "TrainingError",
    "auto",
    "bench",
    "check",
    "demo",
    "evaluate",
    "export",
    "fit",
    "inspect",
    "new",
    "plugins",
    "predict",
]


def __getattr__(name: str) -> Any:
    if name not in _WORKFLOWS:
        raise AttributeError(f"module 'shiftbench' has no attribute {name!r}")
    return getattr(import_quickly(f"shiftbench.workflows.{_WORKFLOWS[name]}"), name)
