"""The bounded on-disk cache of decoded images and features."""

import os
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from shiftbench.errors import InputError
from shiftbench.files import write_bytes

DEFAULT_GIGABYTES = 20
CLOCK_SLACK_SECONDS = 2  # File times lag the clock.
_BOUNDED_FOLDERS = ("pixels", "features")


def cache_root() -> Path:
    """`$SHIFTBENCH_CACHE`, or the platform's cache folder."""
    return Path(os.environ.get("SHIFTBENCH_CACHE") or user_cache_path("shiftbench")).absolute()


def _limit() -> int:
    text = os.environ.get("SHIFTBENCH_CACHE_GB", str(DEFAULT_GIGABYTES))
    try:
        return int(float(text) * 1e9)
    except ValueError, OverflowError:
        raise InputError(f"SHIFTBENCH_CACHE_GB must be a number, not {text!r}.") from None


def mark_used(path: str | Path) -> None:
    """Put an entry last in line for eviction."""
    with suppress(OSError):
        os.utime(path)


def store(path: Path, content: bytes) -> None:
    """Add an entry. A full or read-only cache costs time only, so failure is not an error."""
    with suppress(OSError):
        write_bytes(path, content, durable=False)


def make_room(wanted: int, in_use_since: float) -> int:
    """Evict the least recently used entries until `wanted` more bytes fit.

    Args:
        wanted: Bytes about to be stored.
        in_use_since: Entries used after this Unix time belong to the running job, and stay.

    Returns:
        How many bytes may now be stored.
    """
    entries = []
    for name in _BOUNDED_FOLDERS:
        for folder, _, files in os.walk(cache_root() / name):
            for path in (os.path.join(folder, file) for file in files):
                with suppress(FileNotFoundError):  # Another process may be evicting too.
                    status = os.stat(path)
                    entries.append((status.st_mtime, status.st_size, path))
    free = _limit() - sum(size for _, size, _ in entries)
    for used, size, path in sorted(entries):
        if free >= wanted or used >= in_use_since:
            break
        with suppress(OSError):
            os.unlink(path)
            free += size
    return max(free, 0)
