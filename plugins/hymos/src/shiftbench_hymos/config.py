"""HyMOS's options. `--steps` is the whole schedule, which the break-points divide."""

from typing import Annotated, Literal

from pydantic import Field

from shiftbench.recipes import OptimizerConfig
from shiftbench_style.config import StyleConfig


class HyMOSConfig(StyleConfig, OptimizerConfig):
    """The paper's ablations are `balance`, `stylize`, `self_training` and `loss`."""

    frozen: bool = Field(True, description="Train the head alone, on features embedded once.")
    views: int = Field(1000, ge=1, description="Augmented source images embedded, if frozen.")
    balance: bool = Field(True, description="Draw each class's images from every domain in turn.")
    stylize: float = Field(0.5, ge=0, le=1, description="Chance that a view gets a target style.")
    styles: int = Field(256, ge=1, description="Most target images to take styles from.")
    self_training: bool = Field(True, description="Train on confident target images too.")
    loss: Literal["contrastive", "cross-entropy"] = Field(
        "contrastive", description="What shapes the embedding; prediction is by distance in both."
    )
    break_points: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = Field(
        (0.5, 0.625, 0.75, 0.875),
        description="Shares of --steps at which target images are chosen.",
    )
    caution: float = Field(0.75, gt=0, description="They lie within this share of the threshold.")
    temperature: float = Field(0.15, gt=0, description="Divides the loss's cosines.")
    lr: float = Field(3e-5, gt=0, description="Peak learning rate of the pretrained layers.")
    weight_decay: float = Field(1e-6, ge=0, description="Applies to weight matrices only.")
    min_area: float = Field(0.3, gt=0, le=1, description="Least share of an image in a crop.")
    flip: bool = Field(True, description="Mirror images at random; turn off for text and digits.")
    jitter: float = Field(0.4, ge=0, le=1, description="Brightness, contrast and saturation range.")
    hue: float = Field(0.1, ge=0, le=0.5, description="Hue range.")
