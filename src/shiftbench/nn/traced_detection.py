"""The detector's inference in operations that trace for any image size, as torchvision's do not."""

from typing import Any

import torch
from torch import Tensor
from torchvision.ops import clip_boxes_to_image

from shiftbench.nn.detector import Detector


def _decode(coder: Any, changes: Tensor, boxes: Tensor) -> Tensor:
    """Boxes (K, 4) after `changes` (K, C, 4) of their centres and logarithmic sizes."""
    corner, size = boxes[:, None, :2], boxes[:, None, 2:] - boxes[:, None, :2]
    changes = changes / torch.tensor(coder.weights)
    centre = corner + size * (0.5 + changes[..., :2])
    half = size * changes[..., 2:].clamp(max=coder.bbox_xform_clip).exp() / 2
    return torch.cat([centre - half, centre + half], 2)


def _anchors(detector: Detector, features: Tensor) -> Tensor:
    rows, columns = (torch.arange(side) * detector.pool.stride for side in features.shape[2:])
    y, x = (grid.reshape(-1) for grid in torch.meshgrid(rows, columns, indexing="ij"))
    (shapes,) = detector.proposer.anchor_generator.cell_anchors
    return (torch.stack([x, y, x, y], 1)[:, None] + shapes).reshape(-1, 4)


def _first(indices: Tensor, most: int) -> Tensor:
    return indices[torch.arange(indices.shape[0]) < most]


def _wide_enough(boxes: Tensor, least: float) -> Tensor:
    return (boxes[:, 2:] - boxes[:, :2]).amin(1) >= least


def _proposals(detector: Detector, features: Tensor, size: Any) -> tuple[Tensor, Tensor]:
    """Always as many boxes, so that the heads have fixed shapes; and which of them are real."""
    proposer = detector.proposer
    (scores,), (changes,) = proposer.head([features])
    scores, changes = scores.permute(0, 2, 3, 1).reshape(-1), changes.permute(0, 2, 3, 1)
    boxes = _decode(proposer.box_coder, changes.reshape(-1, 1, 4), _anchors(detector, features))
    boxes = clip_boxes_to_image(boxes[:, 0], size)
    best = _first(scores.argsort(descending=True), proposer.pre_nms_top_n())
    best = best[_wide_enough(boxes[best], proposer.min_size)]
    kept = torch.ops.torchvision.nms(boxes[best], scores[best].sigmoid(), proposer.nms_thresh)
    most = proposer.post_nms_top_n()
    chosen = torch.cat([best[kept], torch.full((most,), -1)])[torch.arange(most)]
    return boxes[chosen.clamp(min=0)], chosen >= 0


def detect(detector: Detector, image: Tensor) -> dict[str, Tensor]:
    """What `Detector.detect` finds in one image (3, H, W)."""
    heads, size, features = detector.heads, image.shape[1:], detector.encode([image]).features
    proposals, real = _proposals(detector, features, size)
    logits, changes = heads.box_predictor(heads.box_head(detector.pool(features, [proposals])))
    classes = logits.shape[1] - 1
    boxes = _decode(heads.box_coder, changes.unflatten(1, (-1, 4))[:, 1:], proposals)
    boxes, scores = (
        clip_boxes_to_image(boxes.flatten(0, 1), size),
        (logits.softmax(1)[:, 1:] * real[:, None]).flatten(),
    )
    (found,) = ((scores > heads.score_thresh) & _wide_enough(boxes, 1e-2)).nonzero().unbind(1)
    boxes, scores, labels = boxes[found], scores[found], found % classes
    apart = boxes + (labels * (size[0] + size[1]))[:, None]  # Classes do not suppress one another.
    kept = _first(
        torch.ops.torchvision.nms(apart, scores, heads.nms_thresh), heads.detections_per_img
    )
    return {"label": labels[kept], "score": scores[kept], "boxes": boxes[kept]}
