"""Keeping the garbage collector off the millions of objects that torch and its kin import."""

import atexit
import gc
from importlib import import_module
from types import ModuleType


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


def exit_quickly() -> None:
    """Skip the collections at exit. Only for processes that are shiftbench's own."""
    atexit.register(gc.freeze)
