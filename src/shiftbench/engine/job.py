"""A method with its data, and its predictions of the target."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name

import torch
from lightning.pytorch.utilities import move_data_to_device

from shiftbench.blueprint import Blueprint
from shiftbench.data import ImageSet, Sample
from shiftbench.data.prepare import ShiftData
from shiftbench.data.streams import arrival_order
from shiftbench.engine.predicting import predict_target
from shiftbench.engine.world import World
from shiftbench.errors import InputError
from shiftbench.nn.weights import Undrawn, read_weights
from shiftbench.plugin import Plugin
from shiftbench.report.pictures import grid_uri, in_square
from shiftbench.tasks import ShiftModule, Task, Views
from shiftbench.tasks.module import load_weights

_EXPLAINED = 6

Model = Callable[[Blueprint], ShiftModule]


@dataclass(frozen=True)
class Job:
    """A method and its data, ready for any rank to work on.

    Attributes:
        shared: Where the runs of a grid keep the stages that they have in common.
    """

    plugin: Plugin
    task: Task
    blueprint: Blueprint
    data: ShiftData
    shared: Path | None = None

    @property
    def model(self) -> Model:
        """The class that predicts."""
        return resolve_name(self.plugin.model)

    def images(self, samples: Sequence[Sample]) -> ImageSet:
        """Samples as a method sees them."""
        return self.task.image_set(samples, self.data.classes, self.data.store)

    def load_model(self, weights: Path, model: Model | None = None) -> ShiftModule:
        """The plugin's model, or another, with saved weights."""
        with Undrawn():
            module = (model or self.model)(replace(self.blueprint, pretrained=False))
        try:
            load_weights(module, read_weights(weights))
        except RuntimeError as error:
            name = self.blueprint.config.plugin
            raise InputError(f"{weights} does not fit the model of '{name}': {error}") from error
        return module

    def predict(self, module: ShiftModule, world: World, journal: Path | None = None) -> Views:
        """A model's predictions of the target, which it sees without labels."""
        config, target = self.blueprint.config, self.data.target
        order: Sequence[int] = range(len(target))
        if module.keeps_state:
            order = arrival_order(target, config.order, config.seed, self.data.target_domains)
            module.notes.append(
                f"The images arrived in {config.order} order, {config.batch_size} at a time."
                + " Target labels decided that order." * (config.order == "class")
            )
        images = self.images([target[place].without_labels() for place in order])
        singly = self.plugin.setting == "one-image"
        views = predict_target(module, images, self.task, world, journal, singly=singly)
        arrivals = sorted(range(len(order)), key=order.__getitem__)
        return {name: [found[i] for i in arrivals] for name, found in views.items()}

    @torch.no_grad()
    def explain(self, module: ShiftModule, world: World) -> dict[str, str]:
        """A model's own pictures of the first few target images, by title."""
        images = self.images([sample.without_labels() for sample in self.data.target[:_EXPLAINED]])
        rows = defaultdict(list)
        for place in range(len(images)):
            batch = move_data_to_device(images.load([place]), world.device)
            for title, picture in module.explain(batch).items():
                rows[title].append(in_square(picture))
        return {title: grid_uri([torch.stack(row)]) for title, row in rows.items()}
