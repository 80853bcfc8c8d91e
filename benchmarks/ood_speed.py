"""The `ood` plugin beside pytorch-ood, in one run.

Usage: python benchmarks/ood_speed.py SUPPORT TEST, two folders of class folders.
"""

import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial

import timm
import torch
from pytorch_ood import detector as peer
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

import shiftbench
from shiftbench_ood.scorers import KNN, Mahalanobis

BACKBONE, WIDTH, CLASSES = "resnet18.tv_in1k", 768, 200
SIX = ("knn_norm", "mahalanobis", "msp", "max_logit", "energy", "react")


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def show(name: str, ours: float, theirs: float) -> None:
    print(f"{name:32}{ours:8.2f} s   pytorch-ood {theirs:7.2f} s {theirs / ours:6.1f}x", flush=True)


def features(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    centres = torch.randn(CLASSES, WIDTH, generator=torch.Generator().manual_seed(0))
    rows, labels = torch.randn(count, WIDTH), torch.arange(count) % CLASSES
    rows.view(-1, CLASSES, WIDTH).add_(centres)
    return rows, labels


def on_features() -> None:
    (support, labels), (queries, _) = features(50_000), features(5_000)
    for name, ours, theirs in (
        ("Mahalanobis", Mahalanobis(), peer.Mahalanobis(None)),
        ("1-NN", KNN(1, normalise=True), peer.KNN(None, 1)),
        ("50-NN", KNN(50, normalise=True), peer.KNN(None, 50)),
    ):
        fits = [seconds(partial(fit, support, labels)) for fit in (ours.fit, theirs.fit_features)]
        scores = [seconds(partial(score, queries)) for score in (ours, theirs.predict_features)]
        show(f"{name}, scoring", *scores)
        show(f"{name}, fitting and scoring", fits[0] + scores[0], fits[1] + scores[1])


def a_million() -> None:
    support, labels = features(1_000_000)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    taken = seconds(lambda: KNN().fit(support, labels)(features(1_000)[0]))
    extra = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1000
    print(f"1,000 against 1,000,000: {taken:.1f} s, {extra:.0f} MB beyond the features' own 3,072")


@torch.no_grad()
def peer_table(support: str, test: str) -> None:
    """Each detector fitted to, and run on, a loader: pytorch-ood's documented use."""
    steps = [
        transforms.Resize((224, 224)),
        transforms.ToTensor(),
        transforms.Normalize(0.45, 0.226),
    ]
    known, unseen = (
        DataLoader(datasets.ImageFolder(path, transforms.Compose(steps)), 32)
        for path in (support, test)
    )
    model = timm.create_model(BACKBONE, pretrained=True).eval()

    def encode(images: torch.Tensor) -> torch.Tensor:
        return model.forward_head(model.forward_features(images), pre_logits=True)

    for detector in (
        *(peer.KNN(encode, 1), peer.Mahalanobis(encode), peer.MaxSoftmax(model)),
        *(peer.MaxLogit(model), peer.EnergyBased(model)),
        peer.ReAct(model.forward_features, model.forward_head),
    ):
        detector.to("cpu").fit(known)
        for images, _ in unseen:
            detector(images)


def on_images(support: str, test: str) -> None:
    """One step of fine-tuning stands in for a trained head, and counts against shiftbench."""
    theirs = seconds(partial(peer_table, support, test))
    options = {"backbone": BACKBONE, "steps": 1, "batch_size": 2, "accelerator": "cpu"}
    method = {"variant": "tuned", "scorers": SIX}
    fit = partial(shiftbench.fit, "ood", source=support, target=test, method=method, **options)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SHIFTBENCH_CACHE"] = f"{scratch}/cache"
        show("Images to six scorers, no cache", seconds(partial(fit, out=f"{scratch}/run")), theirs)


if __name__ == "__main__":
    torch.manual_seed(0)
    a_million()
    on_features()
    on_images(*sys.argv[1:])
