"""Multi-task training, and adaptation on one image."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shiftbench.blueprint import Blueprint
from shiftbench.data import DetectionBatch
from shiftbench.nn.detector import Encoded
from shiftbench.tasks import MAIN, RCNNModule, Views
from shiftbench_oshot.config import OSHOTConfig
from shiftbench_oshot.functional import TURNS, temporary_sgd, turn_boxes, turn_image


class OSHOTModule(RCNNModule):
    """A Faster R-CNN whose backbone also tells how each box was turned."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.method: OSHOTConfig = blueprint.method
        self.rotation_head = self.detector.new_region_head()
        self.rotation_classifier = nn.Linear(self.rotation_head.width, TURNS)

    def rotation_loss(
        self, images: Sequence[Tensor], boxes: Sequence[Tensor], upright: Encoded, dropout: float
    ) -> Tensor:
        """L_rot: each box draws a turn, and is pooled from its image turned that way.

        Only the turns that were drawn are encoded, and `upright` serves for no turn.
        """
        unturned: list[Tensor] = []
        by_shape: dict[bool, list[tuple[Tensor, Tensor, int]]] = defaultdict(list)
        for image, corners in zip(images, boxes, strict=True):
            drawn = torch.randint(TURNS, (len(corners),))
            unturned.append(corners[drawn == 0])
            for turns in sorted(set(drawn.tolist()) - {0}):
                turned = turn_image(image, turns)
                moved = turn_boxes(corners[drawn == turns], turns, image.shape[2], image.shape[1])
                # Tall and wide images go in separate batches, which need little padding.
                by_shape[turned.shape[1] > turned.shape[2]].append((turned, moved, turns))
        regions = [self.detector.pool(upright.features, unturned)]
        answers = [0] * len(regions[0])
        for views in by_shape.values():
            features = self.detector.encode([image for image, _, _ in views]).features
            regions.append(self.detector.pool(features, [corners for _, corners, _ in views]))
            answers += [turns for _, corners, turns in views for _ in range(len(corners))]
        logits = self.rotation_classifier(
            F.dropout(self.rotation_head(torch.cat(regions)), dropout)
        )
        truth = torch.tensor(answers, dtype=torch.long).to(logits.device, non_blocking=True)
        return F.cross_entropy(logits, truth, reduction="sum") / max(len(answers), 1)

    def losses(self, batch: DetectionBatch) -> dict[str, Tensor]:
        batch = self.flipped_at_random(batch)
        upright = self.detector.encode(batch.images)
        rotation = self.rotation_loss(batch.images, batch.boxes, upright, dropout=0)
        detection = self.detector.losses(upright, batch.boxes, batch.labels)
        return detection | {"rotation": self.method.rotation_weight * rotation}

    def adapted_parameters(self) -> Iterator[nn.Parameter]:
        """The backbone and the rotation head. The detection heads never adapt."""
        detector = self.detector
        parts = (detector.backbone, detector.laterals, self.rotation_head, self.rotation_classifier)
        return (p for part in parts for p in part.parameters() if p.requires_grad)

    def adapt(self, image: Tensor, optimizer: torch.optim.Optimizer) -> None:
        """One step on the rotations of the image's own detections: cross-task pseudo-labels."""
        if self.method.flip and torch.rand(()) < 0.5:
            image = image.flip(2)
        with torch.enable_grad():
            upright = self.detector.encode([image])
            with torch.no_grad():
                (found,) = self.detector.detect(upright)
            boxes = found["boxes"][found["scores"] > self.method.adapt_threshold]
            if len(boxes):
                loss = self.rotation_loss([image], [boxes], upright, self.method.adapt_dropout)
                optimizer.zero_grad()
                (self.method.adapt_weight * loss).backward()
                optimizer.step()

    def predict_target(self, batch: DetectionBatch) -> Views:
        (image,) = batch.images
        before = self.predict(batch)
        with temporary_sgd(list(self.adapted_parameters()), self.method.adapt_lr) as optimizer:
            for _ in range(self.method.adapt_steps):
                self.adapt(image, optimizer)
            return {MAIN: self.predict(batch), "source_only": before}
