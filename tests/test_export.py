"""`export`: the file decides as the run does, alone, on images of any shape."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import demo_of, near, write_file
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import shiftbench
from shiftbench import InputError, ShiftbenchError
from shiftbench.cli import main
from shiftbench.exporting import graph

INSTALLED = {info.name for info in shiftbench.plugins() if info.plugin}
ALONE = """
import json, sys
sys.modules.update(torch=None, shiftbench=None)
import numpy, onnxruntime
from PIL import Image
model = onnxruntime.InferenceSession("model.onnx")
for path in sys.argv[1:]:
    name, score = model.run(["name", "score"], {"images": numpy.asarray(Image.open(path))[None]})
    print(json.dumps([path, name[0], float(score[0])]))
"""


def pillows(pixels, rows):
    return np.asarray(
        Image.fromarray(pixels).resize((pixels.shape[1], rows), Image.Resampling.BILINEAR)
    )


@given(st.integers(1, 700), st.integers(1, 100))
def test_resizing_is_pillows_to_the_last_bit(length, size):
    pixels = np.random.default_rng(length).integers(0, 256, (length, 7, 3), np.uint8)
    ours = graph.resample(torch.tensor(pixels)[:, :, None], size)[:, :, 0]
    np.testing.assert_array_equal(ours, pillows(pixels, size))


def test_onnxruntime_alone_repeats_the_runs_decisions_on_oblong_images():
    run = shiftbench.fit("ood" if "ood" in INSTALLED else "probe", precision=32)
    assert main(["export", str(run.path), "--format", "onnx", "--out", "model.onnx"]) == 0
    files = sorted(demo_of("erm").target[0].glob("*/0[0-3].png"))
    paths = [str(Path(f"{number}.png").absolute()) for number in range(len(files))]
    for number, (file, path) in enumerate(zip(files, paths, strict=True)):
        Image.open(file).resize((30 + 7 * number, 200 - 3 * number)).save(path)
    printed = subprocess.check_output([sys.executable, "-c", ALONE, *paths], text=True)
    found = {path: rest for path, *rest in map(json.loads, printed.splitlines())}
    for row in shiftbench.predict(run, paths).predictions:
        assert found[row["path"]] == [row["prediction"], near(row["score"], 2e-5)]
    facts = onnxruntime.InferenceSession("model.onnx").get_modelmeta().custom_metadata_map
    assert tuple(json.loads(facts["classes"])) == run.classes
    assert str(Path(shiftbench.__file__).parent).encode() not in Path("model.onnx").read_bytes()


@pytest.mark.parametrize(
    "name", sorted(INSTALLED & {"adagraph", "cow", "features", "hymos", "resend"})
)
def test_open_set_and_folded_models_export(name):
    assert (
        shiftbench.export(shiftbench.fit(name, steps=3, val_checks=1), "model.onnx").difference
        < 1e-4
    )


def test_a_detector_exports():
    run = shiftbench.fit("faster-rcnn", steps=60, val_checks=1)
    assert shiftbench.export(run, "model.onnx").difference < 1e-3
    image = np.asarray(Image.open(path := run.predictions[0]["path"]).resize((300, 170)))
    Image.fromarray(image).save(path := "wide.png")
    (boxes,) = onnxruntime.InferenceSession("model.onnx").run(["boxes"], {"images": image[None]})
    best = shiftbench.predict(run, path, precision=32).predictions[0]
    assert boxes[0].tolist() == near([best[name] for name in ("x1", "y1", "x2", "y2")], 0.05)


def test_a_pt2_file_takes_batches(tiny):
    run = shiftbench.fit("erm", **tiny)
    model = torch.export.load(shiftbench.export(run, "model.pt2").path).module()
    assert model(torch.zeros(5, 40, 33, 3, dtype=torch.uint8))["probabilities"].shape == (5, 3)


def test_a_file_that_disagrees_replaces_nothing(tiny, monkeypatch):
    run, resample = shiftbench.fit("erm", **tiny), graph.resample
    monkeypatch.setattr(graph, "resample", lambda *given: resample(*given) // 2)
    write_file("model.pt2", "earlier")
    with pytest.raises(ShiftbenchError, match="disagrees with the run"):
        shiftbench.export(run, "model.pt2")
    assert Path("model.pt2").read_text() == "earlier"
    with pytest.raises(InputError, match=r"\.onnx or \.pt2"):
        shiftbench.export(run, "model.pt2", format="onnx")
