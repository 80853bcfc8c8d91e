"""Finding files: under a folder, or near the file that names them."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL import Image

from shiftbench.data.decode import FORMATS
from shiftbench.data.names import some
from shiftbench.data.samples import Reading
from shiftbench.errors import InputError

Parts = tuple[str, ...]

_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__", "$recycle.bin"}
# HEIC cannot be decoded, but is listed so that such photos are reported, not silently missed.
_IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".pgm", ".ppm", ".pbm", ".pnm", ".avif", ".jp2", ".heic", ".heif"),
}
_TEXT_SUFFIXES = {".txt", ".xml", ".json", ".csv", ".tsv", ".yaml", ".yml", ".names", ".md"}
_PROBES = 20


def suffix_of(name: str) -> str:
    """The lower-case extension of a file name."""
    return os.path.splitext(name)[1].lower()


def visible(folder: str | Path) -> list[os.DirEntry[str]]:
    """A folder's entries by name, without hidden files and system clutter."""
    try:
        with os.scandir(folder) as entries:
            shown = [e for e in entries if e.name[0] != "." and e.name.lower() not in _CLUTTER]
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}") from error
    return sorted(shown, key=lambda entry: entry.name)


def subfolders(folder: Path) -> list[Path]:
    """The visible folders in a folder."""
    return [Path(entry.path) for entry in visible(folder) if os.path.isdir(entry.path)]


def child(folder: Path, *names: str) -> Path | None:
    """The first of these entries that a folder has, in any letter case."""
    entries = {entry.name.lower(): entry.path for entry in visible(folder)}
    return next((Path(entries[name.lower()]) for name in names if name.lower() in entries), None)


def walk(
    folder: str | Path, parts: Parts = (), above: tuple[str, ...] = ()
) -> Iterator[tuple[Parts, str]]:
    """Each visible file's path, after the folder names that lead to it. Links are followed."""
    real = os.path.realpath(folder)
    if real in above:
        return
    for entry in visible(folder):
        if os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir():
            yield from walk(entry.path, (*parts, entry.name), (*above, real))
        elif entry.is_symlink() or entry.is_file():
            yield parts, entry.path


def is_image(path: str) -> bool:
    """By extension, or by content where the extension says nothing."""
    suffix = suffix_of(path)
    if suffix in _IMAGE_SUFFIXES or suffix in _TEXT_SUFFIXES:
        return suffix in _IMAGE_SUFFIXES
    try:
        with Image.open(path, formats=FORMATS):
            return True
    except Image.DecompressionBombError:
        return True
    except OSError, ValueError:
        return False


def locate(root: Path, written: str) -> str:
    """The file that a manifest or annotation means by `written`, whatever system made it."""
    path = os.path.normpath(os.path.join(root, written.replace("\\", "/")))
    if path.isascii():
        return path
    spellings = (path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path))
    return next(filter(os.path.exists, spellings), path)


def find_image_root(listing: Path, written: Sequence[str], reading: Reading) -> Path:
    """The folder that a file's relative paths start from: its own, its parent, or one in those."""
    if reading.image_root:
        return reading.image_root
    probes = written[:: max(1, len(written) // _PROBES)]

    def hits(root: Path) -> int:
        return sum(os.path.isfile(locate(root, name)) for name in probes)

    here, parent = listing.parent, listing.parent.parent
    for root in (here, parent):
        if not probes or hits(root):
            return root
    nearby = {root.resolve(): root for root in (*subfolders(here), *subfolders(parent))}
    matches = [root for root in nearby.values() if hits(root)]
    if len(matches) == 1:
        return matches[0]
    found = f"is in each of {some(map(str, matches))}" if matches else "is in no folder near it"
    raise InputError(f"{listing}: '{probes[0]}' {found}. Name the folder with --image-root.")
