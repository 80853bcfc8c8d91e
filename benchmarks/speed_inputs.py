"""The inputs of `speed.py`: drawn images, on which no default was developed."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from shiftbench.demodata.domains import write_annotation
from shiftbench.files import write_csv

USUAL, TWELVE_MEGAPIXELS = (500, 375), (4000, 3000)
FRAMES = 8


class Size(NamedTuple):
    """Counts of images. Detection and stereo have a quarter of the target."""

    source: int
    target: int
    classes: int
    every_nth_is_huge: int | None


SIZES = {"small": Size(100, 64, 10, None), "large": Size(1000, 640, 1000, 20)}


def _photos(folder: Path, count: int, size: Size, seed: int) -> Iterator[tuple[Path, str]]:
    """Each class has its own coarse pattern. Grain makes the files as large as a camera's."""
    folder.mkdir(parents=True)
    random = np.random.default_rng(seed)
    grain = Image.fromarray(random.integers(0, 256, (*TWELVE_MEGAPIXELS[::-1], 3), np.uint8))
    for number in range(count):
        label = number % size.classes
        pattern = np.random.default_rng(label).integers(0, 200, (6, 8, 3))
        coarse = Image.fromarray((pattern + random.integers(0, 56, pattern.shape)).astype(np.uint8))
        huge = size.every_nth_is_huge and number % size.every_nth_is_huge == 0
        sides = TWELVE_MEGAPIXELS if huge else USUAL
        photo = Image.blend(coarse.resize(sides), grain.crop((0, 0, *sides)), 0.08)
        photo.save(path := folder / f"{number}.jpg", quality=85)
        yield path, f"class {label}"


def _classes(root: Path, size: Size) -> None:
    for role, count, seed in (("source", size.source, 0), ("target", size.target, 1)):
        rows = []
        for number, (path, label) in enumerate(_photos(root / role, count, size, seed)):
            hour = 2 if role == "target" else number * 2 // count
            rows.append({"path": str(path), "label": label, "domain": f"{hour}h", "hour": hour})
        write_csv(root / f"{role}.csv", list(rows[0]), rows)


def _boxes(root: Path, size: Size) -> None:
    for role, count, seed in (("source", size.source, 0), ("target", size.target // 4, 1)):
        for path, label in _photos(root / role, count, size, seed):
            write_annotation(path.with_suffix(".xml"), [(label, (60, 40, 400, 330))])


def _videos(root: Path, size: Size) -> None:
    from shiftbench_online.stereo.demo import write_video

    random = np.random.default_rng(1)
    for role, count in (("source", size.source), ("target", size.target // 4)):
        for scene in range(count // FRAMES):
            write_video(root / role / str(scene), FRAMES, role == "target", random)


def data_of(task: str, size: Size, scratch: Path) -> dict[str, Any]:
    """The `source` and `target` of a task, written on first use."""
    write = {"detection": _boxes, "stereo": _videos}.get(task, _classes)
    if not (root := scratch / write.__name__).exists():
        write(root, size)
    suffix = ".csv" if write is _classes else ""
    return {role: f"{root / role}{suffix}" for role in ("source", "target")}
