"""Plugins that each break one clause of the contract."""

import random
from dataclasses import replace
from pathlib import Path

import torch
from pydantic import field_validator
from toy_plugins import Toy, ToyConfig, toy

from shiftbench.stages import Fit
from shiftbench.tasks import ClassificationDataModule


class Doubling(ToyConfig):
    rate: float = 1

    @field_validator("rate")
    @classmethod
    def _doubled(cls, rate):
        return 2 * rate


class Diverging(Toy):
    def losses(self, batch):
        return {"class": self(batch.images).sum() * torch.nan}


class Forgetful(Toy):
    """Keeps its count of steps outside the saved state."""

    seen = 0

    def losses(self, batch):
        self.seen += 1
        return {"class": super().losses(batch)["class"] / self.seen}


class Unsaved(Toy):
    def __init__(self, blueprint):
        super().__init__(blueprint)
        self.temperature = 1 + random.SystemRandom().random()

    def predict_target(self, batch):
        return {"": self.decide(self(batch.images) / self.temperature)}


class Ranked(Toy):
    def predict_target(self, batch):
        rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
        return {"": self.decide((1 + rank) * self(batch.images))}


class Peeking(Toy):
    """Learns which class the first target image is filed under."""

    def losses(self, batch):
        first = next(Path(self.blueprint.config.target[0]).rglob("000.png"))
        return {
            "class": super().losses(batch)["class"] * (1 + sum(first.parent.name.encode()) % 10)
        }


def build(blueprint):
    model = globals()[blueprint.config.plugin.removeprefix("toy-").title()]
    return [Fit(name="only", module=lambda c: c.create(model), data=ClassificationDataModule)]


doubling = replace(toy, config=Doubling)
diverging, forgetful, unsaved, ranked, peeking = (
    replace(toy, model=f"broken_plugins:{name}", stages="broken_plugins:build")
    for name in ("Diverging", "Forgetful", "Unsaved", "Ranked", "Peeking")
)
