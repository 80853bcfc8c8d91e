"""The per-image record that every reader produces."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple, Self

from PIL import Image

Split = Literal["train", "val", "test"]


class Box(NamedTuple):
    """An object, in continuous pixel coordinates. Difficult ones are neither trained nor owed."""

    label: str
    x1: float
    y1: float
    x2: float
    y2: float
    difficult: bool = False


@dataclass(frozen=True, slots=True)
class Sample:
    """One image and what is known about it. A task with other labels extends this class.

    Attributes:
        path: The file, or `<name>[index]` for an item of a Python dataset.
        label: The class name; None if unlabelled.
        boxes: The objects; empty if there are none, None if the image is not annotated.
        frame: The width and height that the boxes were drawn in, if the annotation says;
            (1, 1) for relative coordinates.
        damaged: The annotation could not be read.
        open: Produces the image where there is no file.
        key: A hash of the file's bytes. This field and the next two are set by scanning.
        pixels_key: A hash of the decoded pixels, equal for copies in another lossless format.
        size: The width and height as a person sees the image.
    """

    path: str
    domain: str = ""
    split: Split | None = None
    label: str | None = None
    boxes: tuple[Box, ...] | None = None
    frame: tuple[float, float] | None = None
    metadata: tuple[float, ...] = ()
    damaged: bool = False
    open: Callable[[], Image.Image] | None = None
    key: str = ""
    pixels_key: str = ""
    size: tuple[int, int] = (0, 0)

    @property
    def labelled(self) -> bool:
        """Whether the image can be trained on and scored."""
        return self.label is not None or self.boxes is not None

    @property
    def class_names(self) -> list[str]:
        """The classes in the image."""
        return [self.label] if self.label is not None else [box.label for box in self.boxes or ()]

    def identity(self) -> tuple[object, ...]:
        """What must be equal for a run on this sample to resume."""
        return self.key, self.domain, self.label, self.boxes, self.metadata

    def without_labels(self) -> Self:
        """The record as a method may see it in the target."""
        return replace(self, label=None, boxes=None, frame=None, damaged=False)


@dataclass
class Reading:
    """What a reader is told, and where it reports.

    Attributes:
        classes: The source's class names while a target is read; None while a source is.
        image_root: Where images are, if not beside the file that names them.
        metadata: The manifest columns to read.
        images_only: No label will be used, so a reader may pass over annotations and splits.
        notes: Decisions that the user should hear of.
        problems: One line for each unusable file or box. They stop the run unless skipped.
    """

    classes: Sequence[str] | None = None
    image_root: Path | None = None
    metadata: Sequence[str] = ()
    images_only: bool = False
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
