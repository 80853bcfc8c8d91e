"""Two stages an episode: learning, then prototypes, threshold and memory."""

import random
from dataclasses import dataclass

import torch
from torch import Tensor

from shiftbench import InputError, Run
from shiftbench.blueprint import Blueprint
from shiftbench.data import shareable
from shiftbench.nn import class_means, sphere
from shiftbench.stages import INIT, Compute, Fit, Stage, StageContext
from shiftbench.tasks import (
    EpisodeDataModule,
    EpisodeImages,
    Memory,
    load_weights,
)
from shiftbench_cow import functional
from shiftbench_cow.module import COWModule


@dataclass(frozen=True)
class Episode:
    """The classes that an episode brings, and the stage that it goes on from, if any."""

    number: int
    classes: list[int]
    previous: str | None
    learns: bool

    def images(self, context: StageContext) -> EpisodeImages:
        """Its own classes' images and the memory."""
        saved = context.weights(self.previous) if self.previous else None
        memory = Memory(saved["memory_images"], saved["memory_labels"]) if saved else None
        return EpisodeImages(context.source, self.classes, memory)

    def start(self, context: StageContext) -> COWModule:
        """The model as it was left, less its memory, which DDP would keep copying."""
        if self.previous is None:
            module = context.create(COWModule)
            module.first_classes.fill_(len(self.classes))
        else:
            module = context.restore(self.previous, COWModule)
            module.memory_images = module.memory_images.new_empty(0)
            added = len(context.blueprint.classes) - len(module.learned)
            module.learned = torch.cat([module.learned, module.learned.new_zeros(added)])
            module.means = torch.cat(
                [module.means, module.means.new_zeros(added, module.means.shape[1])]
            )
        module.learned[self.classes] = True
        return module

    def learner(self, context: StageContext) -> COWModule:
        """The module to train, with the stopping rule."""
        module, images = self.start(context), self.images(context)

        def is_separated() -> bool:
            _update_means(context, module, images)
            geometry = sphere.sparsity_and_compactness(module.means[module.learned])
            return functional.separation(*geometry) > 1 + module.method.margin

        module.is_separated = is_separated
        return module

    def batches(self, context: StageContext) -> EpisodeDataModule:
        """Every class in every batch; with more of each if the ranks could not share them."""
        images = self.images(context)
        classes = len(images.labels.unique())
        per_class = shareable(context.blueprint.method.per_class, classes, context.world.size)
        return EpisodeDataModule(images, per_class, context.seed)

    def settle(self, context: StageContext) -> COWModule:
        """Prototypes and threshold from all that the episode sees, then the thinned memory."""
        module, images = self.start(context), self.images(context)
        if self.learns:
            load_weights(module, context.weights(f"learn-{self.number}"))
        method, embeddings = module.method, _update_means(context, module, images)
        theta, phi = sphere.sparsity_and_compactness(module.means[module.learned])
        ratio, radius = (
            functional.separation(theta, phi),
            functional.radius(theta, phi, method.offset),
        )
        if self.learns and ratio <= 1 + method.margin:
            context.notes.append(
                f"Episode {self.number} reached its cap with lambda at {ratio:.2f}."
            )
        if method.variant == "nno" or radius < sphere.LEAST_RADIUS:
            radius = sphere.covering_radius(embeddings, module.means[module.learned])
            if method.variant != "nno":
                context.notes.append(
                    f"Episode {self.number}: theta {theta:.3g} and phi {phi:.3g} would reject "
                    f"every image, so the radius is {radius:.3g}, to cover the training images."
                )
        module.threshold.fill_(-radius)
        if method.variant != "no-replay":
            kept = images.load(functional.thinned(images.labels, method.memory))
            module.memory_images, module.memory_labels = kept.images, kept.labels
        return module


def _update_means(context: StageContext, module: COWModule, images: EpisodeImages) -> Tensor:
    """Recompute the classes that have images, and return those images' embeddings."""
    embeddings = context.embed(module, images, cached=False).double().to(module.means.device)
    labels = images.labels.to(embeddings.device)
    seen = labels.unique()
    module.means[seen] = class_means(embeddings, labels, len(module.means))[seen]
    return embeddings


def build(blueprint: Blueprint) -> list[Stage]:
    """The episodes, over the new classes in an order that `--seed` draws."""
    config, method = blueprint.config, blueprint.method
    start = Run(config.init) if config.init else None
    if start and start.record["config"]["plugin"] != config.plugin:
        raise InputError(f"--init must be a run of '{config.plugin}', to add classes to.")
    if start and start.record["config"]["image_size"] != config.image_size:
        raise InputError("--image-size must be that of the --init run, whose memory is replayed.")
    if method.memory < len(blueprint.classes):
        raise InputError(
            f"--method.memory must hold an image of all {len(blueprint.classes)} classes."
        )
    inherited = len(start.classes) if start else 0
    waiting = list(range(inherited, len(blueprint.classes)))
    random.Random(config.seed).shuffle(waiting)
    stages: list[Stage] = []
    previous = INIT if start else None
    for number, size in enumerate(
        functional.episode_sizes(len(waiting), method.episodes, inherited), 1
    ):
        episode = Episode(number, waiting[:size], previous, method.variant != "nno" or not previous)
        waiting, previous = waiting[size:], f"episode_{number}"
        if episode.learns:
            steps = method.cap * config.steps
            stages.append(
                Fit(
                    name=f"learn-{number}",
                    module=episode.learner,
                    data=episode.batches,
                    steps=steps,
                )
            )
        learned = [name for place, name in enumerate(blueprint.classes) if place not in waiting]
        stages.append(
            Compute(name=previous, run=episode.settle, score_as=previous, learned=learned)
        )
    return stages
