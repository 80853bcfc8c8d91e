"""Reading text, and writing files so that a crash or a full disk leaves the old ones whole."""

import csv
import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from shiftbench.errors import InputError

__all__ = ["MEGABYTE", "atomic", "check_size", "digest", "read_text", "write_csv"]

PARTIAL_SUFFIX = ".partial"
MEGABYTE = 10**6

_FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?$)[=+\-@\t\r]")


def digest(*parts: Any) -> str:
    """A stable hexadecimal hash of JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def check_size(path: str | Path, limit: int) -> None:
    """Refuse a file of more than `limit` bytes without reading it."""
    if (size := os.path.getsize(path)) > limit:
        raise InputError(
            f"{path}: {size / MEGABYTE:,.0f} MB is past the limit of {limit // MEGABYTE:,} MB"
        )


def read_text(path: str | Path, limit: int) -> str:
    """The content of a user's UTF-8 file of at most `limit` bytes."""
    try:
        check_size(path, limit)
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text. Save it again as UTF-8.") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


@contextmanager
def atomic(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a sibling path to write, which replaces `path` only if the block succeeds.

    Args:
        path: The file to create or replace.
        durable: Also survive a power cut. Caches that check their entries can do without.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        yield partial
        if durable:
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        os.replace(partial, path)
    except BaseException as error:
        partial.unlink(missing_ok=True)
        if isinstance(error, OSError) and error.errno:
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


def write_bytes(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Write a file atomically."""
    with atomic(path, durable=durable) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_json(path: Path, value: Any) -> None:
    """Write strict JSON atomically."""
    write_text(path, json.dumps(value, indent=1, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    """Read JSON that shiftbench wrote."""
    return json.loads(path.read_bytes())


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Write a table atomically. Text that a spreadsheet would run gets a leading apostrophe."""
    with (
        atomic(path) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_inert, columns))
        writer.writerows([_inert(row.get(column)) for column in columns] for row in rows)


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
