"""Curves as they grow: always to `curves.csv`, and to Weights & Biases when asked."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from shiftbench.config import RunConfig
from shiftbench.errors import InputError
from shiftbench.files import write_csv
from shiftbench.report.examples import Example

_SECONDS_BETWEEN_WRITES = 10
_LOGIN_SECONDS = 60


def check_logger(config: RunConfig) -> None:
    """Fail before any work if the logger cannot run."""
    if config.logger == "wandb" and find_spec("wandb") is None:
        raise InputError("--logger wandb needs the extra. In a checkout: pip install '.[wandb]'")


class Tracker:
    """Collects the curves of every stage. On later ranks it has no folder to write to."""

    def __init__(self, folder: Path | None = None, wandb_run: Any = None) -> None:
        self._folder, self._wandb_run = folder, wandb_run
        self._written_at = time.monotonic()
        self.stages: dict[str, list[dict[str, Any]]] = {}

    @property
    def rows(self) -> list[dict[str, Any]]:
        """Every point, stage by stage."""
        return [row for rows in self.stages.values() for row in rows]

    def log(self, row: Mapping[str, Any]) -> None:
        """Announce a point that was just appended to its stage's rows."""
        if self._wandb_run:
            stage = row["stage"]
            self._wandb_run.define_metric(f"{stage}/*", step_metric=f"{stage}/step")
            self._wandb_run.log({f"{stage}/{k}": v for k, v in row.items() if k != "stage"})
        if time.monotonic() - self._written_at > _SECONDS_BETWEEN_WRITES:
            self._write()

    def finish(
        self, metrics: Mapping[str, float], examples: Callable[[], Sequence[Example]]
    ) -> None:
        """Record the results."""
        self._write()
        if self._wandb_run:
            import wandb

            self._wandb_run.summary.update(dict(metrics))
            images = [wandb.Image(example.image, caption=example.caption) for example in examples()]
            self._wandb_run.log({"examples": images})

    def _write(self) -> None:
        if self._folder and (rows := self.rows):
            columns = list(dict.fromkeys(name for row in rows for name in row))
            write_csv(self._folder / "curves.csv", columns, rows)
        self._written_at = time.monotonic()


@contextmanager
def tracking(config: RunConfig, folder: Path, run_id: str) -> Iterator[Tracker]:
    """The first rank's tracker. A resumed run continues its W&B run, through `run_id`."""
    if config.logger == "csv":
        yield Tracker(folder)
        return
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    try:
        run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "shiftbench"),
            name=folder.name,
            id=run_id,
            dir=folder,
            config=config.identity(),
            resume="allow",
            reinit="create_new",
            settings=wandb.Settings(login_timeout=_LOGIN_SECONDS, console="off", silent=True),
        )
    except wandb.Error as error:
        raise InputError(
            f"W&B did not start: {error}\nRun `wandb login`, or set WANDB_MODE=offline."
        ) from error
    exit_code = 1
    try:
        yield Tracker(folder, run)
        exit_code = 0
    finally:
        run.finish(exit_code)
