"""The options of a run. Each is described once, here; flags and help are generated."""

import os
from typing import Annotated, Any, Literal

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    SerializeAsAny,
)


def _text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _texts(value: Any) -> Any:
    return [_text(item) for item in (value if isinstance(value, list | tuple) else [value])]


def _mapping(value: Any) -> Any:
    """On the command line, a mapping is written in YAML."""
    if not isinstance(value, str) or ":" not in value:
        return value
    try:
        return yaml.safe_load(value)
    except yaml.YAMLError as error:
        raise ValueError(f"{value} is not valid YAML.") from error


def _methods(value: Any) -> Any:
    return list(map(_mapping, _texts(value)))


def _count_or_names(value: Any) -> Any:
    if value is None or isinstance(value, int):
        return value
    names = _texts(value)
    return int(names[0]) if len(names) == 1 and str(names[0]).isdecimal() else names


def _precision_name(value: Any) -> Any:
    return {"32": "32-true", "bf16": "bf16-mixed", "16": "16-mixed"}.get(str(value), value)


def _yes_or_no(value: Any) -> Any:
    """YAML reads both words as booleans."""
    return {"True": "yes", "False": "no"}.get(str(value).title(), value)


FROZEN_BACKBONE = "vit_small_patch14_dinov2.lvd142m"
DATA_OPTIONS = ("source", "target", "data", "benchmark")

PathText = Annotated[str | None, BeforeValidator(_text)]
Texts = Annotated[tuple[str, ...], BeforeValidator(_texts)]
AbsolutePath = Annotated[
    str, BeforeValidator(_text), AfterValidator(lambda p: os.path.abspath(os.path.expanduser(p)))
]
AbsolutePaths = Annotated[tuple[AbsolutePath, ...], BeforeValidator(_texts)]
Accelerator = Literal["auto", "cpu", "gpu", "cuda"]
Precision = Literal["auto", "32-true", "bf16-mixed", "16-mixed"]
Unknowns = Annotated[Literal["auto", "yes", "no"], BeforeValidator(_yes_or_no)]
Order = Literal["shuffled", "class", "domain", "path"]

SOURCE_WEIGHTED_RULES = ("iwcv", "dev")
LABEL_FREE_RULES = ("entropy", "im", "bnm", "snd", "class-ami", *SOURCE_WEIGHTED_RULES)
TARGET_LABEL_RULES = ("labelled", "oracle")
Rule = Literal["source-val", "last", *LABEL_FREE_RULES, *TARGET_LABEL_RULES]  # type: ignore[valid-type]


def source_rule(select: str) -> str:
    """What chooses the source model of a run with this `--select`: never the target."""
    return "last" if select == "last" else "source-val"


class Options(BaseModel):
    """Frozen options that refuse names they do not know."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )


class MethodConfig(Options):
    """Base of a plugin's own options, which become `--method.*` flags."""


class RuntimeOptions(Options):
    """Options of every command that runs a model."""

    accelerator: Accelerator = Field("auto", description="Where to compute; auto prefers a GPU.")
    devices: int = Field(1, ge=1, description="Devices on each node; more than one means DDP.")
    num_nodes: int = Field(1, ge=1, description="Nodes, started by torchrun or Slurm.")
    precision: Annotated[Precision, BeforeValidator(_precision_name)] = Field(
        "auto", description="Backbone arithmetic; auto is bf16 where it is native, else float32."
    )
    skip_unreadable: bool = Field(
        False, description="Skip and count unreadable files and bad boxes instead of stopping."
    )
    order: Order = Field(
        "shuffled", description="How images reach an online method; class reads target labels."
    )


class DataOptions(Options):
    """Options that say where the images to predict are."""

    target: Texts = Field((), description="The domain to predict: paths, or names under --data.")
    data: PathText = Field(None, description="A folder of domains, or a manifest.")
    benchmark: str | None = Field(None, description="Read --data as this named benchmark.")
    image_root: PathText = Field(
        None, description="Where the images of a list or annotation file are, if not beside it."
    )


class EvaluateOptions(RuntimeOptions, DataOptions):
    """Options of `evaluate`."""


class ShiftOptions(RuntimeOptions, DataOptions):
    """Options of every command that reads a source and a target."""

    source: Texts = Field(
        (), description="Labelled domains: paths, or names under --data (default: all others)."
    )
    known: Annotated[int | tuple[str, ...] | None, BeforeValidator(_count_or_names)] = Field(
        None, description="The known classes, or how many (the first by name)."
    )
    out: PathText = Field(None, description="The folder to write (default: under runs/).")
    seed: int = Field(0, ge=0, description="Decides splits, batches and initial weights.")


class InspectOptions(ShiftOptions):
    """Options of `inspect`."""

    backbone: Annotated[str, BeforeValidator(_text)] = Field(
        FROZEN_BACKBONE, description="The frozen timm model, or a local folder of timm weights."
    )
    image_size: int = Field(224, ge=16, le=4096, description="Its image side in pixels.")
    unknowns: Unknowns = Field("auto", description="Whether the target holds other classes.")


class AutoOptions(InspectOptions):
    """Options of `auto`."""

    budget: float = Field(0, ge=0, description="Minutes to spend on methods that train a network.")


class BenchOptions(Options):
    """Options of `bench`. Any option of `fit` beside these applies to every method."""

    methods: Annotated[tuple[str | dict[str, Any], ...], BeforeValidator(_methods)] = Field(
        (), description="Plugins, or mappings such as '{plugin: erm, name: long, steps: 2000}'."
    )
    target: Texts = Field((), description="Domains to hold out in turn (default: all of --data).")
    seeds: Annotated[tuple[NonNegativeInt, ...], BeforeValidator(_texts)] = Field(
        (0, 1, 2), min_length=1, description="Each cell runs with each of these."
    )
    out: Annotated[str, BeforeValidator(_text)] = Field(
        "runs/bench", description="The folder of the runs and tables."
    )
    search: Annotated[dict[str, Any], BeforeValidator(_mapping)] = Field(
        {}, description="Values to choose among by --select: '{method.lr: [1e-4, 3e-4]}'."
    )
    trials: int | None = Field(
        None, ge=1, description="Draws of the search (default: every combination; 20 of a range)."
    )
    baseline: str | None = Field(None, description="The row that the others are compared with.")
    metric: str | None = Field(None, description="What to tabulate (default: the task's headline).")
    oracle: bool = Field(False, description="Add a marked column of the best trials in hindsight.")
    jobs: int | None = Field(
        None, ge=1, description="Cells at a time (default: one, or as the GPUs allow; Slurm: 32)."
    )
    cluster: Literal["slurm", "local"] | None = Field(
        None, description="Submit each cell as a job, through this executor of submitit."
    )
    resources: Annotated[dict[str, Any], BeforeValidator(_mapping)] = Field(
        {}, description="submitit's parameters: '{slurm_partition: gpu, cpus_per_task: 8}'."
    )


class RunConfig(ShiftOptions):
    """Everything that decides a run. The plugin's presets override these defaults."""

    plugin: str = Field(description="The method; `shiftbench plugins` lists them.")
    metadata: Texts = Field((), description="Manifest columns that describe a domain.")
    init: PathText = Field(None, description="Start from this run's model, or a timm checkpoint.")
    preset: Literal["fast", "paper"] = Field(
        "fast", description="fast takes minutes on two cores; paper is the published recipe."
    )
    backbone: Annotated[str, BeforeValidator(_text)] = Field(
        "resnet18.tv_in1k", description="A timm model, or a local folder of timm weights."
    )
    image_size: int = Field(
        224, ge=16, le=4096, description="Image side in pixels; the short side for detection."
    )
    batch_size: int = Field(32, ge=1, description="Images in a step, over all devices.")
    steps: int = Field(400, ge=1, description="Length of each training stage.")
    select: Rule = Field(
        "source-val", description="What picks a checkpoint; labelled and oracle read target labels."
    )
    select_images: int = Field(
        1024, ge=1, description="Most target images that a label-free rule judges by."
    )
    select_labels: int = Field(
        50, ge=1, description="Target labels that --select labelled takes out of the scoring."
    )
    val_fraction: float = Field(
        0.1, ge=0, le=0.5, description="Share held out of a source domain without a val split."
    )
    val_checks: int = Field(4, ge=1, description="Validations in each training stage.")
    logger: Literal["csv", "wandb"] = Field("csv", description="wandb logs to W&B as well as CSV.")
    compile: bool = Field(False, description="Train the backbones through torch.compile.")
    checkpoint_seconds: float = Field(60, ge=0, description="Longest time between checkpoints.")
    method: SerializeAsAny[MethodConfig] = MethodConfig()

    @property
    def uses_demo_data(self) -> bool:
        """Whether no data is named."""
        return not any(getattr(self, name) for name in DATA_OPTIONS)

    def identity(self) -> dict[str, Any]:
        """The options that must be equal for one run to resume another."""
        return self.model_dump(mode="json", exclude={"out", "checkpoint_seconds"})
