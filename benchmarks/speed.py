"""Seconds and memory of every plugin's `fit` and `predict`, and of the other commands.

Each runs from Python in three ways: as the baseline of `plain.py`, in float32, and at the defaults;
and at the defaults from the command line too. Each has a new process and an empty cache. Methods
have their `fast` preset, cut to a few steps, and those that adapt start from `--init`.

Usage: python benchmarks/speed.py [--sizes small large] [--no-cli] [NAME...]
"""

import argparse
import multiprocessing
import os
import resource
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import plain
import torch
from speed_inputs import SIZES, Size, data_of
from torch.utils.flop_counter import FlopCounterMode

import shiftbench
from shiftbench import registry
from shiftbench.grid.formats import markdown
from shiftbench.nn import BackboneSpec, has_native_bf16
from shiftbench.options import flag, merge, resolve
from shiftbench.recipes import AdaptConfig

COMMANDS = ("inspect", "auto", "export", "bench")
STEPS = 10
SHORTENED: dict[str, dict[str, Any]] = {
    "adagraph": {"metadata": "hour"},
    "cow": {"steps": 2, "method.check_every": 2},
    "faster-rcnn": {"steps": 3 * STEPS},
    "hymos": {"method.views": 100, "method.styles": 16},
    "omla": {"steps": 3 * STEPS},
    "oshot": {"steps": 3 * STEPS},
    "resend": {"steps": 20 * STEPS},
}
ONE_PASS = ("erm", "probe", "ood")
HEADER = (
    *("Input", "Work", "Baseline, s", "float32, s", "Ratio", "Defaults, s", "Ratio"),
    *("Command, s", "Baseline, MB", "Defaults, MB", "Of the peak"),
)


class Call(NamedTuple):
    """A function of shiftbench, and what the command line takes without a flag."""

    command: str
    arguments: tuple[Any, ...]
    options: dict[str, Any]

    def __call__(self) -> None:
        getattr(shiftbench, self.command)(*self.arguments, **self.options)

    def words(self) -> Iterator[str]:
        yield from ("shiftbench", self.command, *map(str, self.arguments))
        for name, value in self.options.items():
            yield from (flag(name), *map(str, value if isinstance(value, list) else [value]))


def apart(work: Callable[..., Any], *arguments: Any) -> Any:
    """In a process that has imported shiftbench, and done nothing else."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(work, *arguments).result()


def from_python(calls: list[Call], baseline_of: str | None, scratch: Path) -> tuple[float, float]:
    """Seconds, and the peak megabytes of the host's memory and the GPU's together."""
    os.environ["SHIFTBENCH_CACHE"] = tempfile.mkdtemp(dir=scratch)
    if torch.cuda.is_available():  # Loading its libraries takes seconds that are nobody's.
        torch.nn.Conv2d(3, 8, 3).cuda()(torch.rand(1, 3, 8, 8).cuda()).sum().backward()
    with plain.plainly(baseline_of) if baseline_of else nullcontext():
        started = time.perf_counter()
        for call in calls:
            call()
        seconds = time.perf_counter() - started
    host = max(resource.getrusage(whose).ru_maxrss for whose in (0, resource.RUSAGE_CHILDREN))
    return seconds, host / 1e3 + torch.cuda.max_memory_allocated() / 1e6


def from_the_shell(call: Call, scratch: Path) -> float:
    environment = os.environ | {"SHIFTBENCH_CACHE": tempfile.mkdtemp(dir=scratch)}
    started = time.perf_counter()
    subprocess.run(list(call.words()), env=environment, check=True, capture_output=True)
    return time.perf_counter() - started


def matrix_peak() -> float:
    """Operations a second of a large product, at the default precision."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    dtype = torch.bfloat16 if has_native_bf16(device) else torch.float32
    side, best = 8192 if device.type == "cuda" else 2048, float("inf")
    matrix = torch.randn(side, side, device=device, dtype=dtype)
    for _ in range(10):
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        best = min(best, time.perf_counter() - started)
    return 2 * side**3 / best


def operations_an_image(backbone: str, side: int) -> int:
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        BackboneSpec.of(backbone).create(side, False).eval()(torch.empty(1, 3, side, side))
    return counter.get_total_flops()


def source_model(data: dict[str, Any], side: int, scratch: Path) -> Path:
    out = scratch / f"source-{side}"
    options = {"plugin": "erm", "source": data["source"], "image_size": side, "out": out}
    apart(from_python, [Call("fit", (), options | {"steps": STEPS})], None, scratch)
    return out


def work_of(name: str, way: str, size: Size, scratch: Path) -> dict[str, list[Call]]:
    """A plugin's or a command's rows, for one of the ways to run it."""
    out, exact = scratch / f"{name}-{way}", way in ("baseline", "float32")
    shared = {"precision": "32-true" if exact else "auto", "out": out}
    data = data_of(registry.load_plugin("erm" if name in COMMANDS else name).task, size, scratch)
    if name in ("inspect", "auto"):
        return {name: [Call(name, (), data | shared)]}
    if name == "export":
        run = source_model(data, 112, scratch)
        return {name: [Call(name, (run,), {"out": f"{out}.onnx"})]}
    if name == "bench":
        shared |= data | {"steps": STEPS, "image_size": 112}
        methods = ["erm", "adabn", "tent"]
        if way == "baseline":
            cells = [shared | {"plugin": method, "out": out / method} for method in methods]
            return {name: [Call("fit", (), cell) for cell in cells]}
        return {name: [Call(name, (), shared | {"methods": methods, "seeds": 0})]}
    options = {"plugin": name, "steps": STEPS, "val_checks": 1} | SHORTENED.get(name, {}) | data
    plugin = registry.load_plugin(name)
    adapts = plugin.adapts_source_model or issubclass(plugin.config, AdaptConfig)
    if adapts and plugin.task == "classification":
        options["init"] = source_model(data, resolve(options).image_size, scratch)
    if way == "baseline":
        options = merge(options, {"method": plain.OPTIONS.get(name)})
    predict = Call("predict", (out, data["target"]), shared | {"out": f"{out}.csv"})
    return {f"fit {name}": [Call("fit", (), options | shared)], f"predict {name}": [predict]}


def rows_of(name: str, size: Size, scratch: Path, peak: float, cli: bool) -> Iterator[list[str]]:
    found: dict[str, list[Any]] = {}
    for way in ("baseline", "float32", "defaults"):
        for row, calls in work_of(name, way, size, scratch).items():
            plainly = name if way == "baseline" and name != "export" else None
            found.setdefault(row, []).append(apart(from_python, calls, plainly, scratch))
    for row, (call,) in work_of(name, "shell", size, scratch).items():
        (baseline, baseline_memory), (exact, _), (usual, memory) = found[row]
        share = "-"
        if name in ONE_PASS and call.command == "predict":
            config = resolve({"plugin": name, "source": "any"})
            operations = size.target * operations_an_image(config.backbone, config.image_size)
            share = f"{operations / usual / peak:.0%}"
        ratios = (f"{x:.1f}" for x in (baseline, exact, baseline / exact, usual, baseline / usual))
        shell = f"{from_the_shell(call, scratch):.1f}" if cli else "-"
        yield [row, *ratios, shell, f"{baseline_memory:.0f}", f"{memory:.0f}", share]


def main() -> None:
    everything = [*registry.plugin_names(), *COMMANDS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", default=everything)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--no-cli", dest="cli", action="store_false")
    arguments = parser.parse_args()
    modules = [f"shiftbench.workflows.{name}" for name in (*COMMANDS, "apply")]
    multiprocessing.set_forkserver_preload(["__main__", *modules])
    peak = apart(matrix_peak)
    print(f"The matrix peak is {peak / 1e12:.3g} TFLOP/s.\n\n{markdown([HEADER])}", end="")
    for size in arguments.sizes:
        with tempfile.TemporaryDirectory() as scratch:
            for name in arguments.names:
                for row in rows_of(name, SIZES[size], Path(scratch), peak, arguments.cli):
                    print(f"| {' | '.join([size, *row])} |", flush=True)


if __name__ == "__main__":
    main()
