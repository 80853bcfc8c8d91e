"""Starting and ending quickly, for all the millions of objects that torch and its kin import."""

import atexit
import gc
import os
import sys
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import NoReturn


def import_quickly(name: str) -> ModuleType:
    """Import without collecting, and count the new objects as old without walking them."""
    was_enabled, was_frozen = gc.isenabled(), gc.get_freeze_count()
    gc.disable()
    try:
        return import_module(name)
    finally:
        if not was_frozen:
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()


def exit_after(work: Callable[[], int]) -> NoReturn:
    """Exit with the status of `work`. Only for processes that are shiftbench's own.

    Exit handlers run, but no library is taken apart afterwards, which would take over a second.
    """
    status: int | None = None

    @atexit.register  # Before those of `work`, so that it runs after them.
    def leave() -> None:
        if status is not None:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)

    raise SystemExit(status := work())
