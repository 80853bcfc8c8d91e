"""A few target images with their predictions."""

from typing import NamedTuple

from PIL import Image, ImageOps

from shiftbench.data.prepare import ShiftData
from shiftbench.tasks import MAIN, SOURCE_ONLY, Task, Views

_COUNT = 18
_SIDE = 200


class Example(NamedTuple):
    """A thumbnail and what the model said of it; and the same `before` it adapted, if it did."""

    image: Image.Image
    caption: str
    before: "Example | None" = None


def pick_examples(task: Task, data: ShiftData, views: Views) -> list[Example]:
    """The first target images by content hash, which is as good as a random draw."""

    def example(place: int, view: str) -> Example:
        sample = data.target[place]
        image = ImageOps.contain(Image.fromarray(data.store.read(sample)), (_SIDE, _SIDE))
        caption = task.illustrate(image, sample, views[view][place], data.classes)
        adapted = view == MAIN and SOURCE_ONLY in views
        return Example(image, caption, example(place, SOURCE_ONLY) if adapted else None)

    return [example(place, MAIN) for place in range(min(_COUNT, len(data.target)))]
