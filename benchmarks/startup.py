"""Seconds until the commands that need no torch have answered: the median and the worst.

Given PACS's folder, also from `fit` to its first step, with the images in the cache.
Usage: python benchmarks/startup.py [PACS]
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial

# The command, which ends as its first step begins.
UNTIL_A_STEP = """
import os, sys, shiftbench, shiftbench.cli
shiftbench.fit
from shiftbench.tasks import TrainingModule
TrainingModule.training_step = lambda *_: os._exit(0)
shiftbench.cli.main(sys.argv[1:])
sys.exit(1)
"""


def until_a_step(data: str) -> None:
    with tempfile.TemporaryDirectory() as out:
        flags = ["--plugin", "erm", "--data", data, "--target", "sketch", "--out", out]
        subprocess.run([sys.executable, "-c", UNTIL_A_STEP, "fit", *flags], check=True)


def show(name: str, work: Callable[[], object], repeats: int) -> None:
    work()
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    print(f"shiftbench {name:28}{statistics.median(times):.3f} s  (worst {max(times):.3f})")


for line in ("--help", "plugins", "fit --plugin oshot --help"):
    command = ["shiftbench", *line.split()]
    show(line, partial(subprocess.run, command, check=True, capture_output=True), 15)
for data in sys.argv[1:]:
    show("fit, to its first step", partial(until_a_step, data), 5)
