"""Time an image and peak memory of `fit` and `predict` on 10,000 and 100,000 images.

Each command starts with an empty cache. `fit` makes one pass over the images with the demo's small
network, so that shiftbench's own costs are not hidden behind the model's. The same commands on 320
images give the fixed cost, which is taken off before dividing. Short runs are repeated, and their
median is used.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

FIXED, COUNTS, SIDE, BATCH, CLASSES = 320, (10_000, 100_000), 32, 64, 10


def write_images(root: Path, count: int) -> None:
    random = np.random.default_rng(count)
    for label in range(CLASSES):
        (root / str(label)).mkdir(parents=True)
        for number in range(count // CLASSES):
            pixels = random.integers(0, 120 + 12 * label, (SIDE, SIDE, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(root / str(label) / f"{number}.jpg")


def measure(cache: Path, *arguments: object) -> tuple[float, float]:
    """Seconds and peak megabytes of one command."""
    os.sync()  # Or this command would pay for writing the files of the one before.
    started = time.perf_counter()
    process = subprocess.Popen(
        ["shiftbench", *map(str, arguments)],
        env=os.environ | {"SHIFTBENCH_CACHE": str(cache)},
        stdout=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"shiftbench {arguments[0]} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 1000


def both_commands(root: Path, count: int, backbone: str) -> dict[str, tuple[float, float]]:
    with tempfile.TemporaryDirectory(dir=root) as folder:
        scratch, images = Path(folder), root / str(count)
        options = f"--plugin erm --image-size {SIDE} --batch-size {BATCH} --steps {count // BATCH}"
        data = ("--source", images, "--backbone", backbone, "--out", scratch / "run")
        paths = (scratch / "run", images, "--out", scratch / "predictions.csv")
        return {
            "fit": measure(scratch / "cache-fit", "fit", *options.split(), *data),
            "predict": measure(scratch / "cache-predict", "predict", *paths),
        }


def main() -> None:
    # In another process, since a child's peak memory starts from this one's.
    code = "from shiftbench.demodata.network import demo_backbone; print(demo_backbone())"
    backbone = subprocess.check_output([sys.executable, "-c", code], text=True).strip()
    samples = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        for count in (FIXED, *COUNTS):
            write_images(Path(scratch, str(count)), count)
        # The short runs surround the long one, so that a drift in the machine's speed cancels.
        short = (FIXED, COUNTS[0])
        for count in (FIXED, *short, COUNTS[1], *short, *short):
            for name, figures in both_commands(Path(scratch), count, backbone).items():
                samples[name, count].append(figures)
    found = {key: np.median(values, axis=0) for key, values in samples.items()}
    for name in ("fit", "predict"):
        fixed = found[name, FIXED][0]
        each = [(found[name, count][0] - fixed) / (count - FIXED) for count in COUNTS]
        print(f"{name}: fixed cost {fixed:.1f} s")
        for count, seconds in zip(COUNTS, each, strict=True):
            total, memory = found[name, count]
            runs = ", ".join(f"{taken:.1f}" for taken, _ in samples[name, count])
            print(
                f"{count:9,} images {total:6.1f} s {1000 * seconds:6.3f} ms each {memory:6.0f} MB"
                f"   runs: {runs}"
            )
        growth = (found[name, COUNTS[1]][1] - found[name, COUNTS[0]][1]) / (COUNTS[1] - COUNTS[0])
        print(f"  time an image x{each[1] / each[0]:.2f}, memory {1000 * growth:+.2f} kB an image")


if __name__ == "__main__":
    main()
