"""Runs of a released format, for `test_stored_runs.py`. Their weights are kept as shapes alone.

`python tests/stored_runs.py PLUGIN...` adds runs of the current format. It replaces none.
"""

import json
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import shiftbench
from shiftbench.cache import cache_root
from shiftbench.runs import FORMAT_VERSION
from shiftbench.testing import Trial

STORED = Path(__file__).with_name("stored")


def numbers(name, shape):
    """Scattered values within a half of 0, which no version of a library can change."""
    places = np.arange(np.prod(shape, dtype=int), dtype=np.int64) + zlib.crc32(name.encode()) % 9973
    return (places**2 * 7919 % 10007 / 10007 - 0.5).reshape(shape)


def tensor_like(name, layout):
    dtype, *sides = layout.split()
    shape, dtype = tuple(map(int, sides)), getattr(torch, dtype)
    if not dtype.is_floating_point:
        return torch.ones(shape, dtype=dtype)
    if len(shape) > 1 and name.endswith("weight"):
        return torch.tensor(5 * numbers(name, shape) / np.sqrt(np.prod(shape[1:])), dtype=dtype)
    centre = 0 if name.endswith(("bias", "running_mean")) else 0.6
    return torch.tensor(centre + numbers(name, shape) / 5, dtype=dtype)


def unpack(stored, folder):
    """The run folder again, with made-up weights."""
    folder.mkdir()
    for name, content in stored["files"].items():
        (folder / name).write_text(json.dumps(content))
    for name, layouts in stored["weights"].items():
        save_file({key: tensor_like(key, own) for key, own in layouts.items()}, folder / name)
    return folder


def answers(run, folder):
    """What the run says of two made-up images, or of their stereo pair."""
    for side in ("left", "right"):
        (folder / side).mkdir(parents=True)
        pixels = (255 * (numbers(side, (8, 12, 3)) + 0.5)).astype(np.uint8)
        Image.fromarray(pixels.repeat(8, 0).repeat(8, 1)).save(folder / side / "0.png")
    rows = shiftbench.predict(run, folder, precision=32, accelerator="cpu").predictions
    # Made-up weights give boxes whose scores all but tie, so their order of classes is chance.
    return [
        [row["score"]] if "x1" in row else [row["prediction"], row["score"]] for row in rows[:2]
    ]


def pack(plugin, scratch):
    run = Trial(plugin, scratch / "trial").run
    files = {"run.json": run.record, "metrics.json": run.metrics}
    text = json.dumps(files).replace(str(scratch), "/runs").replace(str(cache_root()), "/cache")
    weights = {
        path.name: {
            name: " ".join([str(tensor.dtype).removeprefix("torch."), *map(str, tensor.shape)])
            for name, tensor in load_file(path).items()
        }
        for path in sorted(run.path.glob("*.safetensors"))
    }
    stored = {"files": json.loads(text), "weights": weights}
    return stored | {"answers": answers(unpack(stored, scratch / "run"), scratch / "images")}


if __name__ == "__main__":
    (folder := STORED / f"format-{FORMAT_VERSION}").mkdir(exist_ok=True)
    for plugin in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as scratch:
            content = json.dumps(pack(plugin, Path(scratch)))
        with (folder / f"{plugin}.json").open("x") as file:
            print(content, file=file)
