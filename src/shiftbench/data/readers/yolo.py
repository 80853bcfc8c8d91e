"""YOLO label files, in the Darknet and Ultralytics layouts."""

from collections.abc import Mapping
from pathlib import Path

import yaml

from shiftbench.data.boxes import RELATIVE
from shiftbench.data.readers.voc import MAX_ANNOTATION_BYTES, Annotation
from shiftbench.data.readers.walk import suffix_of
from shiftbench.data.samples import Box
from shiftbench.errors import InputError
from shiftbench.files import read_text

YAML_SUFFIXES = (".yaml", ".yml")
_LARGEST_RELATIVE = 1.5


def read_names(path: str | Path) -> dict[int, str]:
    """Class names by index from `data.yaml`, `*.names` or `classes.txt`; empty for other files."""
    if suffix_of(str(path)) in YAML_SUFFIXES:
        try:
            # BaseLoader keeps classes such as `no` and `01` as text.
            content = yaml.load(read_text(path, MAX_ANNOTATION_BYTES), yaml.BaseLoader)
            names = content.get("names", []) if isinstance(content, dict) else []
            pairs = names.items() if isinstance(names, dict) else enumerate(names)
            return {int(index): name.strip() for index, name in pairs}
        except (yaml.YAMLError, ValueError, AttributeError) as error:
            raise InputError(f"{path}: cannot read the class names: {error}") from error
    if suffix_of(str(path)) == ".names" or Path(path).name.lower() == "classes.txt":
        lines = map(str.strip, read_text(path, MAX_ANNOTATION_BYTES).split("\n"))
        return dict(enumerate(filter(None, lines)))
    return {}


def _box(line: str, names: Mapping[int, str]) -> Box:
    index, *values = (float(word.replace(",", ".")) for word in line.split())
    if len(values) == 4:
        x, y, width, height = values
        corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    elif len(values) >= 6 and len(values) % 2 == 0:  # A polygon.
        corners = (min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]))
    else:
        raise ValueError("expected 'class x y width height'")
    if any(value > _LARGEST_RELATIVE for value in values):
        raise ValueError("coordinates must be fractions of the image, not pixels")
    if not index.is_integer() or (names and int(index) not in names):
        raise ValueError(f"class {index:g} is not among the {len(names)} named")
    return Box(names.get(int(index), str(int(index))), *corners)


def read_yolo_file(path: str, names: Mapping[int, str]) -> Annotation:
    """A file's boxes, in coordinates relative to the image."""
    boxes = []
    for number, line in enumerate(read_text(path, MAX_ANNOTATION_BYTES).split("\n"), 1):
        try:
            boxes += [_box(line, names)] if line.strip() else []
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}") from error
    return tuple(boxes), RELATIVE
