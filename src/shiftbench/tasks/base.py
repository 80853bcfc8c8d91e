"""What a task provides: its reader, its scorer and its demo data."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from PIL import Image

from shiftbench.data import ImageSet, Reading, Resize, Sample
from shiftbench.tasks.module import Prediction

_POOR = 0.6


@dataclass(frozen=True)
class Scores:
    """Figures by name, with `n` images scored, and a table with one row a class."""

    metrics: dict[str, float]
    per_class: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class DemoData(NamedTuple):
    """Built-in domains on disk, how many of their classes are known, and their `--metadata`."""

    source: Sequence[Path]
    target: Sequence[Path]
    known: int | None = None
    metadata: tuple[str, ...] = ()


class Task(ABC):
    """A kind of problem, as published in the `shiftbench.tasks` entry-point group.

    Attributes:
        headline: The metric that a report leads with.
        selection_metric: The metric, higher being better, that picks a checkpoint.
        columns: The columns of `predictions.csv` after `path`.
        labels_hint: Tells a user whose source has no labels what is expected.
        names_one_class: Whether an image has one `label`, and one row with a class and a score.
        rejects: Whether models may answer `unknown`.
        adds_classes: Whether the source's classes join those of the `--init` run, and come after.
        image_set: Turns samples into batches.
        predict_batch_size: Images predicted together.
    """

    headline: ClassVar[str]
    selection_metric: ClassVar[str]
    columns: ClassVar[tuple[str, ...]] = ("prediction", "score")
    labels_hint: ClassVar[str] = ""
    names_one_class: ClassVar[bool] = False
    rejects: ClassVar[bool] = False
    adds_classes: ClassVar[bool] = False
    has_boxes: ClassVar[bool] = False
    fewest_classes: ClassVar[int] = 0
    image_set: ClassVar[type[ImageSet]] = ImageSet
    predict_batch_size: ClassVar[int] = 32

    @abstractmethod
    def read(self, path: Path, reading: Reading) -> list[Sample]:
        """The images at a path, labelled where the files say."""

    @abstractmethod
    def score(
        self, truth: Sequence[Sample], predictions: Sequence[Prediction], classes: Sequence[str]
    ) -> Scores:
        """Compare predictions with labels. Only a task sees a target's labels."""

    @abstractmethod
    def rows(self, prediction: Prediction, classes: Sequence[str]) -> list[dict[str, Any]]:
        """One image's rows of `predictions.csv`."""

    @abstractmethod
    def demo(self) -> DemoData:
        """Small data with a real shift, made offline."""

    def copy_example(self, sample: Sample, donor: Sample | None, folder: Path, name: str) -> Path:
        """Write a demo image where `read` will find it, with the labels of `donor`, or with none.

        `shiftbench check` makes its targets so. By default, a class is a folder.
        """
        path = Path(folder, donor.label or "" if donor else "", name + Path(sample.path).suffix)
        path.parent.mkdir(parents=True, exist_ok=True)
        return Path(shutil.copyfile(sample.path, path))

    def diagnose(
        self, truth: Sequence[Sample], predictions: Sequence[Prediction], classes: Sequence[str]
    ) -> dict[str, float]:
        """More metrics, which are worth their cost and space only for the final predictions."""
        return {}

    def is_mistake(self, truth: Sample, prediction: Prediction, classes: Sequence[str]) -> bool:
        """Whether an image belongs among the report's mistakes."""
        scores = self.score([truth], [prediction], classes).metrics
        return scores.get(self.selection_metric, 1) < _POOR

    def resize(self, image_size: int) -> Resize:
        """What `--image-size` means."""
        return Resize(image_size)

    def illustrate(
        self, image: Image.Image, truth: Sample, prediction: Prediction, classes: Sequence[str]
    ) -> str:
        """Caption an example for the report, and draw on its image if that helps."""
        return ", ".join(str(row["prediction"]) for row in self.rows(prediction, classes))
