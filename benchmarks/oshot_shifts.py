"""AP50 of detection runs on their held-out source images: as they are, in fog, and with noise.

An `oshot` run is scored before adapting and after. Each figure is the mean over the runs of one
plugin and variant. Usage: python benchmarks/oshot_shifts.py RUN...
"""

import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from PIL import Image

import shiftbench
from shiftbench.data import decode
from shiftbench.demodata.domains import write_annotation
from shiftbench.engine.world import World
from shiftbench.grid.formats import markdown
from shiftbench.options import build
from shiftbench.workflows.planning import plan

Shift = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def fog(pixels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Koschmieder's law, with a smooth random transmission from 15% to 45%."""
    coarse = Image.fromarray(random.uniform(0.15, 0.45, (4, 4)).astype(np.float32))
    through = np.asarray(coarse.resize(pixels.shape[1::-1]))[..., None]
    return through * pixels + (1 - through) * 0.85


def noise(pixels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The third of ImageNet-C's five strengths."""
    return pixels + random.normal(0, 0.18, pixels.shape)


SHIFTS: dict[str, Shift] = {"clear": lambda pixels, _: pixels, "fog": fog, "noise": noise}


def metrics_under(shift: Shift, run: shiftbench.Run) -> dict[str, float]:
    held_out = plan(build(run.record["config"]), {}, World(torch.device("cpu"))).data.validation
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        for number, sample in enumerate(held_out):
            pixels = np.asarray(decode(Path(sample.path).read_bytes()).image) / 255
            shifted = (255 * shift(pixels, random).clip(0, 1)).round().astype(np.uint8)
            Image.fromarray(shifted).save(path := Path(folder, f"{number}.bmp"))
            boxes = ((box.label, box[1:5]) for box in sample.boxes or ())
            write_annotation(path.with_suffix(".xml"), boxes)
        return shiftbench.evaluate(run, folder).metrics


if __name__ == "__main__":
    rows: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for run in map(shiftbench.Run, sys.argv[1:]):
        config = run.record["config"]
        name = config["method"].get("variant", config["plugin"])
        for title, shift in SHIFTS.items():
            metrics = metrics_under(shift, run)
            if "source_only_map50" in metrics:
                rows[f"{name}, unadapted"][title].append(metrics["source_only_map50"])
            rows[name][title].append(metrics["map50"])
    lines = ([name, *(f"{100 * fmean(row[s]):.1f}" for s in SHIFTS)] for name, row in rows.items())
    print(markdown([["Method", *SHIFTS], *lines]))
