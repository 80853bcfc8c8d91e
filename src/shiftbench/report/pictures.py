"""Images as text that a page can hold."""

import base64
import io
from collections.abc import Sequence

import torch
from PIL import Image, ImageOps
from torch import Tensor
from torchvision.transforms.functional import pil_to_tensor, to_pil_image
from torchvision.utils import make_grid

from shiftbench.nn import to_float

_SIDE = 176


def data_uri(image: Image.Image) -> str:
    """A JPEG, for an `src` attribute."""
    content = io.BytesIO()
    image.save(content, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(content.getvalue()).decode()


def in_square(picture: Tensor) -> Tensor:
    """A picture (3, H, W) in 0..1, fitted onto a white square."""
    image = to_pil_image(picture.cpu().clamp(0, 1))
    return pil_to_tensor(ImageOps.pad(image, (_SIDE, _SIDE), color="white"))


def grid_uri(rows: Sequence[Tensor]) -> str:
    """Equally long rows of images (N, 3, S, S), uint8 or in 0..1, as one picture."""
    images = torch.cat([to_float(row.cpu()) for row in rows]).clamp(0, 1)
    return data_uri(to_pil_image(make_grid(images, len(rows[0]), pad_value=1)))
