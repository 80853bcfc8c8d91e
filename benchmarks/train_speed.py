"""Training images/s of `erm` against a plain PyTorch loop with DomainBed's recipe.

Both train the same ResNet-18 on the same images and batch size, each in a fresh process, and are
timed between optimiser steps once warm. Usage: python benchmarks/train_speed.py CLASS_FOLDERS
"""

import argparse
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import timm
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import DataLoader, RandomSampler
from torchvision import datasets, transforms

import shiftbench

BACKBONE, SIZE, BATCH, WARM_UP = "resnet18.tv_in1k", 224, 48, 2


def plain_loop(folder: str, steps: int) -> None:
    augment = transforms.Compose(
        [
            transforms.RandomResizedCrop(SIZE, scale=(0.7, 1.0)),
            transforms.RandomHorizontalFlip(),
            transforms.ColorJitter(0.3, 0.3, 0.3, 0.3),
            transforms.RandomGrayscale(),
            transforms.ToTensor(),
            transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        ]
    )
    images = datasets.ImageFolder(folder, augment)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = timm.create_model(BACKBONE, pretrained=True, num_classes=len(images.classes)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 5e-5)
    # Extra batches keep the workers busy to the end, as they would be in a long run.
    sampler = RandomSampler(images, replacement=True, num_samples=2 * steps * BATCH)
    workers = min(8, multiprocessing.cpu_count())
    loader = DataLoader(
        images, BATCH, sampler=sampler, num_workers=workers, multiprocessing_context="fork"
    )
    for _, (inputs, labels) in zip(range(steps), loader, strict=False):
        loss = torch.nn.functional.cross_entropy(model(inputs.to(device)), labels.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def erm(folder: str, steps: int, precision: str) -> None:
    with tempfile.TemporaryDirectory() as out:
        sizes = {"image_size": SIZE, "batch_size": BATCH, "steps": steps, "val_fraction": 0}
        shiftbench.fit(
            "erm", source=folder, backbone=BACKBONE, precision=precision, out=out, **sizes
        )


def images_a_second(train: Callable[[str, int], None], folder: str, steps: int) -> float:
    times = []

    def note_time(*_: object) -> None:
        if torch.cuda.is_available() and len(times) in (WARM_UP - 1, WARM_UP + steps - 1):
            torch.cuda.synchronize()
        times.append(time.perf_counter())

    register_optimizer_step_post_hook(note_time)
    train(folder, WARM_UP + steps)
    return BATCH * steps / (times[-1] - times[WARM_UP - 1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    contenders = {
        "plain loop, float32": plain_loop,
        "erm, float32": partial(erm, precision="32-true"),
        "erm, default precision": partial(erm, precision="auto"),
    }
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(arguments.rounds):
        for name, train in contenders.items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                job = pool.submit(images_a_second, train, arguments.folder, arguments.steps)
                rates[name].append(job.result())
    baseline = statistics.median(rates["plain loop, float32"])
    for name, found in rates.items():
        median, rounds = statistics.median(found), ", ".join(f"{rate:.1f}" for rate in found)
        print(f"{name:24}{median:7.1f} images/s {median / baseline:5.2f}x   rounds: {rounds}")


if __name__ == "__main__":
    main()
