"""What a method declares about itself. Importing a declaration must not import torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from shiftbench.config import MethodConfig

API_VERSION = 1

Setting = Literal[
    "source-only", "unlabelled-target", "source-free", "stream", "one-image", "metadata"
]


@dataclass(frozen=True, kw_only=True)
class Plugin:
    """A method, as published in the `shiftbench.plugins` entry-point group.

    Attributes:
        api_version: The contract that the plugin was written for.
        summary: One line for `shiftbench plugins`.
        task: The name of an installed task.
        setting: Which data the core hands to the method's stages.
        config: The method's own options.
        model: `module:name` of the `ShiftModule` that predicts, built from a `Blueprint`.
        stages: `module:name` of a function from a `Blueprint` to the list of stages.
        presets: Options that replace the defaults, shaped like a YAML configuration, under
            `fast`, `paper` and `demo`. `demo` applies on top of the others on the demo data.
            `paper:NAME` and the like apply on top of their preset for `--method.variant NAME`.
        in_demo: Whether `shiftbench demo`, which aims at two minutes in all, runs this method.
        demo: `module:name` of a function that gives `DemoData`, where the task's will not do.
        on_features: `module:name` of a function from a `Survey` to candidates for `auto`: pairs of
            the method's options, and the labels (-1 for unknown) that a fit with them would give.
        minutes: How long `fast` typically takes on two cores, if `auto --budget` may try it.
        baseline: The plugin that `bench` compares this one with, where its own model before
            adapting is not the measure.
        auxiliary: The name of an option that holds paths of more labelled images, of any classes.
            Without paths they are the source's classes outside `--known`, or else the known ones;
            or nothing, if `--init` is a run of the same plugin.
    """

    api_version: int
    summary: str
    task: str
    setting: Setting
    model: str
    stages: str
    config: type[MethodConfig] = MethodConfig
    presets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    in_demo: bool = False
    demo: str | None = None
    on_features: str | None = None
    minutes: float | None = None
    baseline: str | None = None
    auxiliary: str | None = None

    def __post_init__(self) -> None:
        if self.api_version != API_VERSION:
            raise ValueError(f"it needs plugin API {self.api_version}, not API {API_VERSION}")
        if self.setting not in get_args(Setting):
            raise ValueError(f"setting {self.setting!r} is not one of {get_args(Setting)}")

    @property
    def adapts_source_model(self) -> bool:
        """Whether adapting needs no source image, so that `--init` can stand in for them."""
        return self.setting in ("source-free", "stream")
