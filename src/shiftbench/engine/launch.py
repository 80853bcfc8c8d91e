"""Starting one process a device on this machine, and ending them all if one ends.

Lightning's launcher runs the user's whole script again for each rank, and cannot start from a
notebook or a test. Here the caller prepares the job once and supervises the ranks.
"""

import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import cloudpickle
import torch

from shiftbench.config import RuntimeOptions
from shiftbench.engine import interrupts
from shiftbench.engine.world import Placement, RankLost, World, joined
from shiftbench.errors import Interrupted, ShiftbenchError, TrainingError
from shiftbench.importing import exit_after

_POLL_SECONDS = 0.05
_SECONDS_AFTER_FAILURE = 2
_SECONDS_TO_SAVE = 120
_RANK_PROGRAM = f"import shiftbench; shiftbench.importing.import_quickly({__name__!r}).be_a_rank()"


def on_every_rank[T](work: Callable[[World], T], options: RuntimeOptions, world: World) -> T:
    """Run `work` on each device. Returns the first rank's result; under a launcher, this rank's."""
    if world.size > 1 or options.devices == 1:
        return work(world)
    # Only its owner can write to this folder, so the pickles in it are this program's own.
    with tempfile.TemporaryDirectory(prefix="shiftbench-") as name, interrupts.deferred():
        folder = Path(name)
        (folder / "job").write_bytes(cloudpickle.dumps((work, options)))
        ranks: list[subprocess.Popen[bytes]] = []
        try:
            ranks.extend(_start(folder, rank, options.devices) for rank in range(options.devices))
            return _outcome(folder, _supervise(ranks))
        finally:
            for process in ranks:
                process.kill()
                process.communicate()


def _start(folder: Path, rank: int, size: int) -> subprocess.Popen[bytes]:
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        "OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // size)),
        "PYTHONPATH": os.pathsep.join(path or os.getcwd() for path in sys.path),
    }
    command = [sys.executable, "-P", "-c", _RANK_PROGRAM, str(folder), str(rank)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, start_new_session=True)


def _supervise(ranks: list[subprocess.Popen[bytes]]) -> list[int | None]:
    """Ask the ranks to save on a signal, and wait until all ranks end or one fails."""
    stopping, deadline = False, float("inf")
    while True:
        statuses = [process.poll() for process in ranks]
        if None not in statuses or time.monotonic() > deadline:
            return statuses
        stopped = {128 + signal.SIGINT, 128 + signal.SIGTERM} & set(statuses)
        if not stopping and (interrupts.received() or stopped):
            stopping, deadline = True, time.monotonic() + _SECONDS_TO_SAVE
            for process in ranks:
                process.terminate()
        if any(status and status not in stopped for status in statuses):
            deadline = min(deadline, time.monotonic() + _SECONDS_AFTER_FAILURE)
        time.sleep(_POLL_SECONDS)


def _outcome(folder: Path, statuses: list[int | None]) -> Any:
    """The first rank's result, or the failure that caused the others."""
    if set(statuses) == {0}:
        return pickle.loads((folder / "result-0").read_bytes())
    if interrupts.received():
        raise Interrupted(interrupts.received())
    failures: list[BaseException] = []
    for rank, status in enumerate(statuses):
        if status and (path := folder / f"failure-{rank}").exists():
            failures.append(pickle.loads(path.read_bytes()))
        elif status:
            cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
            raise TrainingError(f"Rank {rank} died ({cause}). The same command resumes a fit.")
    raise min(failures, key=lambda failure: isinstance(failure, RankLost))


def _exit_with_supervisor() -> NoReturn:
    """The pipe closes however the supervisor ends, `kill -9` included."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _rank_main(folder: Path, rank: int) -> int:
    threading.Thread(target=_exit_with_supervisor, daemon=True).start()
    try:
        work, options = pickle.loads((folder / "job").read_bytes())
        placement = Placement(
            rank, options.devices, rank, options.devices, (folder / "meet").as_uri()
        )
        with interrupts.interruptible(), joined(options, placement) as world:
            result = work(world)
        (folder / f"result-{rank}").write_bytes(pickle.dumps(result if rank == 0 else None))
    except (Exception, Interrupted) as error:
        failure: BaseException = error
        if not isinstance(error, ShiftbenchError | Interrupted | OSError):
            failure = TrainingError(f"Rank {rank} failed:\n{traceback.format_exc()}")
        with suppress(OSError):
            (folder / f"failure-{rank}").write_bytes(pickle.dumps(failure))
        return getattr(failure, "exit_status", 1)
    return 0


def be_a_rank() -> NoReturn:
    """The whole life of a process that `on_every_rank` started."""
    exit_after(lambda: _rank_main(Path(sys.argv[1]), int(sys.argv[2])))
