"""Seconds to adapt on one image, and the AP50 that results, against the literal algorithm.

The literal one is in float32. Each step it encodes all four turns and pools the boxes one by one,
and after each image it reloads the whole model. Usage: python benchmarks/oshot_speed.py RUN TARGET
"""

import copy
import sys
import time
from collections.abc import Callable
from statistics import fmean
from unittest.mock import patch

import torch
import torch.nn.functional as F

import shiftbench
from shiftbench.data import DetectionBatch
from shiftbench.tasks import MAIN, Views
from shiftbench_oshot.functional import TURNS, turn_boxes, turn_image
from shiftbench_oshot.module import OSHOTModule


@torch.enable_grad()
def literal(module: OSHOTModule, batch: DetectionBatch) -> Views:
    method, detector, saved = module.method, module.detector, copy.deepcopy(module.state_dict())
    optimizer = torch.optim.SGD(module.adapted_parameters(), method.adapt_lr, 0.9, 0, 1e-4)
    for _ in range(method.adapt_steps):
        image = batch.images[0].flip(2) if method.flip and torch.rand(()) < 0.5 else batch.images[0]
        turned = [detector.encode([turn_image(image, turns)]) for turns in range(TURNS)]
        (boxes,) = module.pseudo_boxes([image], turned[0])
        if len(boxes):
            drawn, size = torch.randint(TURNS, (len(boxes),)), (image.shape[2], image.shape[1])
            regions = [
                detector.pool(turned[turns].features, [turn_boxes(box[None], turns, *size)])
                for box, turns in zip(boxes, drawn.tolist(), strict=True)
            ]
            logits = module.rotation_logits(torch.cat(regions), method.adapt_dropout)
            optimizer.zero_grad()
            (method.adapt_weight * F.cross_entropy(logits, drawn.to(logits.device))).backward()
            optimizer.step()
    with torch.no_grad():
        found = module.predict(batch)
    module.load_state_dict(saved)
    return {MAIN: found}


def measure(adapt: Callable[..., Views], precision: str) -> tuple[float, float]:
    seconds = []

    def timed(module: OSHOTModule, batch: DetectionBatch) -> Views:
        started = time.perf_counter()
        views = adapt(module, batch)
        seconds.append(time.perf_counter() - started)
        return views

    with patch.object(OSHOTModule, "predict_target", timed):
        results = shiftbench.evaluate(*sys.argv[1:], precision=precision)
    return fmean(seconds), results.metrics["map50"]


if __name__ == "__main__":
    found = {
        "literal, float32": measure(literal, "32-true"),
        "ours, float32": measure(OSHOTModule.predict_target, "32-true"),
        "ours, default precision": measure(OSHOTModule.predict_target, "auto"),
    }
    baseline, _ = found["literal, float32"]
    for name, (seconds, ap) in found.items():
        print(f"{name:24}{seconds:6.2f} s an image {baseline / seconds:5.2f}x   AP50 {ap:.4f}")
