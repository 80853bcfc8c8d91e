"""COW's options. `--steps` is the least length of an episode."""

from typing import Literal

from pydantic import Field, PositiveInt

from shiftbench import MethodConfig


class COWConfig(MethodConfig):
    """The episodes, the memory, the stopping rule and the threshold."""

    variant: Literal["cow", "no-replay", "nno"] = Field(
        "cow", description="The baselines keep no memory, or stop learning after the first episode."
    )
    episodes: tuple[PositiveInt, ...] = Field(
        (), description="Classes in each episode (default: half, then the rest in two)."
    )
    memory: int = Field(2000, ge=1, description="Most images kept from earlier episodes.")
    per_class: int = Field(2, ge=1, description="Images of each class in a batch.")
    temperature: float = Field(0.07, gt=0, description="Of the contrastive loss.")
    margin: float = Field(0.25, ge=0, description="An episode ends once lambda exceeds 1 + this.")
    check_every: int = Field(20, ge=1, description="Steps between tests of the stopping rule.")
    cap: int = Field(4, ge=1, description="An episode ends after this many times --steps at most.")
    offset: float = Field(5, description="The threshold's b; raising it rejects more.")
    pretrained: bool = Field(True, description="Start from the backbone's weights, not at random.")
    optimizer: Literal["adamw", "lars"] = Field("adamw", description="Fresh in each episode.")
    lr: float = Field(
        3e-5, gt=0, description="The first episode's rate; it grows with the classes."
    )
    head_lr_factor: float = Field(10, gt=0, description="Multiplies the projection head's rate.")
    warmup_steps: int = Field(5, ge=0, description="Of the first episode.")
    min_area: float = Field(0.3, gt=0, le=1, description="Least share of an image in a crop.")
    flip: bool = Field(True, description="Mirror images at random; turn off for text and digits.")
    jitter: float = Field(0.4, ge=0, le=1, description="Brightness, contrast and saturation range.")
    hue: float = Field(0.1, ge=0, le=0.5, description="Hue range.")
