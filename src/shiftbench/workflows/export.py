"""`export`: a run's model as one file, checked against the run."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from shiftbench.data import Sample
from shiftbench.data.decode import decode
from shiftbench.data.names import UNKNOWN
from shiftbench.engine.job import Job
from shiftbench.errors import InputError, ShiftbenchError
from shiftbench.exporting.formats import WRITERS, Runnable
from shiftbench.exporting.graph import trace
from shiftbench.files import atomic
from shiftbench.runs import ADAPTED, WEIGHTS, Run
from shiftbench.tasks import ShiftModule
from shiftbench.workflows.apply import PathLike, reopen

_CHECKED_FILES = 8
_CHECKED_SIZES = ((417, 263), (90, 161), (640, 200))
_TOLERANCE = 1e-3
_LEAST_CHECKED_BOX = 0.1  # Fainter boxes come and go with the last digit.


@dataclass(frozen=True)
class Export:
    """An exported model.

    Attributes:
        images: How many images it was checked on.
        difference: The largest difference from the run's float32 scores on them.
    """

    path: Path
    images: int
    difference: float
    notes: list[str]


def export(
    run: PathLike, out: PathLike, *, format: str | None = None, unadapted: bool = False
) -> Export:
    """Write a run's model with its preprocessing, class names and threshold inside.

    Args:
        run: A `Run`, or its folder.
        out: A new file, or an earlier export.
        format: `onnx` or `pt2`; by default the extension of `out`.
        unadapted: Export a method that adapts as it predicts as it is before adapting.

    Raises:
        InputError: The model cannot be exported, or not with these options.
        ShiftbenchError: The file disagreed with the run, and was not kept.
    """
    opened, path = Run(run), Path(os.path.expanduser(out))
    kind = _format(path, format)
    job = reopen(opened, "32-true")
    adapted = (opened.path / ADAPTED).exists() and not unadapted
    module = job.load_model(opened.path / (ADAPTED if adapted else WEIGHTS)).eval()
    module.prepare_export(unadapted=unadapted)
    if module.keeps_state:
        moment = "at the end of the run's stream" if adapted else "before any stream"
        module.notes.append(f"This is the model {moment}. The file does not go on adapting.")
    facts = {
        "classes": opened.classes,
        "plugin": job.blueprint.config.plugin,
        "task": opened.record["task"],
        "target_labels_spent": opened.record["target_labels_spent"],
    }
    program = trace(module, job.data.store.resize)
    with atomic(path) as partial:
        model = WRITERS[kind](program, facts, partial)
        differences = [_difference(job, module, model, image) for image in _checked_images(opened)]
        if max(differences) > _TOLERANCE:
            raise ShiftbenchError(
                f"The export disagrees with the run on {sum(d > _TOLERANCE for d in differences)} "
                f"of {len(differences)} images, so {path} was not written."
            )
    return Export(path, len(differences), max(differences), module.notes)


def _format(path: Path, asked: str | None) -> str:
    kind = path.suffix.lower().removeprefix(".")
    if kind not in WRITERS or (asked or kind).lower() != kind or path.is_dir():
        raise InputError(f"--out {path} must be a .onnx or .pt2 file, as --format says.")
    if kind == "onnx" and not all(map(find_spec, ("onnxscript", "onnxruntime"))):
        raise InputError("ONNX needs the extra. In a checkout: pip install '.[onnx]'")
    return kind


def _checked_images(run: Run) -> Iterator[Image.Image]:
    """Some of the run's target images, if they are still there, also in other shapes."""
    paths = list(dict.fromkeys(row["path"] for row in run.predictions))
    spread = filter(os.path.isfile, paths[:: max(1, len(paths) // _CHECKED_FILES)])
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 9, 3), np.uint8))
    for path in islice(spread, _CHECKED_FILES):
        yield (image := decode(Path(path).read_bytes()).image)
    yield from (image.resize(size) for size in _CHECKED_SIZES)


@torch.no_grad()
def _difference(job: Job, module: ShiftModule, model: Runnable, image: Image.Image) -> float:
    """The largest gap from a row of the run's to the file's nearest; infinite if it has none."""
    sample = Sample("", open=lambda: image)
    batch = job.images(job.data.store.scan([sample], [])).load([0])
    expected = job.task.rows(module.predict(batch)[0], job.data.classes)
    outputs, names = model(np.asarray(image)[None]), (*job.data.classes, UNKNOWN)
    boxes = outputs.get("boxes", [()] * len(outputs["label"]))
    found = [
        (names[label], score, *box)
        for label, score, box in zip(outputs["label"], outputs["score"], boxes, strict=True)
    ]
    wanted = [tuple(row[column] for column in job.task.columns) for row in expected]

    def gap(row: Sequence[Any], other: Sequence[Any]) -> float:
        scales = (max(1, abs(row[1])), *[max(image.size)] * (len(row) - 2))
        gaps = (abs(a - b) / scale for a, b, scale in zip(row[1:], other[1:], scales, strict=True))
        return float(max(gaps)) if row[0] == other[0] else math.inf

    return max(
        (
            min((gap(row, other) for other in others), default=math.inf)
            for rows, others in ((wanted, found), (found, wanted))
            for row in rows
            if not job.task.has_boxes or row[1] >= _LEAST_CHECKED_BOX
        ),
        default=0.0,
    )
