"""`auto` on PACS, Office-31 and digits, and on skewed copies of them.

Whole targets go through the command. The skewed cases take the same survey, candidates and choice
on features in memory, since there are hundreds of them.

Usage: python benchmarks/auto_accuracy.py DATA OUT, with pacs, office31 and digits in DATA.
"""

import random
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import shiftbench
from shiftbench.engine.features import embed
from shiftbench.engine.world import World
from shiftbench.methods.probe import ProbeConfig
from shiftbench.nn import logistic_regression
from shiftbench.options import resolve
from shiftbench.shift import Survey, judging
from shiftbench.workflows.planning import plan
from shiftbench_features.head import candidates

DATA, OUT = map(Path, sys.argv[1:])
TARGETS = {
    "development": {
        "pacs": ("sketch", "photo"),
        "office31": ("amazon", "dslr"),
        "digits": ("usps",),
    },
    "held out": {
        "pacs": ("cartoon", "art_painting"),
        "office31": ("webcam",),
        "digits": ("mnist_m",),
    },
}
DIGITS_A_DOMAIN, DRAWS = 1000, 20


class Part(NamedTuple):
    features: Tensor
    labels: Tensor
    domains: Tensor

    def where(self, chosen: Tensor) -> Part:
        return Part(*(column[chosen] for column in self))


@cache
def data_options(name: str) -> dict[str, object]:
    if name != "digits":
        return {"data": DATA / name}
    rows = ["path,label,domain"]
    for domain in ("mnist", "usps", "mnist_m"):
        files = sorted((DATA / name / domain).absolute().glob("*/*"))
        random.Random(0).shuffle(files)
        rows += [f"{file},{file.parent.name},{domain}" for file in files[:DIGITS_A_DOMAIN]]
    OUT.mkdir(parents=True, exist_ok=True)
    (OUT / "digits.csv").write_text("\n".join(rows))
    return {"data": OUT / "digits.csv", "source": "mnist"}


def whole(name: str, target: str, known: int | None) -> list[float]:
    out = OUT / f"{name}-{target}-{known or 'all'}"
    run = shiftbench.auto(**data_options(name), target=target, known=known, out=out)
    metrics, key = run.metrics, "hos" if known else "accuracy"
    best = max(row[f"target_{key}"] for row in run.record["candidates"])
    error = abs(metrics["estimated_accuracy"] - metrics["accuracy"])
    return [metrics[f"source_only_{key}"], metrics[key], best, error]


def features(name: str, target: str) -> list[Part]:
    world = World(torch.device("cpu"))
    job = plan(resolve({"plugin": "probe", **data_options(name), "target": target}), {}, world)
    sets = map(job.images, (job.data.train, job.data.validation, job.data.target))
    return [Part(embed(job.blueprint.encoder(), s, world), s.labels, s.domains) for s in sets]


def probe(train: Part, held: Part | None) -> tuple[Tensor, Tensor]:
    config, classes = ProbeConfig(), int(train.labels.max()) + 1
    penalties = sorted(config.penalties, reverse=True)[: None if held else 1]
    heads = [logistic_regression(*train[:2], classes, p, config.iterations) for p in penalties]
    judge = held or train
    return max(heads, key=lambda h: (F.linear(judge.features, *h).argmax(1) == judge.labels).sum())


def choice(train: Part, head: tuple[Tensor, Tensor], target: Part) -> list[float]:
    survey = Survey(*train, target.features, len(head[0]))
    found = [
        F.linear(target.features, *head).argmax(1),
        *(labels for _, labels in candidates(survey)),
    ]
    accuracies = [(labels == target.labels).float().mean().item() for labels in found]
    place = judging.choose(survey, found)
    error = abs(judging.estimated_accuracy(survey, found[place]) - accuracies[place])
    return [accuracies[0], accuracies[place], max(accuracies), error]


def skewed(train: Part, held: Part, target: Part) -> Iterator[tuple[str, list[list[float]]]]:
    torch.manual_seed(0)
    head, count = probe(train, held), len(target.labels)
    ranks = torch.randperm(len(head[0]))[target.labels] / (len(head[0]) - 1)
    yield "half the classes", [choice(train, head, target.where(ranks < 0.5))]
    yield "10:1", [choice(train, head, target.where(torch.rand(count) < 0.1**ranks))]
    yield (
        "50 images",
        [choice(train, head, target.where(torch.randperm(count)[:50])) for _ in range(DRAWS)],
    )
    members = [(train.labels == label).nonzero()[:, 0] for label in train.labels.unique()]
    few = (torch.cat([own[torch.randperm(len(own))[:5]] for own in members]) for _ in range(DRAWS))
    yield "5 a class", [choice(part, probe(part, None), target) for part in map(train.where, few)]
    first, second = map(target.where, (torch.arange(start, count, 2) for start in (0, 1)))
    yield "no shift", [choice(first, probe(first, None), second)]


def show(half: str, case: str, figures: list[float], rows: list[list[float]]) -> None:
    print(f"{half:13}{case:32}" + "".join(f"{100 * value:8.1f}" for value in figures), flush=True)
    rows.append(figures)


if __name__ == "__main__":
    print(f"{'':45}   probe    auto    best  estimate's error")
    for half, sets in TARGETS.items():
        rows: list[list[float]] = []
        for name, targets in sets.items():
            for target in targets:
                show(half, target, whole(name, target, None), rows)
                if name == "office31":
                    show(half, f"{target}, 20 known (HOS)", whole(name, target, 20), rows)
            for case, draws in skewed(*features(name, targets[0])):
                show(
                    half, f"{targets[0]}, {case}", list(map(fmean, zip(*draws, strict=True))), rows
                )
        before, auto, best, error = 100 * torch.tensor(rows).T
        print(
            f"{half}: at worst {min(auto - before):+.1f} against the probe, "
            f"{(best - auto).mean():.1f} below the best, estimate off by {error.mean():.1f}"
        )
