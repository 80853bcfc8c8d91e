"""What every plugin must do. Each check raises if it does not."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, get_args
from unittest.mock import patch

import yaml

from shiftbench import registry
from shiftbench.engine.training import Training
from shiftbench.errors import Interrupted
from shiftbench.nn.weights import read_weights
from shiftbench.options import merge, resolve
from shiftbench.runs import WEIGHTS, Run, config_yaml
from shiftbench.testing.imports import undocumented_imports
from shiftbench.testing.trial import Trial
from shiftbench.workflows.apply import evaluate

_HEAVY = ("torch", "lightning", "numpy", "PIL", "sklearn")
_LIST_IMPORTS = (
    "import sys, shiftbench.registry as r; r.load_plugin(sys.argv[1]); print(*sys.modules)"
)
_STOP_AFTER_STEP = 2
_SECONDS_FOR_TWO_RANKS = 300
_SCORE_TOLERANCE = 1e-3


class CheckFailed(AssertionError):
    """A plugin broke the contract. The message says how, and what to look for."""


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise CheckFailed(otherwise)


def _answers(rows: Sequence[Mapping[str, Any]]) -> list[tuple[str, ...]]:
    return sorted((Path(row["path"]).name, *map(str, list(row.values())[1:])) for row in rows)


def _difference(run: Run, other: Run) -> str | None:
    own, others = (read_weights(each.path / WEIGHTS) for each in (run, other))
    for name in own | others:
        if name not in own or name not in others or not own[name].equal(others[name]):
            return f"the tensor {name}"
    return "the predictions" if _answers(run.predictions) != _answers(other.predictions) else None


def light_import(trial: Trial) -> None:
    """The declaration imports nothing slow."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    line = [sys.executable, "-P", "-c", _LIST_IMPORTS, trial.name]
    found = subprocess.run(line, env=environment, capture_output=True, text=True, check=True)
    heavy = [name for name in _HEAVY if name in found.stdout.split()]
    _require(
        not heavy,
        f"Its declaration imports {', '.join(heavy)}, which slows every --help. Name the model "
        "and the stages as text, and keep them in another module.",
    )


def public_imports(trial: Trial) -> None:
    """It imports only the documented API."""
    package = import_module(registry.plugin_package(trial.name))
    found = undocumented_imports(package)
    _require(not found, f"These may change in any release: {'; '.join(found)}.")


def config_round_trip(trial: Trial) -> None:
    """Each preset and variant is valid, and reads back from its config.yaml unchanged."""
    variant = trial.plugin.config.model_fields.get("variant")
    variants = (
        [{"method.variant": name} for name in get_args(variant.annotation)] if variant else []
    )
    for preset in ("fast", "paper"):
        for changes in ({}, trial.given, {"source": "source"}, *variants):
            config = resolve(merge({"plugin": trial.name, "preset": preset}, changes))
            again = resolve(yaml.safe_load(config_yaml(config)))
            changed = [
                name for name, value in config.method if value != getattr(again.method, name)
            ]
            _require(
                config.identity() == again.identity() and not changed,
                f"Saved and read again, {', '.join(changed) or 'an option'} has another value, so "
                "no run could be resumed or repeated.",
            )


def tiny_fit(trial: Trial) -> None:
    """A few steps on the demo data give a scored run."""
    _require(trial.run.predictions, "It predicted nothing.")
    _require(trial.task.headline in trial.run.metrics, f"Its run has no {trial.task.headline}.")


def reload(trial: Trial) -> None:
    """Its saved model predicts as the run did."""
    again = evaluate(trial.run, trial.target(), accelerator="cpu")
    _require(
        _answers(again.predictions) == _answers(trial.run.predictions),
        "Opened again, its model predicts differently. Keep all state in parameters and buffers.",
    )


def resume(trial: Trial) -> None:
    """Stopped in every stage and started again, it ends with the same weights."""
    save, stopped = Training._save, set()

    def save_and_stop(training: Training) -> None:
        if training._module.global_step == _STOP_AFTER_STEP and training._name not in stopped:
            save(training)
            stopped.add(training._name)
            raise _Stopped(signal.SIGTERM)

    unbroken, resumed = trial.run, None
    with patch.object(Training, "_save", save_and_stop):
        while resumed is None:
            with suppress(_Stopped):
                resumed = trial.fit("resumed", checkpoint_seconds=0)
    difference = _difference(unbroken, resumed)
    _require(
        not difference,
        f"Resuming changed {difference}. Keep all state in parameters and buffers, and draw "
        "random numbers from the global generators.",
    )


class _Stopped(Interrupted):
    """Told apart from the user's own Ctrl-C."""


@contextmanager
def _within(seconds: int, otherwise: str) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGALRM, lambda *_: _require(False, otherwise))
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous)


def two_ranks(trial: Trial) -> None:
    """It trains on two processes, and they predict what one does."""
    with _within(_SECONDS_FOR_TWO_RANKS, "Two ranks hang. Every rank must make every gather."):
        run = trial.fit("two-ranks", devices=2, precision="32-true")
    alone = evaluate(run, trial.target(), accelerator="cpu")
    shared, single = (
        # A detector's weakest boxes come and go with rounding, so each image's best is compared.
        {row["path"]: float(row["score"]) for row in sorted(rows, key=lambda r: float(r["score"]))}
        for rows in (run.predictions, alone.predictions)
    )
    _require(
        shared.keys() == single.keys()
        and all(abs(shared[p] - s) <= _SCORE_TOLERANCE * max(1, abs(s)) for p, s in single.items()),
        "Two ranks predict differently from one. A prediction must not depend on the rank.",
    )


def label_blindness(trial: Trial) -> None:
    """Permuting the target's labels, or hiding them, changes no weight and no prediction."""
    for labels in ("permuted", "hidden"):
        other = trial.fit(f"{labels}-run", labels)
        difference = _difference(trial.run, other)
        _require(
            not difference,
            f"With the target's labels {labels}, {difference} changed. Either it reads them, or "
            "two runs of one seed differ.",
        )
    _require(trial.task.headline not in other.metrics, "Its task scores an unlabelled target.")


CHECKS: tuple[Callable[[Trial], None], ...] = (
    light_import,
    public_imports,
    config_round_trip,
    tiny_fit,
    reload,
    resume,
    two_ranks,
    label_blindness,
)
"""Every check, the quick ones first. Each takes a `Trial`, and raises if the plugin fails it."""
