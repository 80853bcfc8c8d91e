"""What a stage can reach. The plugin's setting decides which data is in it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from torch import Tensor, nn

from shiftbench.blueprint import Blueprint
from shiftbench.data import ImageSet
from shiftbench.engine.features import embed
from shiftbench.engine.weights import place, read_weights
from shiftbench.engine.world import World
from shiftbench.errors import InputError, SettingError
from shiftbench.runs import WEIGHTS, Run
from shiftbench.tasks.module import load_weights

INIT = "--init"

ModuleT = TypeVar("ModuleT", bound=nn.Module)
T = TypeVar("T")


@dataclass
class StageContext:
    """The data, earlier results and services of one stage.

    Attributes:
        seed: This stage's own seed, equal on every rank.
        notes: Append what the user should be told; it reaches the terminal and the report.
        validation_figures: Where a `Compute` stage puts what it measured on `validation`.
        figures: Any other measurements, which join the run's metrics under their names.
        pictures: Rows of images (N, 3, S, S) for the report, under their title.
    """

    blueprint: Blueprint
    world: World
    seed: int
    setting: str
    _artifacts: Mapping[str, Path]
    _source: ImageSet | None = None
    _validation: ImageSet | None = None
    _auxiliary: ImageSet | None = None
    _target: ImageSet | None = None
    _target_metadata: Mapping[str, tuple[float, ...]] | None = None
    notes: list[str] = field(default_factory=list)
    validation_figures: dict[str, float] = field(default_factory=dict)
    figures: dict[str, float] = field(default_factory=dict)
    pictures: dict[str, Sequence[Tensor]] = field(default_factory=dict)

    def _allowed(self, value: T | None, what: str) -> T:
        if value is None:
            raise SettingError(
                f"The plugin '{self.blueprint.config.plugin}' asked for {what}, which its setting "
                f"'{self.setting}' does not allow in this stage."
            )
        return value

    @property
    def source(self) -> ImageSet:
        """The labelled training images."""
        return self._allowed(self._source, "source images")

    @property
    def validation(self) -> ImageSet:
        """Labelled source images that are not trained on. It may be empty."""
        return self._allowed(self._validation, "source images")

    @property
    def auxiliary(self) -> ImageSet:
        """Labelled images with classes of their own, if the plugin declares `auxiliary`."""
        return self._allowed(self._auxiliary, "auxiliary images")

    @property
    def target(self) -> ImageSet:
        """Target images, without labels."""
        return self._allowed(self._target, "target images")

    @property
    def target_metadata(self) -> Mapping[str, tuple[float, ...]]:
        """The mean of the `--metadata` columns in each target domain."""
        return self._allowed(self._target_metadata, "the target's metadata")

    def create(self, model: Callable[[Blueprint], ModuleT]) -> ModuleT:
        """A new module, with pretrained backbones, or with the weights of the `--init` run."""
        if not self.blueprint.config.init:
            return place(model(self.blueprint), self.world.device)
        module = model(replace(self.blueprint, pretrained=False))
        _start_from(Run(self.blueprint.config.init), module, self.blueprint)
        return place(module, self.world.device)

    def restore(
        self, stage: str, model: Callable[[Blueprint], ModuleT], run: str | None = None
    ) -> ModuleT:
        """The module that an earlier stage saved, or that a stage of another `run` kept."""
        module = model(replace(self.blueprint, pretrained=False))
        kept = read_weights(Path(run, f"{stage}.safetensors")) if run else None
        load_weights(module, kept or self.weights(stage))
        return place(module, self.world.device)

    def weights(self, stage: str) -> dict[str, Tensor]:
        """The tensors that an earlier stage saved; or, for `INIT`, those of the `--init` run."""
        return read_weights(self._artifacts[stage])

    def embed(self, encoder: nn.Module, images: ImageSet, *, cached: bool = True) -> Tensor:
        """Features (N, D) on the CPU. Every rank must call, and each embeds a share."""
        return embed(encoder, images, self.world, cached=cached)


def _start_from(run: Run, module: nn.Module, blueprint: Blueprint) -> None:
    """Load the tensors that the run shares with the module, which must cover every backbone."""
    own = module.state_dict()
    skipped = () if run.classes == blueprint.classes else getattr(module, "class_specific", ())
    buffers = dict(module.named_buffers())
    shared = {
        name: tensor
        for name, tensor in read_weights(run.path / WEIGHTS).items()
        if name in own
        and (name in buffers or tensor.shape == own[name].shape)
        and not any(f"{name}.".startswith(f"{prefix}.") for prefix in skipped)
    }
    if not shared or any(".net." in name and name not in shared for name in own):
        raise InputError(
            f"--init {run.path} is a run of '{run.record['config']['plugin']}', whose backbone "
            f"does not fit '{blueprint.config.plugin}' with these options."
        )
    load_weights(module, shared, strict=False)
