"""Finding stereo pairs and their disparities, and loading them in batches."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from shiftbench import InputError
from shiftbench.data import (
    MAX_FILE_BYTES,
    ImageSet,
    Reading,
    Resize,
    Sample,
    decode,
    is_image,
    natural_key,
    suffix_of,
    walk,
)
from shiftbench.files import check_size

STRIDE = 4
_WIDEST = 8
# Plain names, then those of KITTI 2015, KITTI 2012, KITTI's raw drives and Middlebury.
_ROLES = {
    **dict.fromkeys(("left", "image_2", "colored_0", "image_02", "im0"), "left"),
    **dict.fromkeys(("right", "image_3", "colored_1", "image_03", "im1"), "right"),
    **dict.fromkeys(
        ("disparity", "disp", "disp_occ_0", "disp_occ", "disp0", "disp0gt"), "disparity"
    ),
}


@dataclass(frozen=True, slots=True)
class Pair(Sample):
    """A left image above a right one, and the file and hash of the left one's disparities."""

    disparity: str | None = None
    disparity_key: str = ""

    @property
    def labelled(self) -> bool:
        return self.disparity is not None

    def identity(self) -> tuple[object, ...]:
        return self.key, self.domain, self.disparity_key

    def without_labels(self) -> Self:
        return replace(self, disparity=None, disparity_key="")


class PairResize(Resize):
    """Each view is `side` high. Both sides are multiples of the network's stride."""

    def of(self, width: int, height: int) -> tuple[int, int]:
        aspect = min(2 * width / height, _WIDEST)
        columns, rows = (max(2, round(self.side * k / STRIDE)) * STRIDE for k in (aspect, 1))
        return columns, 2 * rows


def read_disparity(path: str) -> np.ndarray:
    """Pixels (H, W), 0 where unknown: from PFM, NumPy, or a 16-bit PNG of 256 times them."""
    try:
        check_size(path, MAX_FILE_BYTES)
        if suffix_of(path) == ".npy":
            values = np.load(path, allow_pickle=False).astype(np.float32)
        else:
            with Image.open(path, formats=["PNG", "PPM", "TIFF"]) as image:
                if image.mode[0] not in "IF":
                    raise ValueError("8-bit disparities have no agreed scale")
                values = np.asarray(image, np.float32) / (1 if image.mode == "F" else 256)
        if values.ndim != 2:
            raise ValueError("disparities must have one value a pixel")
    except (OSError, ValueError, EOFError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: {error}") from error
    return np.where(np.isfinite(values) & (values > 0), values, 0)


def _view(path: str) -> Image.Image:
    try:
        check_size(path, MAX_FILE_BYTES)
        return decode(Path(path).read_bytes()).image
    except (InputError, OSError) as error:
        raise InputError(f"{path}: {error}") from error


def _stack(left: str, right: str, shape: tuple[int, ...] | None) -> Image.Image:
    views = [np.asarray(_view(path)) for path in (left, right)]
    if views[0].shape != views[1].shape or shape not in (None, views[0].shape[:2]):
        raise InputError(f"{left}: its right view or its disparities are of another size")
    return Image.fromarray(np.concatenate(views))


def _pair(files: dict[str, str], labelled: bool) -> Pair:
    if "left" not in files or "right" not in files:
        missing = "right" if "left" in files else "left"
        raise InputError(f"{min(files.values())}: has no {missing} view of the same name")
    stack = partial(_stack, files["left"], files["right"])
    if not labelled or "disparity" not in files:
        return Pair(files["left"], open=partial(stack, None))
    values = read_disparity(files["disparity"])
    key = hashlib.sha256(values.tobytes()).hexdigest()
    return Pair(
        files["left"],
        open=partial(stack, values.shape),
        disparity=files["disparity"],
        disparity_key=key,
    )


def read_pairs(root: Path, reading: Reading) -> list[Sample]:
    """Files whose paths differ only in a folder, or a name, that gives their role."""
    frames: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for folders, path in walk(root) if root.is_dir() else ():
        parts = (*folders, Path(path).stem)
        places = [place for place, part in enumerate(parts) if part.lower() in _ROLES]
        if places and (is_image(path) or suffix_of(path) in (".pfm", ".npy")):
            role, place = _ROLES[parts[places[-1]].lower()], places[-1]
            frame = frames[parts[:place] + parts[place + 1 :]]
            if frame.setdefault(role, path) != path:
                raise InputError(f"{frame[role]} and {path} are both one frame's {role}.")
    if not frames:
        raise InputError(f"{root} has no stereo pairs. Put them in folders named left and right.")
    pairs: list[Sample] = []
    for files in frames.values():
        try:
            pairs.append(_pair(files, not reading.images_only))
        except InputError as error:
            reading.problems.append(str(error))
    return pairs


class StereoBatch(NamedTuple):
    """Pairs that keep their aspect ratios; each list has one entry a pair.

    Attributes:
        views: uint8 (2, 3, H, W), left first.
        disparities: The left view's (H, W), in those pixels; 0 where unknown, as in all the target.
        widths: The files' widths.
    """

    views: list[Tensor]
    disparities: list[Tensor]
    widths: list[int]


class StereoSet(ImageSet):
    """Stereo pairs."""

    def load(self, indices: Sequence[int]) -> StereoBatch:
        """These pairs, on the CPU."""
        batch = StereoBatch([], [], [])
        for pair in (self._samples[i] for i in indices):
            assert isinstance(pair, Pair)
            views = torch.tensor(self._store.read(pair)).unflatten(0, (2, -1)).permute(0, 3, 1, 2)
            height, width = views.shape[2:]
            truth = Image.fromarray(
                read_disparity(pair.disparity) if pair.disparity else np.zeros((1, 1), np.float32)
            )
            small = np.array(truth.resize((width, height), Image.Resampling.NEAREST))
            batch.views.append(views)
            batch.disparities.append(torch.from_numpy(small) * width / pair.size[0])
            batch.widths.append(pair.size[0])
        return batch

    def clips(self, length: int) -> list[list[int]]:
        """Every run of consecutive frames in a folder. A short folder repeats its last."""
        videos = defaultdict(list)
        for place in sorted(range(len(self)), key=lambda i: natural_key(self._samples[i].path)):
            videos[os.path.dirname(self._samples[place].path)].append(place)
        return [
            (frames[start : start + length] + length * frames[-1:])[:length]
            for frames in videos.values()
            for start in range(max(1, len(frames) - length + 1))
        ]
