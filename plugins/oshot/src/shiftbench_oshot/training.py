"""The losses of the five variants."""

import torch
from torch import Tensor

from shiftbench.data import DetectionBatch
from shiftbench.nn import jitter_colours, to_float
from shiftbench_oshot.functional import first_order_meta_loss
from shiftbench_oshot.module import OSHOTModule, whole

_TWO_VIEWS = ("tran-baseline", "tran-oshot", "full-oshot")
_META = ("meta-oshot", "full-oshot")
_JITTERED, _GREY = (0.4, 0.4, 0), (0, 0, 1)


def recoloured(batch: DetectionBatch, strengths: tuple[float, float, float]) -> DetectionBatch:
    """A view of the batch, with the strengths of `jitter_colours`."""
    images = [jitter_colours(to_float(image)[None], *strengths)[0] for image in batch.images]
    return batch._replace(images=images)


class OSHOTLearner(OSHOTModule):
    """Multi-task training, which ends with two views, or meta steps, or both."""

    def multi_task(self, batch: DetectionBatch) -> dict[str, Tensor]:
        """Detection, and the rotations of the true boxes."""
        upright = self.detector.encode(batch.images)
        if self.method.variant == "tran-baseline":
            return self.detector.losses(upright, batch.boxes, batch.labels)
        boxes = batch.boxes if self.method.rotate == "boxes" else list(map(whole, batch.images))
        rotation = self.rotation_loss(batch.images, boxes, upright, dropout=0)
        detection = self.detector.losses(upright, batch.boxes, batch.labels)
        return detection | {"rotation": self.method.rotation_weight * rotation}

    def meta(self, batch: DetectionBatch) -> dict[str, Tensor]:
        """Detection after adapting, as on a test image, to the batch's own detections."""
        method, images = self.method, batch.images

        def rotation() -> Tensor:
            upright = self.detector.encode(images)
            boxes = self.pseudo_boxes(images, upright)
            return method.rotation_weight * self.rotation_loss(images, boxes, upright, dropout=0)

        def detection() -> Tensor:
            terms = self.detector.losses(self.detector.encode(images), batch.boxes, batch.labels)
            return torch.stack(list(terms.values())).sum()

        trained = [parameter for parameter in self.detector.parameters() if parameter.requires_grad]
        loss = first_order_meta_loss(
            self.adapted_parameters(),
            trained,
            rotation,
            detection,
            method.meta_steps,
            method.meta_lr,
        )
        return {"adapted_detection": loss}

    def _in_last(self, share: float) -> bool:
        return self.global_step >= round((1 - share) * self.total_steps)

    def losses(self, batch: DetectionBatch) -> dict[str, Tensor]:
        batch, variant = self.flipped_at_random(batch), self.method.variant
        step = (
            self.meta
            if variant in _META and self._in_last(self.method.meta_part)
            else self.multi_task
        )
        if variant not in _TWO_VIEWS or not self._in_last(self.method.views_part):
            return step(batch)
        views = (_JITTERED, _GREY)
        if not self.method.both_views:
            return step(recoloured(batch, views[self.global_step % 2]))
        found = [step(recoloured(batch, view)) for view in views]
        return {name: torch.stack([terms[name] for terms in found]).sum() for name in found[0]}
