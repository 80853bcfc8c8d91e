"""What a stage can reach. The plugin's setting decides which data is in it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from torch import Tensor, nn

from shiftbench.blueprint import Blueprint
from shiftbench.data import ImageSet
from shiftbench.engine.features import embed
from shiftbench.engine.selection import Selector
from shiftbench.engine.starting import start_from, start_weights
from shiftbench.engine.world import World
from shiftbench.errors import SettingError
from shiftbench.nn.weights import Undrawn, place, read_weights, snapshot
from shiftbench.tasks.module import ShiftModule, load_weights

INIT = "--init"


@dataclass
class StageContext:
    """The data, earlier results and services of one stage.

    Attributes:
        seed: This stage's own seed, equal on every rank.
        notes: Append what the user should be told; it reaches the terminal and the report.
        figures: Measurements, which join the run's metrics under their names.
        pictures: Rows of images (N, 3, S, S) for the report, under their title.
    """

    blueprint: Blueprint
    world: World
    seed: int
    setting: str
    _artifacts: Mapping[str, Path]
    _selector: Selector
    _source: ImageSet | None = None
    _validation: ImageSet | None = None
    _auxiliary: ImageSet | None = None
    _target: ImageSet | None = None
    _target_metadata: Mapping[str, tuple[float, ...]] | None = None
    notes: list[str] = field(default_factory=list)
    figures: dict[str, float] = field(default_factory=dict)
    pictures: dict[str, Sequence[Tensor]] = field(default_factory=dict)

    def _allowed[T](self, value: T | None, what: str) -> T:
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
        """Labelled images with classes of their own, if the plugin declares `auxiliary`.

        In the `metadata` setting: the unlabelled images of domains other than the target.
        """
        return self._allowed(self._auxiliary, "auxiliary images")

    @property
    def target(self) -> ImageSet:
        """Target images, without labels."""
        return self._allowed(self._target, "target images")

    @property
    def target_metadata(self) -> Mapping[str, tuple[float, ...]]:
        """The mean of the `--metadata` columns in each target domain."""
        return self._allowed(self._target_metadata, "the target's metadata")

    def create[ModuleT: nn.Module](
        self, model: Callable[[Blueprint], ModuleT], *, whole: bool = False
    ) -> ModuleT:
        """A new module, with pretrained backbones, or with the weights of the `--init` model.

        With `whole`, that model must have every parameter.
        """
        if not (start := self.blueprint.start):
            return place(model(self.blueprint), self.world.device)
        module = model(replace(self.blueprint, pretrained=False))
        start_from(start, module, self.blueprint, whole=whole)
        return place(module, self.world.device)

    def restore[ModuleT: nn.Module](
        self, stage: str, model: Callable[[Blueprint], ModuleT], run: str | None = None
    ) -> ModuleT:
        """The module that an earlier stage saved, or that a stage of another `run` kept.

        Saved tensors that the module has no place for, such as those of training, are left out.
        """
        with Undrawn():
            module = model(replace(self.blueprint, pretrained=False))
        saved = read_weights(Path(run, f"{stage}.safetensors")) if run else self.weights(stage)
        own = module.state_dict()
        load_weights(module, saved if run else {n: t for n, t in saved.items() if n in own})
        return place(module, self.world.device)

    def weights(self, stage: str) -> dict[str, Tensor]:
        """The tensors that an earlier stage saved; or, for `INIT`, those of the `--init` run."""
        if stage == INIT and (start := self.blueprint.start):
            return start_weights(start, self.blueprint)
        return read_weights(self._artifacts[stage])

    def choose[ModelT: ShiftModule](self, candidates: Iterable[tuple[str, ModelT]]) -> ModelT:
        """The named model that `--select` prefers, or the last. Every rank must call.

        Give the source model first, as `UNADAPTED`. One module may come again with other weights.
        """
        for name, module in candidates:
            if self._selector.judge(name, module) is self._selector.best:
                chosen, weights = module, snapshot(module)
        load_weights(chosen, weights)
        return chosen

    def embed(self, encoder: nn.Module, images: ImageSet, *, cached: bool = True) -> Tensor:
        """Features (N, D) on the CPU. Every rank must call, and each embeds a share."""
        return embed(encoder, images, self.world, cached=cached)
