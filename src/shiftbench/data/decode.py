"""Decoding an image file to what a person sees."""

import io
import warnings
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from shiftbench.errors import InputError
from shiftbench.files import MEGABYTE

MAX_PIXELS = 150_000_000
MAX_FILE_BYTES = 500 * MEGABYTE

Image.init()
FORMATS: list[str] = [
    name
    for name in ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "PPM", "GIF", "AVIF", "JPEG2000")
    if name in Image.OPEN
]

# Pillow warns from 89 megapixels on; MAX_PIXELS is the limit that applies here.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, module="PIL")


class Decoded(NamedTuple):
    """An RGB image, possibly reduced, with its full upright size and its EXIF orientation."""

    image: Image.Image
    size: tuple[int, int]
    orientation: int


def decode(content: bytes, at_least: int | None = None) -> Decoded:
    """Decode a whole file, so that truncation shows.

    Args:
        content: The file's bytes.
        at_least: Let a large JPEG decode at a reduced scale that keeps this many pixels a side.

    Raises:
        InputError: With the reason, but not the file's name.
    """
    too_large = f"past the limit of {MAX_PIXELS // 10**6} megapixels"
    try:
        image = Image.open(io.BytesIO(content), formats=FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise InputError(too_large)
        full_size = image.size
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        orientation = orientation if orientation in range(1, 9) else 1
        # Pillow turns a TIFF itself, and gives its upright size from the start.
        size = full_size[::-1] if orientation >= 5 and image.format != "TIFF" else full_size
        if at_least:
            image.draft(None, (at_least, at_least))
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        return Decoded(to_rgb(image), size, orientation)
    except Image.DecompressionBombError:
        raise InputError(too_large) from None
    except UnidentifiedImageError:
        raise InputError(f"not an image in any of {', '.join(FORMATS)}") from None
    except Exception as error:  # Pillow's decoders raise many types on damaged files.
        raise InputError(str(error) or type(error).__name__) from error


def to_rgb(image: Image.Image) -> Image.Image:
    """8-bit RGB, with transparency over white."""
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PPM", "PNG")):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise InputError("32-bit pixels have no agreed range; save the image with 8 or 16 bits")
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
