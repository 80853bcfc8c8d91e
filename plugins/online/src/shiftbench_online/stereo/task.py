"""Stereo depth as a shiftbench task."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from shiftbench.data import Reading, Resize, Sample
from shiftbench.tasks import DemoData, Prediction, Scores, Task
from shiftbench_online.stereo.reading import Pair, PairResize, StereoSet, read_disparity, read_pairs

_STEPS_A_PIXEL = 64


def encode_map(disparities: np.ndarray) -> str:
    """Disparities (H, W) below 1,024 pixels, as a 16-bit PNG in base64."""
    content, steps = io.BytesIO(), (disparities * _STEPS_A_PIXEL).round().clip(0, 2**16 - 1)
    Image.fromarray(steps.astype(np.uint16)).save(content, "PNG", compress_level=1)
    return base64.b64encode(content.getvalue()).decode()


def decode_map(text: str, size: tuple[int, int] | None = None) -> np.ndarray:
    """The `disparities` of a prediction, in the file's pixels, optionally resized to `size`."""
    image = Image.open(io.BytesIO(base64.b64decode(text))).convert("F")
    return np.asarray(image.resize(size or image.size, Image.Resampling.BILINEAR)) / _STEPS_A_PIXEL


def disparity_errors(found: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """One frame's figures, over the pixels whose disparity is known."""
    errors, truth = np.abs(found - truth)[truth > 0].astype(np.float64), truth[truth > 0]
    return {
        "disparity_accuracy": float(np.mean((errors <= 3) | (errors <= 0.05 * truth))),
        "bad_1": float(np.mean(errors > 1)),
        "error_px": float(errors.mean()),
    }


class StereoTask(Task):
    """Scored at the files' resolution, frame by frame."""

    headline = selection_metric = "disparity_accuracy"
    columns = ("prediction", "score", "disparities")
    labels_hint = "Put the left views' disparities in a folder named disparity."
    image_set = StereoSet
    predict_batch_size = 4

    def read(self, path: Path, reading: Reading) -> list[Sample]:
        return read_pairs(path, reading)

    def resize(self, image_size: int) -> Resize:
        return PairResize(image_size, keep_aspect=True)

    def score(
        self, truth: Sequence[Sample], predictions: Sequence[Prediction], classes: Sequence[str]
    ) -> Scores:
        frames = []
        for pair, prediction in zip(truth, predictions, strict=True):
            assert isinstance(pair, Pair)
            if pair.disparity and (known := read_disparity(pair.disparity)).any():
                found = decode_map(prediction["disparities"], (known.shape[1], known.shape[0]))
                frames.append(disparity_errors(found, known))
        names = frames[0] if frames else ()
        means = {name: float(np.mean([frame[name] for frame in frames])) for name in names}
        return Scores({"n": len(frames), **means})

    def rows(self, prediction: Prediction, classes: Sequence[str]) -> list[dict[str, Any]]:
        return [prediction]

    def demo(self) -> DemoData:
        from shiftbench_online.stereo.demo import videos

        return DemoData(*videos())

    def copy_example(self, sample: Sample, donor: Sample | None, folder: Path, name: str) -> Path:
        assert sample.open
        views = np.split(np.asarray(sample.open()), 2)
        for role, view in zip(("left", "right"), views, strict=True):
            (folder / role).mkdir(parents=True, exist_ok=True)
            Image.fromarray(view).save(folder / role / f"{name}.png")
        if isinstance(donor, Pair) and donor.disparity:
            (folder / "disparity").mkdir(exist_ok=True)
            np.save(folder / "disparity" / name, read_disparity(donor.disparity))
        return folder / "left" / f"{name}.png"

    def illustrate(
        self, image: Image.Image, truth: Sample, prediction: Prediction, classes: Sequence[str]
    ) -> str:
        found = decode_map(
            prediction["disparities"], (image.width, image.height - image.height // 2)
        )
        grey = Image.fromarray((255 * found / max(found.max(), 1)).astype(np.uint8))
        image.paste(
            ImageOps.colorize(grey, "#10154a", "#ffe97a", "#c8457a"), (0, image.height // 2)
        )
        error = self.score([truth], [prediction], classes).metrics.get("error_px")
        return "disparity" if error is None else f"off by {error:.2f} px"
