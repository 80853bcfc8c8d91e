"""Making small data on disk, and comparing runs."""

import csv
import signal
import subprocess
import sys
import time
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

from shiftbench import Interrupted, fit, registry
from shiftbench.data.prepare import prepare_fit
from shiftbench.engine.training import Training
from shiftbench.options import resolve
from shiftbench.workflows.planning import demo_data

COLOURS = {"blue": (30, 30, 220), "green": (30, 220, 30), "red": (220, 30, 30)}
COMMAND = [sys.executable, "-m", "shiftbench"]


def write_image(path, colour=(128, 128, 128), size=(20, 20)):
    """Noise around a colour, different for every path."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(zlib.crc32("/".join(path.parts[-4:]).encode()))
    pixels = np.array(colour) + random.integers(-25, 25, (size[1], size[0], 3))
    Image.fromarray(pixels.astype(np.uint8)).save(path, "PNG")
    return path


def write_domain(root, classes=COLOURS, count=10):
    for name in classes:
        for number in range(count):
            write_image(Path(root, name, f"{number}.png"), COLOURS.get(name, (128, 128, 128)))
    return Path(root)


def write_file(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def voc_xml(boxes, size=None):
    frame = "<size><width>{}</width><height>{}</height></size>".format(*size) if size else ""
    objects = "".join(
        f"<object><name>{name}</name><difficult>{int(any(rest))}</difficult><bndbox><xmin>{x1}"
        f"</xmin><ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
        for name, x1, y1, x2, y2, *rest in boxes
    )
    return f"<annotation>{frame}{objects}</annotation>"


def prepare(plugin="erm", **options):
    """The data that a fit with these options would use."""
    config = resolve({"plugin": plugin, "image_size": 16, **options})
    task = registry.load(registry.TASKS, registry.load_plugin(plugin).task)()
    return prepare_fit(config, task, {}, None)


def flags(**options):
    return [
        str(word)
        for name, value in options.items()
        for word in (f"--{name.replace('_', '-')}".replace("--method-", "--method."), value)
    ]


def command(*arguments, **settings):
    line = [*COMMAND, *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, timeout=300, **settings)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def weights(run):
    return safetensors.torch.load_file(Path(run, "model.safetensors"))


def demo_of(name):
    plugin = registry.load_plugin(name)
    return demo_data(plugin, registry.load(registry.TASKS, plugin.task)())


def resumed(monkeypatch, name, stage, step, **options):
    """A run that was stopped after a step of a stage, and started again."""
    save = Training._save

    def save_and_stop(self):
        if (self._name, self._module.global_step) == (stage, step):
            save(self)
            raise Interrupted(signal.SIGTERM)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):  # noqa: PT012
        patch.setattr(Training, "_save", save_and_stop)
        fit(name, out="resumed", checkpoint_seconds=0, **options)
    return fit(name, out="resumed", **options)


def table(run, name):
    with Path(run, name).open(newline="") as file:
        return list(csv.DictReader(file))


def near(expected, tolerance=1e-5):
    return pytest.approx(expected.item() if torch.is_tensor(expected) else expected, abs=tolerance)


def assert_same_run(first, second):
    torch.testing.assert_close(weights(first), weights(second), rtol=0, atol=0)
    for name in ("predictions.csv", "metrics.json"):
        assert Path(first, name).read_text() == Path(second, name).read_text()


def blobs(classes, shift=0, count=60):
    """Features and labels of well-parted classes, in a random order."""
    random = torch.Generator().manual_seed(shift)
    labels = torch.tensor(classes).repeat(count)[
        torch.randperm(count * len(classes), generator=random)
    ]
    features = 5 * torch.eye(32)[labels] + torch.randn(len(labels), 32, generator=random) / 2
    features[:, -1] += 3 * shift
    return features, labels
