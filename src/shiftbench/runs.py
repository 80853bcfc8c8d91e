"""The run folder: claiming it for a fit, and reading a finished one."""

import csv
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from shiftbench.config import RunConfig
from shiftbench.errors import InputError
from shiftbench.files import PARTIAL_SUFFIX, read_json, write_json, write_text

FORMAT_VERSION = 1
RECORD = "run.json"
WEIGHTS = "model.safetensors"
ADAPTED = "adapted.safetensors"
WORK = "work"
_LOCK = ".lock"


class Run:
    """A finished run.

    Attributes:
        path: The run folder.
        record: The content of `run.json`.
        metrics: The content of `metrics.json`.
    """

    def __init__(self, path: str | os.PathLike[str] | Run) -> None:
        self.path: Path = Path(path)
        if not (self.path / RECORD).is_file():
            raise InputError(f"{self.path} is not a run folder: it has no {RECORD}.")
        self.record = read_record(self.path)
        if not self.record["finished"]:
            raise InputError(f"{self.path} is not finished. Repeat its fit command to resume it.")
        self.metrics: dict[str, float] = read_json(self.path / "metrics.json")

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}, metrics={self.metrics})"

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, in the order of the model's outputs."""
        return tuple(self.record["classes"])

    @property
    def notes(self) -> list[str]:
        """What the run left out or decided about the data."""
        return self.record["notes"]

    @property
    def report(self) -> Path:
        """The HTML report."""
        return self.path / "report.html"

    @property
    def predictions(self) -> list[dict[str, str]]:
        """The rows of `predictions.csv`."""
        with (self.path / "predictions.csv").open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))


def read_record(folder: Path) -> dict[str, Any]:
    """The content of a folder's `run.json`, if this version understands it."""
    try:
        record = read_json(folder / RECORD)
        version = record["format_version"]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder / RECORD} is damaged or not from shiftbench.") from error
    if version != FORMAT_VERSION:
        raise InputError(f"{folder} has run format {version}. Upgrade shiftbench to open it.")
    return record


def config_yaml(config: RunConfig) -> str:
    """A configuration as YAML. `out` is left out, so that the file can start a new run."""
    options = config.model_dump(mode="json", exclude={"out"})
    return yaml.safe_dump({"plugin": config.plugin, **options}, sort_keys=False, allow_unicode=True)


@contextmanager
def claim(folder: Path, config: RunConfig, record: dict[str, Any]) -> Iterator[None]:
    """Hold a run folder: start it with `record`, or check that it holds the same run."""
    from filelock import FileLock, Timeout  # It imports asyncio, which `--help` can do without.

    if folder.exists() and not (folder / RECORD).exists() and not _is_blank(folder):
        raise InputError(f"{folder} exists and is not a run folder. Choose another --out.")
    lock = FileLock(folder / _LOCK, timeout=2)  # A killed run's ranks may take a moment to go.
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"Another process is running in {folder}.") from None
    except (PermissionError, NotADirectoryError) as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error
    try:
        if (folder / RECORD).exists():
            _check_same_run(folder, read_record(folder), record)
        else:
            write_json(folder / RECORD, record)
        for partial in folder.rglob(f".*{PARTIAL_SUFFIX}"):
            partial.unlink()
        if not read_record(folder)["finished"]:
            write_text(folder / "config.yaml", config_yaml(config))
        yield
    finally:
        lock.release()


def _is_blank(folder: Path) -> bool:
    return folder.is_dir() and all(
        path.name == _LOCK or path.suffix == PARTIAL_SUFFIX for path in folder.iterdir()
    )


def flatten(options: dict[str, Any]) -> dict[str, Any]:
    """Options with the method's under `method.NAME`."""
    method = {f"method.{name}": value for name, value in options["method"].items()}
    return {name: value for name, value in options.items() if name != "method"} | method


def _check_same_run(folder: Path, stored: dict[str, Any], wanted: dict[str, Any]) -> None:
    old, new = flatten(stored["config"]), flatten(wanted["config"])
    # An option that only one side has was added since, or belongs to another plugin.
    changes = [
        f"{key} was {old[key]}, now {new[key]}" for key in new if old.get(key, new[key]) != new[key]
    ]
    if not changes and stored["task"] != wanted["task"]:
        changes.append(f"it is scored as {stored['task']}")
    if not changes and stored["data_fingerprint"] != wanted["data_fingerprint"]:
        changes.append("the images, labels or initial weights have changed")
    if not changes and not stored["finished"] and stored["plugin"] != wanted["plugin"]:
        changes.append(f"it was started by {stored['plugin']}, not {wanted['plugin']}")
    if changes:
        raise InputError(
            f"{folder} holds a different run: {'; '.join(changes)}. Choose another --out."
        )
