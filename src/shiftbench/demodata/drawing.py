"""Drawing digits in the demo's styles."""

from functools import cache
from typing import Literal

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

Style = Literal["handwritten", "printed", "rotated", "textured"]

# Each use draws on its own part of the handwriting, so that no digit is met twice.
PARTS = {"pretraining": 0, "handwritten": 1, "rotated": 2, "textured": 3, "printed": 0}
_PART_COUNT = 4


@cache
def _handwriting() -> list[np.ndarray]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return [digits.images[digits.target == digit] for digit in range(10)]


def ink(digit: int, style: Style, part: int, side: int, random: np.random.Generator) -> Image.Image:
    """A digit's strokes, as a square mask."""
    if style == "printed":
        mask = Image.new("L", (64, 64))
        font, bold = (
            ImageFont.load_default(int(random.integers(62, 80))),
            int(random.integers(1, 4)),
        )
        ImageDraw.Draw(mask).text((32, 32), str(digit), 255, font, "mm", stroke_width=bold)
    else:
        choices = _handwriting()[digit][part::_PART_COUNT]
        small = Image.fromarray((random.choice(choices) * 255 / 16).astype(np.uint8))
        mask = ImageOps.autocontrast(small.resize((64, 64), Image.Resampling.BICUBIC), (40, 8))
    angle = (
        random.uniform(15, 30) * random.choice([-1, 1])
        if style == "rotated"
        else random.normal(0, 4)
    )
    return mask.rotate(angle, Image.Resampling.BILINEAR).resize(
        (side, side), Image.Resampling.BILINEAR
    )


def paper(style: Style, size: tuple[int, int], random: np.random.Generator) -> Image.Image:
    """The background: plain and light, or mottled in colour."""
    if style != "textured":
        return Image.new("RGB", size, (int(random.integers(215, 256)),) * 3)
    width, height = size
    blotches = random.normal(0, 14, (height // 5, width // 5, 1)) + random.uniform(175, 240, 3)
    coarse = Image.fromarray(blotches.clip(0, 255).astype(np.uint8))
    smooth = np.asarray(coarse.resize(size, Image.Resampling.BICUBIC))
    return Image.fromarray(
        (smooth + random.normal(0, 6, smooth.shape)).clip(0, 255).astype(np.uint8)
    )


def pen(style: Style, random: np.random.Generator) -> tuple[int, ...]:
    """The colour of the strokes."""
    if style == "textured":
        return tuple(random.integers(0, 100, 3).tolist())
    return (int(random.integers(0, 50)),) * 3


def digit_image(
    digit: int, style: Style, part: int, side: int, random: np.random.Generator
) -> Image.Image:
    """One digit, filling most of a square."""
    image = paper(style, (side, side), random)
    mask = ink(digit, style, part, int(side * random.uniform(0.65, 0.9)), random)
    left, top = random.integers(0, side - mask.width + 1, 2).tolist()
    image.paste(pen(style, random), (left, top), mask)
    return image


def scene(
    style: Style, random: np.random.Generator
) -> tuple[Image.Image, list[tuple[int, tuple[int, int, int, int]]]]:
    """Two or three digits side by side, and each one's class and corners."""
    width, height = 128, 96
    image, objects = paper(style, (width, height), random), []
    count = int(random.integers(2, 4))
    for slot in range(count):
        digit, room = int(random.integers(10)), width // count
        mask = ink(digit, style, PARTS[style], int(random.integers(30, 43)), random)
        left = slot * room + int(random.integers(0, room - mask.width + 1))
        top = int(random.integers(0, height - mask.height + 1))
        image.paste(pen(style, random), (left, top), mask)
        x1, y1, x2, y2 = mask.point(lambda value: 255 * (value > 64)).getbbox() or (0, 0, 1, 1)
        objects.append((digit, (left + x1, top + y1, left + x2, top + y2)))
    return image, objects
