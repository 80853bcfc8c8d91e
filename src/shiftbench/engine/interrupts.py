"""SIGTERM and Ctrl-C: stop at once, or where there is work to save, at the next safe point."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from shiftbench.errors import Interrupted

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@dataclass
class _State:
    received: int = 0
    deferrals: int = 0


_state = _State()


def _handle(number: int, frame: object) -> None:
    _state.received = number
    if not _state.deferrals:
        raise Interrupted(number)


def take_over() -> None:
    """Install the handlers; again after Lightning has installed its own, which exits with 0."""
    if threading.current_thread() is threading.main_thread():
        for number in _SIGNALS:
            signal.signal(number, _handle)


def received() -> int:
    """The number of a signal that is waiting to be acted on, or 0."""
    return _state.received


@contextmanager
def interruptible() -> Iterator[None]:
    """Turn both signals into `Interrupted`, and restore the caller's handlers afterwards."""
    previous = {number: signal.getsignal(number) for number in _SIGNALS}
    take_over()
    try:
        yield
    except Exception as error:
        if _state.received:  # Another rank or a loader worker left first.
            raise Interrupted(_state.received) from error
        raise
    finally:
        _state.received = 0
        if threading.current_thread() is threading.main_thread():
            for number, handler in previous.items():
                signal.signal(number, handler or signal.SIG_DFL)


@contextmanager
def deferred() -> Iterator[None]:
    """Only note signals, for the block to poll with `received`, and act on them at its end."""
    _state.deferrals += 1
    try:
        yield
    finally:
        _state.deferrals -= 1
    if not _state.deferrals:
        check()


def check() -> None:
    """Act on a deferred signal now."""
    if _state.received:
        raise Interrupted(_state.received)
