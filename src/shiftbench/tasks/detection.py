"""Object detection under domain shift."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from shiftbench.blueprint import Blueprint
from shiftbench.data import (
    BalancedSampler,
    DetectionBatch,
    DetectionSet,
    Reading,
    Resize,
    Sample,
    StreamDataModule,
)
from shiftbench.data.names import some
from shiftbench.data.readers import read_detection
from shiftbench.metrics import Detections, Objects, tide, voc_ap
from shiftbench.nn import scheduled_optimizer, traced_detection
from shiftbench.nn.detector import Detector, flip_boxes
from shiftbench.tasks.base import DemoData, Scores, Task
from shiftbench.tasks.module import Prediction, ShiftModule, require_finite

if TYPE_CHECKING:
    from shiftbench.engine.context import StageContext

_CORNERS = ("x1", "y1", "x2", "y2")
_LEAST_DRAWN_SCORE = 0.5


class DetectionModule(ShiftModule):
    """A model that finds boxes."""

    @abstractmethod
    def detect(self, images: Sequence[Tensor]) -> list[dict[str, Tensor]]:
        """For each uint8 image (3, H, W): `boxes` (K, 4) in its pixels, `scores` and `labels`."""

    def predict(self, batch: DetectionBatch) -> list[Prediction]:
        return self.decide(self.detect(batch.images), batch)

    @staticmethod
    def decide(found: Sequence[dict[str, Tensor]], batch: DetectionBatch) -> list[Prediction]:
        """Detections in the pixels of the original files."""
        predictions = []
        for result, image, size in zip(found, batch.images, batch.sizes.cpu(), strict=True):
            scale = size.double() / torch.tensor([image.shape[2], image.shape[1]])
            boxes = require_finite(result["boxes"].cpu()) * scale.repeat(2)
            lists = {name: result[name].tolist() for name in ("scores", "labels")}
            predictions.append({"boxes": boxes.round(decimals=2).tolist(), **lists})
        return predictions


class RCNNModule(DetectionModule):
    """A trainable Faster R-CNN, for methods whose options extend `DetectorConfig`."""

    class_specific = ("detector.heads.box_predictor",)
    exports_batches = False

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.detector = Detector(blueprint)

    def flipped_at_random(self, batch: DetectionBatch) -> DetectionBatch:
        """Mirror each image and its boxes with probability one half, if the options allow."""
        images, boxes = list(batch.images), list(batch.boxes)
        for place, draw in enumerate(torch.rand(len(images)).tolist()):
            if self.blueprint.method.flip and draw < 0.5:
                images[place] = images[place].flip(2)
                boxes[place] = flip_boxes(boxes[place], images[place].shape[2])
        return batch._replace(images=images, boxes=boxes)

    def losses(self, batch: DetectionBatch) -> dict[str, Tensor]:
        batch = self.flipped_at_random(batch)
        return self.detector.losses(self.detector.encode(batch.images), batch.boxes, batch.labels)

    def detect(self, images: Sequence[Tensor]) -> list[dict[str, Tensor]]:
        return self.detector.detect(self.detector.encode(images))

    def outputs(self, images: Tensor) -> dict[str, Tensor]:
        return traced_detection.detect(self.detector, images[0])

    def configure_optimizers(self) -> Any:
        pretrained = self.detector.pretrained_parameters()
        return scheduled_optimizer(self, pretrained, self.total_steps, self.blueprint.method)


class DetectionDataModule(StreamDataModule):
    """Shuffled batches of the pooled source domains."""

    def __init__(self, context: StageContext) -> None:
        source, size = context.source, context.blueprint.config.batch_size
        sampler = BalancedSampler(torch.zeros(len(source)), size, context.seed)
        super().__init__((source, sampler), validation=context.validation)


def _records(
    truth: Sequence[Sample], predictions: Sequence[Prediction], classes: Sequence[str]
) -> tuple[list[Objects], list[Detections]]:
    """The objects of known classes and the detections, for each labelled image."""
    index = {name: place for place, name in enumerate(classes)}
    objects, detections = [], []
    for sample, found in zip(truth, predictions, strict=True):
        if sample.boxes is not None:
            boxes = [box for box in sample.boxes if box.label in index]
            labels, difficult = [index[b.label] for b in boxes], [b.difficult for b in boxes]
            objects.append(Objects([box[1:5] for box in boxes], labels, difficult))
            detections.append(Detections(found["boxes"], found["labels"], found["scores"]))
    return objects, detections


class DetectionTask(Task):
    """Scored by VOC AP at IoU 0.5, on continuous coordinates."""

    headline = "map50"
    selection_metric = "map50"
    columns = ("prediction", "score", *_CORNERS)
    labels_hint = "Detection needs boxes in Pascal VOC, COCO or YOLO form."
    has_boxes = True
    fewest_classes = 1
    image_set = DetectionSet
    predict_batch_size = 1  # Padding to a neighbour's size would change an image's detections.

    def read(self, path: Path, reading: Reading) -> list[Sample]:
        return read_detection(path, reading)

    def resize(self, image_size: int) -> Resize:
        return Resize(image_size, keep_aspect=True)

    def score(
        self, truth: Sequence[Sample], predictions: Sequence[Prediction], classes: Sequence[str]
    ) -> Scores:
        objects, detections = _records(truth, predictions, classes)
        table = [
            {
                "class": classes[label],
                "objects": ap.objects,
                "ap50": ap.eleven_point,
                "ap50_area": ap.area,
            }
            for label, ap in voc_ap(objects, detections).items()
        ]
        metrics: dict[str, float] = {"n": len(objects)}
        for column in ("ap50", "ap50_area") if table else ():
            metrics[f"m{column}"] = float(np.mean([row[column] for row in table]))
        others = sorted({name for sample in truth for name in sample.class_names} - set(classes))
        notes = [f"Target boxes of classes that the model lacks are not scored: {some(others)}."]
        return Scores(metrics, table, notes if others else [])

    def diagnose(
        self, truth: Sequence[Sample], predictions: Sequence[Prediction], classes: Sequence[str]
    ) -> dict[str, float]:
        objects, detections = _records(truth, predictions, classes)
        if all(np.all(image.difficult) for image in objects):
            return {}
        return {f"tide_{name}": value for name, value in tide(objects, detections).items()}

    def rows(self, prediction: Prediction, classes: Sequence[str]) -> list[dict[str, Any]]:
        found = zip(prediction["labels"], prediction["scores"], prediction["boxes"], strict=True)
        return [
            {"prediction": classes[label], "score": score, **dict(zip(_CORNERS, box, strict=True))}
            for label, score, box in found
        ]

    def demo(self) -> DemoData:
        from shiftbench.demodata import scene_domains

        return DemoData(*scene_domains())

    def copy_example(self, sample: Sample, donor: Sample | None, folder: Path, name: str) -> Path:
        from shiftbench.demodata.domains import write_annotation

        path = super().copy_example(sample, None, folder, name)
        if donor:
            write_annotation(
                path.with_suffix(".xml"), ((b.label, b[1:5]) for b in donor.boxes or ())
            )
        return path

    def illustrate(
        self, image: Image.Image, truth: Sample, prediction: Prediction, classes: Sequence[str]
    ) -> str:
        scale, pen = image.width / truth.size[0], ImageDraw.Draw(image)
        for box in truth.boxes or ():
            pen.rectangle([corner * scale for corner in box[1:5]], outline="#00b4ff")
        shown = [r for r in self.rows(prediction, classes) if r["score"] >= _LEAST_DRAWN_SCORE]
        for row in shown:
            pen.rectangle([row[name] * scale for name in _CORNERS], outline="#ff7a00", width=2)
        shown.sort(key=lambda row: row["x1"])
        return some((f"{row['prediction']} ({row['score']:.2f})" for row in shown), 4) or "nothing"
