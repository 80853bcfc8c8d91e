"""Fitting cells in a process of their own, so that a crash takes only one with it."""

import json
import os
import queue
import subprocess
import sys
import threading
import traceback
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NoReturn

from filelock import FileLock

from shiftbench.errors import Interrupted, ShiftbenchError
from shiftbench.importing import import_quickly
from shiftbench.options import build


@dataclass(frozen=True)
class Order:
    """A cell as any process can run it: complete options, and where stages are shared."""

    options: dict[str, Any]
    shared: str

    def __call__(self) -> str | None:
        """Fit the cell. Returns why it failed, if it did."""
        fit_resolved = import_quickly("shiftbench.workflows.fit").fit_resolved
        try:
            # A cluster's job outlives a killed bench. The next one waits for it here.
            with FileLock(f"{self.options['out']}.lock"):
                fit_resolved(build(self.options), {}, shared=Path(self.shared))
        except ShiftbenchError as error:
            return str(error)
        except Exception as error:
            traceback.print_exc()
            return f"{type(error).__name__}: {error}"
        return None

    def checkpoint(self) -> Any:
        """What submitit puts back in the queue when a job's time is up."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


class Worker:
    """A process that fits one order after another, and is started again if it dies.

    Args:
        log: Where its progress goes, if not to the terminal.
    """

    def __init__(self, environment: Mapping[str, str], log: Path | None) -> None:
        paths = os.pathsep.join(path or os.getcwd() for path in sys.path)
        self._environment, self._log = {**os.environ, "PYTHONPATH": paths, **environment}, log
        self._process: Any = None

    def run(self, order: Order) -> str | None:
        """Why the order failed, if it did."""
        if self._process is None or self._process.poll() is not None:
            self.close()
            with self._log.open("a") if self._log else nullcontext() as log:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    env=self._environment,
                    start_new_session=True,
                )
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(asdict(order)).encode() + b"\n")
            self._process.stdin.flush()
        if answer := self._process.stdout.readline():
            failure: str | None = json.loads(answer)
            return failure
        return f"Its process died, with status {self._process.wait()}."

    def stop(self) -> None:
        """Ask the running fit to save and end."""
        if self._process:
            self._process.terminate()

    def close(self) -> None:
        """End the process."""
        if self._process:
            self._process.communicate()
            self._process = None


def _listen(orders: queue.Queue[Order]) -> NoReturn:
    """The pipe closes however the bench ends, `kill -9` included."""
    # Unbuffered, since a loader's forked worker would inherit a buffer's held lock.
    for line in open(os.dup(sys.stdin.fileno()), "rb", buffering=0):  # noqa: SIM115
        orders.put(Order(**json.loads(line)))
    os._exit(0)


def _serve() -> None:
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # A plugin may print.
    orders: queue.Queue[Order] = queue.Queue()
    threading.Thread(target=_listen, args=[orders], daemon=True).start()
    with suppress(Interrupted):
        while True:
            print(json.dumps(orders.get()()), file=answers, flush=True)


if __name__ == "__main__":
    _serve()
