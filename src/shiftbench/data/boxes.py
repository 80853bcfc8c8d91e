"""Bringing annotated boxes into the frame of the image as it is displayed."""

import math
from dataclasses import replace

from shiftbench.data.samples import Box, Sample

MAX_BOXES_PER_IMAGE = 10_000
RELATIVE = (1, 1)


def turn_upright(box: Box, orientation: int, size: tuple[int, int]) -> Box:
    """Move a box drawn on the stored pixels, for EXIF orientations 5 to 8 and upright `size`."""
    width, height = size
    x1, y1, x2, y2 = box.y1, box.x1, box.y2, box.x2
    if orientation in (6, 7):
        x1, x2 = width - x2, width - x1
    if orientation in (7, 8):
        y1, y2 = height - y2, height - y1
    return box._replace(x1=x1, y1=y1, x2=x2, y2=y2)


def settle_boxes(sample: Sample, orientation: int, problems: list[str]) -> Sample:
    """A scanned sample with usable boxes in upright pixels, clipped to the image."""
    if not sample.boxes:
        return sample
    boxes, (width, height) = list(sample.boxes), sample.size
    fault = None
    if len(boxes) > MAX_BOXES_PER_IMAGE:
        fault = f"{len(boxes):,} boxes are past the limit of {MAX_BOXES_PER_IMAGE:,} an image"
    elif sample.frame == RELATIVE:
        boxes = [
            b._replace(x1=b.x1 * width, y1=b.y1 * height, x2=b.x2 * width, y2=b.y2 * height)
            for b in boxes
        ]
    elif sample.frame not in (None, sample.size):
        if sample.frame == (height, width) and orientation >= 5:
            boxes = [turn_upright(box, orientation, sample.size) for box in boxes]
        else:
            annotated = "{:g}x{:g}".format(*sample.frame or ())
            fault = f"its boxes were drawn on {annotated} pixels, but it has {width}x{height}"
    if fault:
        problems.append(f"{sample.path}: {fault}")
        return replace(sample, boxes=None, frame=None, damaged=True)
    usable = []
    for box in boxes:
        corners = box[1:5]
        x1, y1, x2, y2 = max(box.x1, 0), max(box.y1, 0), min(box.x2, width), min(box.y2, height)
        if all(map(math.isfinite, corners)) and x2 > x1 and y2 > y1:
            usable.append(Box(box.label, x1, y1, x2, y2, box.difficult))
        else:
            problems.append(
                f"{sample.path}: the '{box.label}' box {corners} is not finite, empty, "
                "or outside the image"
            )
    return replace(sample, boxes=tuple(usable), frame=None)
