"""The demo's domains, written to the cache in the layouts that users bring."""

import shutil
from collections.abc import Callable, Iterable, Sequence
from html import escape
from pathlib import Path

import numpy as np
from filelock import FileLock

from shiftbench.cache import cache_root
from shiftbench.demodata.drawing import PARTS, Style, digit_image, scene

DIGIT_SIDE = 48
_IMAGES_A_CLASS = 40
_SCENES: dict[Style, int] = {"handwritten": 400, "textured": 60}
_OBJECT = (
    "<object><name>{}</name><bndbox>"
    "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
)


def built_once(name: str, build: Callable[[Path], None]) -> Path:
    """A folder in the cache, which appears only when it is complete."""
    folder = cache_root() / "demo-v1" / name
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                partial = folder.with_suffix(".partial")
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                build(partial)
                partial.rename(folder)
    return folder


def _write_digits(root: Path) -> None:
    random = np.random.default_rng(0)
    styles: tuple[Style, ...] = ("handwritten", "printed", "rotated", "textured")
    for style in styles:
        for digit in range(10):
            folder = root / style / str(digit)
            folder.mkdir(parents=True)
            for number in range(_IMAGES_A_CLASS):
                image = digit_image(digit, style, PARTS[style], DIGIT_SIDE, random)
                image.save(folder / f"{number:02}.png")


def write_annotation(path: Path, objects: Iterable[tuple[object, Sequence[float]]]) -> None:
    """A Pascal VOC file of each object's class and corners."""
    body = "".join(_OBJECT.format(escape(str(name)), *corners) for name, corners in objects)
    path.write_text(f"<annotation>{body}</annotation>", encoding="utf-8")


def _write_scenes(root: Path) -> None:
    random = np.random.default_rng(0)
    for style, count in _SCENES.items():
        images, annotations = root / style / "JPEGImages", root / style / "Annotations"
        images.mkdir(parents=True)
        annotations.mkdir()
        for number in range(count):
            image, objects = scene(style, random)
            image.save(images / f"{number:03}.jpg", quality=95)
            write_annotation(annotations / f"{number:03}.xml", objects)


def digit_domains() -> tuple[list[Path], list[Path]]:
    """Class folders: three plain source domains, and a textured target."""
    root = built_once("digits", _write_digits)
    return [root / name for name in ("handwritten", "printed", "rotated")], [root / "textured"]


def scene_domains() -> tuple[list[Path], list[Path]]:
    """Pascal VOC folders: plain scenes of digits, and textured ones."""
    root = built_once("scenes", _write_scenes)
    return [root / "handwritten"], [root / "textured"]
