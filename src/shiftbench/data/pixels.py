"""Decoding each image once, into a uint8 cache keyed by content."""

import hashlib
import os
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from torch import sym_max, sym_min

from shiftbench import cache
from shiftbench.data.boxes import settle_boxes
from shiftbench.data.decode import MAX_FILE_BYTES, Decoded, decode, to_rgb
from shiftbench.data.samples import Sample
from shiftbench.errors import InputError, TrainingError
from shiftbench.files import check_size
from shiftbench.progress import progress_bar

_WIDEST = (1333, 600)
_HEADER = struct.Struct("<5I16s")
_MAX_DECODERS = 16
_SAMPLES_PER_JOB = 32


@dataclass(frozen=True)
class Resize:
    """The working size: a square, or with `keep_aspect` the short side."""

    side: int
    keep_aspect: bool = False

    def of(self, width: int, height: int) -> tuple[int, int]:
        """The working width and height of an image."""
        if not self.keep_aspect:
            return self.side, self.side
        # In whole numbers and symbolic functions, so that an exported model can do the same.
        (long, short), sides = _WIDEST, (width, height)
        unit = sym_max(long * sym_min(*sides), short * sym_max(*sides))
        columns, rows = (sym_max(1, (2 * long * self.side * s + unit) // (2 * unit)) for s in sides)
        return columns, rows  # type: ignore[return-value]


class _Header(NamedTuple):
    width: int
    height: int
    full_width: int
    full_height: int
    orientation: int
    pixels_hash: bytes


def _hash(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:16]


def _in_threads(work: Callable[[Any], Any], items: Sequence[Any], label: str) -> Iterator[Any]:
    """`work` on each item, in order. An error about one file is returned, not raised."""

    def attempt(item: Any) -> Any:
        try:
            return work(item)
        except InputError as error:
            return InputError(str(error))  # Without the traceback, which holds the file's bytes.

    def job(start: int) -> list[Any]:
        return [attempt(item) for item in items[start : start + _SAMPLES_PER_JOB]]

    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_DECODERS))
    try:
        with progress_bar(label, len(items)) as bar:
            for results in pool.map(job, range(0, len(items), _SAMPLES_PER_JOB)):
                bar.update(len(results))
                yield from results
    finally:
        pool.shutdown(cancel_futures=True)


class PixelStore:
    """Images at one working size. What the cache cannot hold is decoded again when needed."""

    def __init__(self, resize: Resize) -> None:
        self.resize = resize
        shape = "short" if resize.keep_aspect else "square"
        self.format = f"v1-{shape}-{resize.side}"
        self._folder = str(cache.cache_root() / "pixels" / self.format)

    def scan(self, samples: Sequence[Sample], problems: list[str]) -> list[Sample]:
        """The readable samples, with hashes and sizes set. The others go to `problems`."""
        started = time.time() - cache.CLOCK_SLACK_SECONDS
        found = list(_in_threads(self._look_up, samples, "Reading images"))
        new = [i for i, entry in enumerate(found) if isinstance(entry, tuple) and not entry[1]]
        if new:
            width, height = self.resize.of(*_WIDEST)
            each = _HEADER.size + 3 * width * height
            kept = cache.make_room(len(new) * each, started) // each
            jobs = [(samples[i], place < kept) for place, i in enumerate(new)]
            for i, entry in zip(new, _in_threads(self._add, jobs, "Decoding"), strict=True):
                found[i] = entry
        readable = []
        for sample, entry in zip(samples, found, strict=True):
            if isinstance(entry, InputError):
                problems.append(str(entry))
                continue
            key, header = entry
            size = (header.full_width, header.full_height)
            scanned = replace(sample, key=key, pixels_key=header.pixels_hash.hex(), size=size)
            readable.append(settle_boxes(scanned, header.orientation, problems))
        return readable

    def read(self, sample: Sample) -> np.ndarray:
        """A scanned sample's pixels: read-only uint8 of shape (height, width, 3)."""
        width, height = self.resize.of(*sample.size)
        try:
            with open(self._entry(sample.key), "rb", buffering=0) as file:
                content = file.read()
        except OSError:
            content = b""
        if len(content) != _HEADER.size + width * height * 3:
            key, content = self._decode(sample)
            if key != sample.key and sample.open is None:
                raise TrainingError(f"{sample.path} changed while the run was using it.")
        return np.frombuffer(content, np.uint8, offset=_HEADER.size).reshape(height, width, 3)

    def _entry(self, key: str) -> str:
        return f"{self._folder}/{key[:2]}/{key}"

    def _look_up(self, sample: Sample) -> tuple[str, _Header | None]:
        key, _ = _original(sample)
        try:
            with open(self._entry(key), "rb", buffering=0) as file:
                header = _Header(*_HEADER.unpack(file.read(_HEADER.size)))
                length = os.fstat(file.fileno()).st_size
        except OSError, struct.error:
            return key, None
        if length != _HEADER.size + header.width * header.height * 3:
            return key, None
        cache.mark_used(self._entry(key))
        return key, header

    def _add(self, job: tuple[Sample, bool]) -> tuple[str, _Header]:
        sample, keep = job
        key, content = self._decode(sample)
        if keep:
            cache.store(Path(self._entry(key)), content)
        return key, _Header(*_HEADER.unpack_from(content))

    def _decode(self, sample: Sample) -> tuple[str, bytes]:
        key, original = _original(sample)
        if isinstance(original, Image.Image):
            decoded = Decoded(original, original.size, 1)
        else:
            try:
                decoded = decode(original, at_least=2 * self.resize.side)
            except InputError as error:
                raise InputError(f"{sample.path}: {error}") from error
        size = self.resize.of(*decoded.size)
        # Width first, as in an exported model. Left to itself, Pillow may go either way.
        narrowed = decoded.image.resize((size[0], decoded.image.height), Image.Resampling.BILINEAR)
        pixels = narrowed.resize(size, Image.Resampling.BILINEAR).tobytes()
        return key, _HEADER.pack(*size, *decoded.size, decoded.orientation, _hash(pixels)) + pixels


def _original(sample: Sample) -> tuple[str, bytes | Image.Image]:
    """A sample's content, and the hash of that content."""
    if sample.open is not None:
        image = to_rgb(sample.open())
        return _hash(repr(image.size).encode() + image.tobytes()).hex(), image
    try:
        check_size(sample.path, MAX_FILE_BYTES)
        with open(sample.path, "rb", buffering=0) as file:
            content = file.read()
    except OSError as error:
        raise InputError(f"{sample.path}: {error.strerror}") from error
    return _hash(content).hex(), content
