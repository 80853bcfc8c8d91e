"""A few target images with their predictions."""

from collections.abc import Sequence
from typing import NamedTuple

from PIL import Image, ImageOps

from shiftbench.data.prepare import ShiftData
from shiftbench.tasks import Prediction, Task

_COUNT = 18
_SIDE = 200


class Example(NamedTuple):
    """A thumbnail, and what the model said of it."""

    image: Image.Image
    caption: str


def pick_examples(task: Task, data: ShiftData, predictions: Sequence[Prediction]) -> list[Example]:
    """The first target images by content hash, which is as good as a random draw."""
    examples = []
    for sample, prediction in zip(data.target[:_COUNT], predictions, strict=False):
        image = ImageOps.contain(Image.fromarray(data.store.read(sample)), (_SIDE, _SIDE))
        examples.append(Example(image, task.illustrate(image, sample, prediction, data.classes)))
    return examples
