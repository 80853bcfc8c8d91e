"""Seconds to adapt on one image, and the AP50 that results, against the literal algorithm.

The literal one is in `plain.py`, and in float32.
Usage: python benchmarks/oshot_speed.py RUN TARGET
"""

import sys
import time
from collections.abc import Callable
from statistics import fmean
from unittest.mock import patch

from plain import literal_oshot

import shiftbench
from shiftbench.data import DetectionBatch
from shiftbench.tasks import Views
from shiftbench_oshot.module import OSHOTModule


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
        "literal, float32": measure(literal_oshot, "32-true"),
        "ours, float32": measure(OSHOTModule.predict_target, "32-true"),
        "ours, default precision": measure(OSHOTModule.predict_target, "auto"),
    }
    baseline, _ = found["literal, float32"]
    for name, (seconds, ap) in found.items():
        print(f"{name:24}{seconds:6.2f} s an image {baseline / seconds:5.2f}x   AP50 {ap:.4f}")
