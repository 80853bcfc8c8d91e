"""Small plugins, a task and a benchmark, as a third party would write them."""

import os
import signal
import time
from contextlib import suppress
from dataclasses import replace

import torch
from torch import nn

from shiftbench import MethodConfig, Plugin
from shiftbench.adaptation import source_stage
from shiftbench.data.benchmarks import Benchmark
from shiftbench.data.readers import read_classification
from shiftbench.errors import SettingError
from shiftbench.nn import gather_with_gradients, to_float
from shiftbench.recipes import ClassifierConfig
from shiftbench.stages import Compute, Fit
from shiftbench.tasks import (
    MAIN,
    ClassificationDataModule,
    ClassificationModule,
    DemoData,
    EpisodeImages,
    OODModule,
    OpenWorldModule,
    Scores,
    ShiftModule,
    Task,
)


class ToyConfig(MethodConfig):
    plain: bool = False  # No batch norm, dropout or second training stage.
    coupled: bool = False
    left_in_eval_mode: bool = False
    pause: float = 0
    nan_at: int = -1
    stop_at: int = -1


def sabotage(module, place):
    """`TOY_SIGNAL=rank:signal:place` sends this process a signal. It is not part of the config."""
    rank, name, wanted = os.environ.get("TOY_SIGNAL", "::").split(":")
    own = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
    if wanted == place and int(rank) == own:
        os.kill(os.getpid(), signal.Signals[name])
    if log := os.environ.get("TOY_LOG"):
        with open(log, "a") as file:
            print(place, file=file)
    time.sleep(module.blueprint.method.pause)


class Toy(ClassificationModule):
    def __init__(self, blueprint):
        super().__init__(blueprint)
        noise = [] if blueprint.method.plain else [nn.BatchNorm1d(8), nn.Dropout(0.3)]
        self.body = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(12, 8), *noise)
        self.head = nn.Linear(8, len(blueprint.classes))
        self.register_buffer("centre", torch.zeros(0))
        self.predicted = 0
        self.train(not blueprint.method.left_in_eval_mode)

    def forward(self, images):
        return self.head(self.body(to_float(images)))

    def losses(self, batch):
        method = self.blueprint.method
        sabotage(self, f"step-{self.global_step}")
        features = self.body(to_float(batch.images))
        terms = {"class": self.cross_entropy(self.head(features), batch.labels)}
        if method.coupled:
            terms["spread"] = gather_with_gradients(features).T.cov().square().sum()
        if self.global_step + 1 == method.nan_at:
            terms["broken"] = features.sum() * torch.nan
        if self.global_step + 1 == method.stop_at:
            self.trainer.should_stop = True
        return terms

    def predict(self, batch):
        sabotage(self, "predict")
        return super().predict(batch)

    def predict_target(self, batch):
        assert (batch.labels == -1).all()
        sabotage(self, f"target-{int(batch.indices[0])}")
        return {MAIN: self.decide(self(batch.images))}

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.2, momentum=0.9)
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.97)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def _centre(context):
    module = context.restore("first", Toy)
    module.centre = context.embed(nn.Sequential(_Floats(), module.body), context.source).mean(0)
    return module


class _Floats(nn.Module):
    def forward(self, images):
        return to_float(images)


def toy_stages(blueprint):
    first = Fit(name="first", module=lambda c: c.create(Toy), data=ClassificationDataModule)
    if blueprint.method.plain:
        return [first]
    second = replace(first, name="second", module=lambda c: c.restore("centre", Toy))
    return [first, Compute(name="centre", run=_centre), second]


class Counter(Toy):
    """Scores each image with the size of its batch, plus 100 for each batch before it."""

    def __init__(self, blueprint):
        super().__init__(blueprint)
        self.keeps_state = blueprint.config.plugin == "toy-stream"

    def predict_target(self, batch):
        score = len(batch.images) + 100 * self.predicted
        self.predicted += self.keeps_state
        return {MAIN: [{"label": 0, "score": score}] * len(batch.images)}


def _snoop(name, context):
    for what in ("source", "target", "target_metadata"):
        with suppress(SettingError):
            seen = getattr(context, what)
            context.notes.append(f"{name}:{what}")
            if what == "target":
                assert (seen.labels == -1).all()
    return context.create(Counter)


def snooping_stages(blueprint):
    source = Compute(
        name="a", run=lambda c: _snoop("a", c), trains_source_model=True, score_as="source_only"
    )
    return [source, Compute(name="b", run=lambda c: _snoop("b", c))]


class Harmful(Toy):
    def losses(self, batch):
        return {"class": self.cross_entropy(self(batch.images), 0 * batch.labels)}


def harmful_stages(blueprint):
    (source,) = toy_stages(blueprint)[:1]
    harm = replace(source, name="harm", module=lambda c: c.restore("first", Harmful), adapts=True)
    return [replace(source, trains_source_model=True, score_as="source_only", steps=20), harm]


def source_model_stages(blueprint):
    return [source_stage(blueprint)]


def _colour(images):
    return to_float(images).mean((2, 3))


class NearestColour(OpenWorldModule):
    def __init__(self, blueprint):
        super().__init__(blueprint)
        self.register_buffer("colours", torch.zeros(len(blueprint.classes), 3))

    def familiarities(self, images):
        return -torch.cdist(_colour(images), self.colours)


def _episode(classes, context):
    module = context.create(NearestColour)
    images = EpisodeImages(context.source, classes)
    batch = images.load(range(len(images)))
    for label in batch.labels.unique():
        module.colours[label] = _colour(batch.images[batch.labels == label]).mean(0)
        module.learned[label] = True
    module.threshold.fill_(-0.3)
    return module


def episode_stages(blueprint):
    first = Compute(
        name="one", run=lambda c: _episode([0], c), score_as="first", learned=blueprint.classes[:1]
    )
    return [first, Compute(name="two", run=lambda c: _episode([0, 1], c))]


class Redness(OODModule):
    def __init__(self, blueprint):
        super().__init__(blueprint, ["not_red", "red"])
        self.thresholds[:] = torch.tensor([-0.5, 0.5])

    def recognise(self, images):
        red, green, _ = _colour(images).unbind(1)
        return {"not_red": ((green > 0.5).long(), -red), "red": ((green > 0.5).long(), red)}


class Meter(ShiftModule):
    def predict(self, batch):
        return [{"value": value} for value in _colour(batch.images).mean(1).tolist()]


class BrightnessTask(Task):
    headline = selection_metric = "brightness"

    def read(self, path, reading):
        return read_classification(path, reading)

    def score(self, truth, predictions, classes):
        mean = sum(found["value"] for found in predictions) / len(predictions)
        return Scores({"n": len(truth), "brightness": mean})

    def rows(self, prediction, classes):
        return [{"prediction": "light", "score": prediction["value"]}]

    def demo(self):
        return DemoData([], [])


def ood_stages(blueprint):
    return [Compute(name="only", run=lambda c: c.create(Redness))]


def meter_stages(blueprint):
    return [Compute(name="only", run=lambda c: c.create(Meter))]


def _plugin(model, stages, task="classification", setting="source-only"):
    return Plugin(
        api_version=1,
        summary="A toy",
        task=task,
        setting=setting,
        config=ToyConfig,
        model=f"toy_plugins:{model}",
        stages=f"toy_plugins:{stages}",
        presets={"fast": {"image_size": 16, "steps": 8, "batch_size": 6}},
    )


toy = _plugin("Toy", "toy_stages")
rival = replace(toy, baseline="erm")
source_only = _plugin("Counter", "snooping_stages")
unlabelled_target = replace(source_only, setting="unlabelled-target")
source_free = replace(
    source_only, setting="source-free", presets={"fast": toy.presets["fast"] | {"select": "last"}}
)
harmful = _plugin("Toy", "harmful_stages")
source_model = replace(
    _plugin("", "source_model_stages", setting="stream"),
    model="shiftbench.tasks:ClassifierModule",
    config=ClassifierConfig,
)
stream = replace(source_only, setting="stream")
one_image = replace(source_only, setting="one-image")
metadata = replace(source_only, setting="metadata")
episodes = _plugin("NearestColour", "episode_stages", "open-world")
ood = _plugin("Redness", "ood_stages", "open-set")
brightness = _plugin("Meter", "meter_stages", "brightness")

BENCHMARK = Benchmark(
    {
        "home": lambda root, reading: read_classification(root / "day", reading),
        "away": lambda root, reading: read_classification(root / "night", reading),
    },
    target=("away",),
)
