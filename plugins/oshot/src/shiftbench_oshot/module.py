"""The detector with its rotation head, and adaptation on one image."""

from collections import defaultdict
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shiftbench import InputError
from shiftbench.blueprint import Blueprint
from shiftbench.data import DetectionBatch
from shiftbench.nn import beside, to_float
from shiftbench.tasks import MAIN, SOURCE_ONLY, Encoded, RCNNModule, Views
from shiftbench_oshot import functional
from shiftbench_oshot.config import OSHOTConfig
from shiftbench_oshot.functional import TURNS, turn_boxes, turn_image

_OF_ONE_SHAPE = ((0, 2), (1, 3))

Detected = Sequence[dict[str, Tensor]]


def whole(image: Tensor) -> Tensor:
    """One box (1, 4) that covers an image."""
    return beside(torch.tensor([[0.0, 0, image.shape[2], image.shape[1]]]), image)


class OSHOTModule(RCNNModule):
    """A Faster R-CNN whose backbone also tells how each box was turned."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.method: OSHOTConfig = blueprint.method
        self.rotation_head = self.detector.new_region_head()
        self.rotation_classifier = nn.Linear(self.rotation_head.width, TURNS)
        self._optimizer: torch.optim.Optimizer | None = None

    def rotation_logits(self, regions: Tensor, dropout: float = 0) -> Tensor:
        """How far each pooled region seems to be turned (K, 4)."""
        return self.rotation_classifier(F.dropout(self.rotation_head(regions), dropout))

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
            order, counts = beside(drawn.argsort(stable=True), corners), drawn.bincount(None, TURNS)
            groups = corners[order].split(counts.tolist())
            unturned.append(groups[0])
            for turns in sorted(set(drawn.tolist()) - {0}):
                turned = turn_image(image, turns)
                moved = turn_boxes(groups[turns], turns, image.shape[2], image.shape[1])
                # Tall and wide images go in separate batches, which need little padding.
                by_shape[turned.shape[1] > turned.shape[2]].append((turned, moved, turns))
        # Pooling no box would still send zeros back through the whole upright pass.
        unused = by_shape and not any(map(len, unturned))
        regions = [
            self.detector.pool(upright.features.detach() if unused else upright.features, unturned)
        ]
        answers = [0] * len(regions[0])
        for views in by_shape.values():
            features = self.detector.encode([image for image, _, _ in views]).features
            regions.append(self.detector.pool(features, [corners for _, corners, _ in views]))
            answers += [turns for _, corners, turns in views for _ in range(len(corners))]
        logits = self.rotation_logits(torch.cat(regions), dropout)
        truth = beside(torch.tensor(answers, dtype=torch.long), logits)
        return F.cross_entropy(logits, truth, reduction="sum") / max(len(answers), 1)

    def mean_rotation_loss(self, image: Tensor, boxes: Tensor, dropout: float) -> Tensor:
        """The expectation of L_rot over the draws: every box in all four turns."""
        regions, (height, width) = [], image.shape[1:]
        for alike in _OF_ONE_SHAPE:
            features = self.detector.encode([turn_image(image, turns) for turns in alike]).features
            moved = [turn_boxes(boxes, turns, width, height) for turns in alike]
            regions.append(self.detector.pool(features, moved))
        answers = torch.tensor(_OF_ONE_SHAPE).flatten().repeat_interleave(len(boxes))
        logits = self.rotation_logits(torch.cat(regions), dropout)
        return F.cross_entropy(logits, beside(answers, logits))

    def adapted_parameters(self) -> list[nn.Parameter]:
        """The backbone and the rotation head. The detection heads never adapt."""
        detector = self.detector
        parts = (detector.backbone, detector.laterals, self.rotation_head, self.rotation_classifier)
        return [p for part in parts for p in part.parameters() if p.requires_grad]

    @torch.no_grad()
    def pseudo_boxes(self, images: Sequence[Tensor], upright: Encoded) -> list[Tensor]:
        """The detector's own boxes, without their classes: cross-task pseudo-labels."""
        self.detector.eval()
        found = self.detector.detect(upright) if self.method.rotate == "boxes" else []
        self.detector.train(self.training)
        return self.boxes_to_turn(images, found)

    def boxes_to_turn(self, images: Sequence[Tensor], found: Detected) -> list[Tensor]:
        """The detections that are sure enough, or the whole images."""
        if self.method.rotate == "image":
            return list(map(whole, images))
        return [image["boxes"][image["scores"] > self.method.adapt_threshold] for image in found]

    def adaptation_loss(self, image: Tensor, found: Detected | None) -> Tensor | None:
        """L_rot on the image's own detections, if it has any. They may be `found` already."""
        method = self.method
        if method.adapt_reuse > 1:
            with torch.no_grad():
                (boxes,) = self.boxes_to_turn([image], found or self.detect([image]))
            return (
                self.mean_rotation_loss(image, boxes, method.adapt_dropout) if len(boxes) else None
            )
        image = image.flip(2) if method.flip and torch.rand(()) < 0.5 else image
        upright = self.detector.encode([image])
        (boxes,) = self.pseudo_boxes([image], upright)
        return (
            self.rotation_loss([image], [boxes], upright, method.adapt_dropout)
            if len(boxes)
            else None
        )

    @torch.enable_grad()
    def renew_gradient(self, image: Tensor, found: Detected | None) -> None:
        """Without detections there is none, and steps change nothing."""
        self.zero_grad()
        if (loss := self.adaptation_loss(image, found)) is not None:
            (self.method.adapt_weight * loss).backward()
            if self.method.adapt_clip:
                nn.utils.clip_grad_norm_(self.adapted_parameters(), self.method.adapt_clip)

    def predict_target(self, batch: DetectionBatch) -> Views:
        method, parameters = self.method, self.adapted_parameters()
        if method.variant == "tran-baseline":
            return {MAIN: self.predict(batch)}
        wanted = {MAIN: method.adapt_steps, SOURCE_ONLY: 0} | {f"step_{n}": n for n in method.curve}
        if self._optimizer is None or not method.carry_momentum:
            self._optimizer = functional.adapting_sgd(parameters, method.adapt_lr)
        first = self.detect(batch.images)
        found = {0: self.decide(first, batch)}
        with functional.restored_afterwards(parameters):
            for step in range(max(wanted.values())):
                if step % method.adapt_reuse == 0:
                    self.renew_gradient(batch.images[0], None if step else first)
                self._optimizer.step()
                if step + 1 in wanted.values():
                    found[step + 1] = self.predict(batch)
        return {name: found[step] for name, step in wanted.items()}

    def prepare_export(self, *, unadapted: bool) -> None:
        if self.method.adapt_steps and self.method.variant != "tran-baseline":
            if not unadapted:
                raise InputError(
                    "OSHOT trains on each test image, which no exported file can do. Use "
                    "`shiftbench predict`, or pass --unadapted for the detector before it adapts."
                )
            self.notes.append("The file does not adapt; the run's source_only figures are its own.")
        del self.rotation_head, self.rotation_classifier

    @torch.enable_grad()
    def explain(self, batch: DetectionBatch) -> dict[str, Tensor]:
        if self.method.variant == "tran-baseline":
            return {}
        maps: list[Tensor] = []
        with self.detector.backbone.register_forward_hook(lambda _, __, found: maps.extend(found)):
            upright, (image,) = self.detector.encode(batch.images), batch.images
        regions = self.detector.pool(upright.features, self.pseudo_boxes([image], upright))
        heat = functional.grad_cam(maps[-1], self.rotation_logits(regions)[:, 0].sum())
        heat = F.interpolate(heat, upright.images.tensors.shape[2:], mode="bilinear")
        light = 0.2 + 0.8 * heat[0, :, : image.shape[1], : image.shape[2]]
        title = "Grad-CAM: the bright parts tell the rotation head that an image is upright"
        return {title: to_float(image) * light}
