"""The augmentation: a crop, then either a target image's style or a colour jitter."""

from typing import Self

import torch
from torch import Tensor, nn

from shiftbench.nn import Augment, beside, jitter_colours
from shiftbench.stages import StageContext
from shiftbench_hymos.config import HyMOSConfig
from shiftbench_style.stage import show_examples, trained_stylizer


class RandomView(nn.Module):
    """One random view of each image, in evaluation mode too.

    Attributes:
        styles: The statistics of target images, from the feature cache.
    """

    styles: Tensor

    def __init__(self, context: StageContext) -> None:
        super().__init__()
        self.method: HyMOSConfig = context.blueprint.method
        crop = {"min_area": self.method.min_area, "flip": self.method.flip}
        self.crop = Augment(context.blueprint.config.image_size, jitter=0, hue=0, grey=0, **crop)
        if self.method.stylize:
            self.stylizer = trained_stylizer(context)
            # The target is in the order of its content hashes, so its start is a random draw.
            chosen = context.target.subset(range(min(self.method.styles, len(context.target))))
            styles = context.embed(self.stylizer.encoder, chosen).to(context.world.device)
            self.register_buffer("styles", styles, persistent=False)

    def train(self, mode: bool = True) -> Self:
        return super().train(True)

    def show(self, context: StageContext) -> None:
        """Put examples of the stylization into the report."""
        if self.method.stylize:
            show_examples(context, self.stylizer, context.target)

    def forward(self, images: Tensor) -> Tensor:
        crops, method = self.crop(images), self.method
        views = jitter_colours(crops, method.jitter, method.hue, grey=0.2, probability=0.8)
        styled = beside((torch.rand(len(crops)) < method.stylize).nonzero().flatten(), crops)
        if len(styled):
            styles = self.styles[beside(torch.randint(len(self.styles), styled.shape), crops)]
            views[styled] = self.stylizer(crops[styled], styles)
        return views
