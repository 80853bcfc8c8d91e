"""A few target images with their predictions."""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from PIL import Image, ImageOps

from shiftbench.data import Sample
from shiftbench.data.names import UNKNOWN
from shiftbench.data.prepare import ShiftData
from shiftbench.tasks import MAIN, SOURCE_ONLY, Task, Views

AT_RANDOM = "Target images, drawn at random"
_COUNT = 12
_SIDE = 200


class Example(NamedTuple):
    """A thumbnail and what the model said of it; and the same `before` it adapted, if it did."""

    image: Image.Image
    caption: str
    before: Example | None = None


def thumbnail(data: ShiftData, sample: Sample) -> Image.Image:
    """An image as the model saw it."""
    return ImageOps.contain(Image.fromarray(data.store.read(sample)), (_SIDE, _SIDE))


def galleries(task: Task, data: ShiftData, views: Views) -> dict[str, list[Example]]:
    """Examples by title. Each has the first by content hash, which is as good as a random draw."""
    compared = SOURCE_ONLY in views and not task.names_one_class

    def example(place: int, view: str = MAIN) -> Example:
        image = thumbnail(data, sample := data.target[place])
        caption = task.illustrate(image, sample, views[view][place], data.classes)
        return Example(
            image, caption, example(place, SOURCE_ONLY) if compared and view == MAIN else None
        )

    places, found = range(len(data.target)), views[MAIN]
    chosen: dict[str, Iterable[int]] = {
        "Mistakes": (i for i in places if task.is_mistake(data.target[i], found[i], data.classes)),
        f"Images called {UNKNOWN}": (i for i in places if found[i].get("rejected")),
        AT_RANDOM: places,
    }
    shown = {title: list(map(example, islice(some, _COUNT))) for title, some in chosen.items()}
    return {title: examples for title, examples in shown.items() if examples}
