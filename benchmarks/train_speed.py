"""Training images/s of `erm` against a plain PyTorch loop with DomainBed's recipe.

Both train the same ResNet-18 on the same images and batch size, each in a fresh process, and are
timed between optimiser steps once warm. Usage: python benchmarks/train_speed.py CLASS_FOLDERS

The bare loop has shiftbench's model, batches and optimiser, without Lightning, curves or
checkpoints. Give it enough --steps for a minute, so that a checkpoint is among them.

With --stylized it is `adain-dg`, and the plain loop stylizes as the paper does: the whole batch,
with the published decoder, encoding content and style separately.
"""

import argparse
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import median
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import timm
import torch
from lightning.pytorch.utilities import move_data_to_device
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import DataLoader, RandomSampler
from torchvision import datasets, transforms

import shiftbench
from shiftbench.data.datamodule import batch_loader

BACKBONE, BATCH, WARM_UP = "resnet18.tv_in1k", 48, 2


def literal_stylizer(device: str) -> Callable[[torch.Tensor], torch.Tensor]:
    """The weights are random, which costs the same."""
    from shiftbench_style.functional import adain, statistics
    from shiftbench_style.networks import Decoder

    encoder, decoder = timm.create_model("vgg16").features[:19], Decoder([512], 64)
    encoder, decoder = encoder.to(device), decoder.to(device)

    @torch.no_grad()
    def stylize(images: torch.Tensor) -> torch.Tensor:
        style = statistics(encoder(images[torch.randperm(len(images))]))
        restyled = decoder([adain(encoder(images), style)])
        return restyled.where(torch.rand(len(images), 1, 1, 1, device=device) < 0.9, images)

    return stylize


def plain_loop(folder: str, steps: int, size: int, stylized: bool) -> None:
    augment = transforms.Compose(
        [
            transforms.RandomResizedCrop(size, scale=(0.7, 1.0)),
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
    stylize = literal_stylizer(device) if stylized else torch.nn.Identity()
    for _, (inputs, labels) in zip(range(steps), loader, strict=False):
        loss = torch.nn.functional.cross_entropy(
            model(stylize(inputs.to(device))), labels.to(device)
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def ours(folder: str, steps: int, size: int, stylized: bool, precision: str = "auto") -> None:
    options = {"image_size": size, "batch_size": BATCH, "steps": steps, "val_fraction": 0}
    options |= {"plugin": "erm", "backbone": BACKBONE, "precision": precision}
    if stylized:  # The decoder takes one step, which is not timed.
        options |= {"plugin": "adain-dg", "method": {"style_length": 1e-9, "settle": False}}
    with tempfile.TemporaryDirectory() as out:
        shiftbench.fit(source=folder, out=out, **options)


def bare_loop(*arguments: Any, **options: Any) -> None:
    def fit(module: Any, datamodule: Any) -> None:
        made = module.configure_optimizers()
        for batch in batch_loader(datamodule.batch, datamodule.steps, module.device):
            made["optimizer"].zero_grad()
            sum(module.losses(move_data_to_device(batch, module.device)).values()).backward()
            made["optimizer"].step()
            made["lr_scheduler"]["scheduler"].step()

    with patch("shiftbench.engine.training.make_trainer", lambda *_: SimpleNamespace(fit=fit)):
        ours(*arguments, **options)


def images_a_second(train: Callable[[str, int], None], folder: str, steps: int) -> float:
    times = []

    def note_time(*_: object) -> None:
        # Only near the two ends, since waiting for a GPU on every step would slow it.
        if torch.cuda.is_available() and not WARM_UP < len(times) < WARM_UP + steps - 1:
            torch.cuda.synchronize()
        times.append(time.perf_counter())

    register_optimizer_step_post_hook(note_time)
    train(folder, WARM_UP + steps)
    return BATCH * steps / (times[-1] - times[-1 - steps])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--stylized", action="store_true")
    arguments = parser.parse_args()
    contenders = {
        "plain loop, float32": plain_loop,
        "ours, float32": partial(ours, precision="32-true"),
        "ours, default precision": ours,
        "ours, in a bare loop": bare_loop,
    }
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(arguments.rounds):
        for name, train in contenders.items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                loop = partial(train, size=arguments.size, stylized=arguments.stylized)
                job = pool.submit(images_a_second, loop, arguments.folder, arguments.steps)
                rates[name].append(job.result())
    baseline = median(rates["plain loop, float32"])
    for name, found in rates.items():
        middle, rounds = median(found), ", ".join(f"{rate:.1f}" for rate in found)
        print(f"{name:24}{middle:7.1f} images/s {middle / baseline:5.2f}x   rounds: {rounds}")


if __name__ == "__main__":
    main()
