"""COCO JSON annotations."""

import json
from pathlib import Path
from typing import Any

from shiftbench.data.names import SPLITS, split_in
from shiftbench.data.readers.walk import find_image_root, locate
from shiftbench.data.samples import Box, Reading, Sample
from shiftbench.errors import InputError
from shiftbench.files import MEGABYTE, read_text

MAX_COCO_BYTES = 2000 * MEGABYTE


def load_coco(path: Path) -> dict[str, Any] | None:
    """The content of a JSON file, or None if it is not in COCO's form."""
    try:
        content = json.loads(read_text(path, MAX_COCO_BYTES))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error
    return (
        content if isinstance(content, dict) and {"images", "categories"} <= set(content) else None
    )


def read_coco(path: Path, content: dict[str, Any], reading: Reading) -> list[Sample]:
    """The images of one COCO file. Crowd and ignored regions count as difficult objects."""
    try:
        names = {str(entry["id"]): str(entry["name"]).strip() for entry in content["categories"]}
        images = {str(image["id"]): image for image in content["images"]}
        files = [str(image["file_name"]) for image in content["images"]]
        frames = [
            (float(image.get("width") or 0), float(image.get("height") or 0))
            for image in content["images"]
        ]
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: an image or category is malformed: {error!r}") from error
    if len(images) < len(files):
        raise InputError(f"{path}: several images share one id.")
    boxes: dict[str, list[Box]] = {identifier: [] for identifier in images}
    for place, entry in enumerate(content.get("annotations") or ()):
        try:
            x, y, width, height = map(float, entry["bbox"])
            difficult = any(int(entry.get(key) or 0) for key in ("iscrowd", "ignore", "difficult"))
            box = Box(names[str(entry["category_id"])], x, y, x + width, y + height, difficult)
            boxes[str(entry["image_id"])].append(box)
        except (KeyError, TypeError, ValueError) as error:
            reading.problems.append(
                f"{path}: annotation {place} lacks a valid bbox, category or image: {error!r}"
            )
    root = find_image_root(path, files, reading)
    split = split_in(path.stem) or SPLITS.get(path.parent.name.lower())
    return [
        Sample(
            locate(root, file),
            split=split,
            boxes=tuple(found) if "annotations" in content else None,
            frame=frame if all(frame) else None,
        )
        for file, frame, found in zip(files, frames, boxes.values(), strict=True)
    ]
