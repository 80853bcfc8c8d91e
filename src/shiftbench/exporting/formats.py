"""Writing a traced graph in each format, and running the file that was written."""

import json
import logging
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram

from shiftbench.data.names import UNKNOWN

_AXES = ("images", "height", "width")

Runnable = Callable[[np.ndarray], Mapping[str, np.ndarray]]


def write_pt2(program: ExportedProgram, facts: Mapping[str, Any], path: Path) -> Runnable:
    """A `torch.export` archive, with the facts as its extra file `shiftbench.json`."""
    with path.open("wb") as file:
        torch.export.save(program, file, extra_files={"shiftbench.json": json.dumps(facts)})
    with path.open("rb") as file:
        model = torch.export.load(file).module().requires_grad_(False)
    return lambda images: {name: v.numpy() for name, v in model(torch.tensor(images)).items()}


def write_onnx(program: ExportedProgram, facts: Mapping[str, Any], path: Path) -> Runnable:
    """One ONNX file, with the facts as JSON metadata and each label's `name` as another output."""
    import onnxruntime
    from onnx import TensorProto, helper

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    names = list(program.call_spec.out_spec.context)
    with warnings.catch_warnings(action="ignore"):
        converted = torch.onnx.export(
            program, input_names=["images"], output_names=names, verbose=False
        )
    assert converted is not None
    model = converted.model_proto
    for side, name in zip(model.graph.input[0].type.tensor_type.shape.dim, _AXES, strict=False):
        if side.dim_param:
            side.dim_param = name
    for node in model.graph.node:
        del node.metadata_props[:]  # Stack traces, with this machine's paths.
    words: Any = [
        name.encode() for name in (*facts["classes"], UNKNOWN)
    ]  # Label -1 reads the last.
    graph = model.graph
    graph.initializer.append(
        helper.make_tensor("class_names", TensorProto.STRING, [len(words)], words)
    )
    graph.node.append(helper.make_node("Gather", ["class_names", "label"], ["name"]))
    graph.output.append(helper.make_tensor_value_info("name", TensorProto.STRING, [None]))
    helper.set_model_props(model, {name: json.dumps(value) for name, value in facts.items()})
    path.write_bytes(model.SerializeToString())
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda images: dict(zip(names, session.run(names, {"images": images}), strict=True))


WRITERS = {"onnx": write_onnx, "pt2": write_pt2}
