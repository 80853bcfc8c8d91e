"""The tiny network that stands in for pretrained weights on the demo data."""

from pathlib import Path

import numpy as np
import timm
import torch
import torch.nn.functional as F

from shiftbench.demodata.domains import DIGIT_SIDE, built_once
from shiftbench.demodata.drawing import PARTS, digit_image
from shiftbench.files import write_json
from shiftbench.nn import Augment
from shiftbench.nn.weights import snapshot, write_weights
from shiftbench.progress import progress_bar

_ARCHITECTURE = "resnet10t"
_ARGUMENTS = {"channels": (16, 32, 48, 64), "stem_width": 8, "num_classes": 10}
_IMAGES, _STEPS, _BATCH_SIZE = 2000, 250, 48


def _pretrain(folder: Path) -> None:
    """Plain handwriting only: the network sees neither the demo's images nor the target's look."""
    random, labels = np.random.default_rng(1), torch.arange(_IMAGES) % 10
    drawn = [
        digit_image(digit, "handwritten", PARTS["pretraining"], DIGIT_SIDE, random)
        for digit in labels.tolist()
    ]
    images = torch.from_numpy(np.array(drawn)).permute(0, 3, 1, 2)
    with (
        torch.random.fork_rng(devices=[]),
        progress_bar("Demo network", _STEPS, unit="step") as bar,
    ):
        torch.default_generator.manual_seed(0)
        net = timm.create_model(_ARCHITECTURE, **_ARGUMENTS)  # type: ignore[arg-type]
        augment = Augment(DIGIT_SIDE, flip=False, jitter=0.6)
        optimizer = torch.optim.AdamW(net.parameters(), fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=_STEPS)
        for batch in torch.randint(_IMAGES, (_STEPS, _BATCH_SIZE)):
            optimizer.zero_grad()
            F.cross_entropy(net(2 * augment(images[batch]) - 1), labels[batch]).backward()
            optimizer.step()
            schedule.step()
            bar.update()
    facts = {"mean": [0.5] * 3, "std": [0.5] * 3, "num_classes": 10}
    write_weights(folder / "model.safetensors", snapshot(net))
    write_json(
        folder / "config.json",
        {"architecture": _ARCHITECTURE, "model_args": _ARGUMENTS, "pretrained_cfg": facts},
    )


def demo_backbone() -> Path:
    """A folder in timm's layout, trained on first use."""
    return built_once("network", _pretrain)
