"""A single-map Faster R-CNN on any timm backbone, from torchvision's parts."""

import copy
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.roi_heads import RoIHeads
from torchvision.models.detection.rpn import AnchorGenerator, RegionProposalNetwork, RPNHead

from shiftbench.nn.augment import to_float
from shiftbench.nn.backbone import autocast
from shiftbench.nn.region_pool import RegionPool

if TYPE_CHECKING:
    from shiftbench.blueprint import Blueprint

_ASPECT_RATIOS = (0.5, 1.0, 2.0)
_MLP_WIDTH_FACTOR = 4


class Encoded(NamedTuple):
    """A batch's float32 feature map, with the padded images and their unpadded sizes."""

    features: Tensor
    images: ImageList


def flip_boxes(boxes: Tensor, width: int) -> Tensor:
    """Boxes (K, 4) in the mirror image."""
    x1, y1, x2, y2 = boxes.unbind(1)
    return torch.stack([width - x2, y1, width - x1, y2], 1)


class RegionHead(nn.Module):
    """Pooled regions to float32 vectors of `width` values. Its batch norm stays frozen."""

    def __init__(self, layers: nn.Module, width: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.layers, self.width, self.compute_dtype = layers, width, dtype

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in self.modules():
            if isinstance(layer, _BatchNorm):
                layer.eval()
        return self

    def forward(self, regions: Tensor) -> Tensor:
        with autocast(regions.device, self.compute_dtype):
            return self.layers(regions).float()


class Detector(nn.Module):
    """Faster R-CNN with its steps apart, so that a method can reuse the feature map.

    The backbone's batch norm is frozen. Boxes and scores are float32. Labels count from 0.
    """

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        config, size = blueprint.method, blueprint.config.image_size
        self.backbone = blueprint.feature_maps()
        self.backbone.freeze_batch_norm(weights=True)
        if config.freeze_stem:
            self.backbone.freeze_stem()
        self.pretrained_head = config.head == "c4"
        if self.pretrained_head:
            stage, width = self.backbone.detach_last_stage()
            layers = nn.Sequential(stage, nn.AdaptiveAvgPool2d(1), nn.Flatten())
            side, channels, laterals = 14, self.backbone.widths[0], [nn.Identity()]
        else:
            side, channels, width = 7, config.channels, _MLP_WIDTH_FACTOR * config.channels
            hidden = (nn.Linear(channels * side**2, width), nn.ReLU(), nn.Linear(width, width))
            layers = nn.Sequential(nn.Flatten(), *hidden, nn.ReLU())
            laterals = [nn.Conv2d(level, channels, 1) for level in self.backbone.widths]  # type: ignore[misc]
        self.laterals = nn.ModuleList(laterals)
        self.pool = RegionPool(side, self.backbone.strides[0])
        anchors = AnchorGenerator((tuple(size * a for a in config.anchors),), (_ASPECT_RATIOS,))
        train, test = config.train_proposals, config.test_proposals
        self.proposer = RegionProposalNetwork(
            anchors,
            RPNHead(channels, anchors.num_anchors_per_location()[0]),
            fg_iou_thresh=0.7,
            bg_iou_thresh=0.3,
            batch_size_per_image=256,
            positive_fraction=0.5,
            pre_nms_top_n={"training": 6 * train, "testing": 20 * test},
            post_nms_top_n={"training": train, "testing": test},
            nms_thresh=0.7,
        )
        self.heads = RoIHeads(
            self.pool,
            RegionHead(layers, width, blueprint.dtype),
            FastRCNNPredictor(width, len(blueprint.classes) + 1),
            fg_iou_thresh=0.5,
            bg_iou_thresh=0.5,
            batch_size_per_image=config.regions,
            positive_fraction=0.25,
            bbox_reg_weights=None,
            score_thresh=config.score_threshold,
            nms_thresh=0.5,
            detections_per_img=100,
        )

    def new_region_head(self) -> RegionHead:
        """A second head like the box head as it is now, sharing no weights with it."""
        return copy.deepcopy(self.heads.box_head)

    def pretrained_parameters(self) -> Iterator[nn.Parameter]:
        """The parameters that did not start at random."""
        yield from self.backbone.parameters()
        if self.pretrained_head:
            yield from self.heads.box_head.parameters()

    def encode(self, images: Sequence[Tensor]) -> Encoded:
        """Pad images (3, H, W), uint8 or in 0..1, to one size and compute their feature map."""
        sizes = [(image.shape[1], image.shape[2]) for image in images]
        cell = self.backbone.strides[-1]
        height, width = ((max(side) + cell - 1) // cell * cell for side in zip(*sizes, strict=True))
        mean = self.backbone.mean[0]
        borders = ((0, width - columns, 0, height - rows) for rows, columns in sizes)
        pairs = zip(images, borders, strict=True)
        padded = mean + torch.stack(
            [F.pad(to_float(image) - mean, border) for image, border in pairs]
        )
        maps = zip(self.laterals, self.backbone(padded), strict=True)
        features, *coarser = (lateral(level) for lateral, level in maps)
        for level in coarser:
            features = features + F.interpolate(level, features.shape[2:], mode="bilinear")
        return Encoded(features, ImageList(padded, sizes))

    def losses(
        self, encoded: Encoded, boxes: Sequence[Tensor], labels: Sequence[Tensor]
    ) -> dict[str, Tensor]:
        """The two proposal losses and the two box losses. Needs training mode."""
        truth = [{"boxes": b, "labels": y + 1} for b, y in zip(boxes, labels, strict=True)]
        proposals, first = self.proposer(encoded.images, {"map": encoded.features}, truth)
        _, second = self.heads(encoded.features, proposals, encoded.images.image_sizes, truth)
        return {name.removeprefix("loss_"): loss for name, loss in (first | second).items()}

    def detect(self, encoded: Encoded) -> list[dict[str, Tensor]]:
        """Each image's `boxes`, `scores` and `labels`, best first. Needs evaluation mode."""
        proposals, _ = self.proposer(encoded.images, {"map": encoded.features})
        found, _ = self.heads(encoded.features, proposals, encoded.images.image_sizes)
        return [image | {"labels": image["labels"] - 1} for image in found]
