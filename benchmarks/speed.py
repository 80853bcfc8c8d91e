"""Seconds and memory of every plugin's `fit` and `predict`, and of the other commands.

Each runs from Python in three ways: as the baseline of `plain.py`, in float32, and at the defaults;
and at the defaults from the command line too. Each has a new process and an empty cache. Methods
have their `fast` preset, cut to a few steps, and those that adapt start from `--init`. Where the
default is float32, that way runs once. "In networks" is the share of the defaults' time that a
sampling profile finds in forward and backward passes.

Usage: python benchmarks/speed.py [--sizes small large] [--no-cli] [NAME...]
"""

import argparse
import multiprocessing
import os
import resource
import signal
import subprocess
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext
from itertools import pairwise
from pathlib import Path
from types import FrameType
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
PASSES, SAMPLING_SECONDS = ("_call_impl", "_engine_run_backward"), 0.02
ONE_PASS = ("erm", "probe", "ood")
HEADER = (
    *("Input", "Work", "Baseline, s", "float32, s", "Ratio", "Defaults, s", "Ratio"),
    *("Command, s", "Baseline, MB", "Defaults, MB", "In networks", "Of the peak"),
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


class Cost(NamedTuple):
    """`megabytes` is the peak of the host's memory and the GPU's together."""

    seconds: float
    megabytes: float
    in_networks: float


@contextmanager
def sampled() -> Iterator[list[tuple[float, bool]]]:
    """Times, and whether a network's pass was running at each."""
    samples = [(time.perf_counter(), False)]

    def sample(_: int, frame: FrameType | None) -> None:
        passing = any(own.f_code.co_name in PASSES for own, _ in traceback.walk_stack(frame))
        samples.append((time.perf_counter(), passing))

    signal.signal(signal.SIGALRM, sample)
    signal.setitimer(signal.ITIMER_REAL, SAMPLING_SECONDS, SAMPLING_SECONDS)
    yield samples
    signal.setitimer(signal.ITIMER_REAL, 0)
    sample(0, None)


def from_python(calls: list[Call], baseline_of: str | None, scratch: Path) -> Cost:
    os.environ["SHIFTBENCH_CACHE"] = tempfile.mkdtemp(dir=scratch)
    if torch.cuda.is_available():  # Loading its libraries takes seconds that are nobody's.
        torch.nn.Conv2d(3, 8, 3).cuda()(torch.rand(1, 3, 8, 8).cuda()).sum().backward()
    with plain.plainly(baseline_of) if baseline_of else nullcontext(), sampled() as samples:
        for call in calls:
            call()
    seconds = samples[-1][0] - samples[0][0]
    passes = sum(end - start for (start, _), (end, passing) in pairwise(samples) if passing)
    host = max(resource.getrusage(whose).ru_maxrss for whose in (0, resource.RUSAGE_CHILDREN))
    return Cost(seconds, host / 1e3 + torch.cuda.max_memory_allocated() / 1e6, passes / seconds)


def from_the_shell(call: Call, scratch: Path) -> float:
    environment = os.environ | {"SHIFTBENCH_CACHE": tempfile.mkdtemp(dir=scratch)}
    started = time.perf_counter()
    subprocess.run(list(call.words()), env=environment, check=True, capture_output=True)
    return time.perf_counter() - started


def machine() -> tuple[torch.device, torch.dtype]:
    """Where the defaults compute, and in what."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    return device, torch.bfloat16 if has_native_bf16(device) else torch.float32


def matrix_peak() -> float:
    """Operations a second of a large product, at the default precision."""
    device, dtype = machine()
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
    found: dict[str, list[Cost]] = {}
    for way in ("baseline", *["float32"] * (machine()[1] != torch.float32), "defaults"):
        for row, calls in work_of(name, way, size, scratch).items():
            plainly = name if way == "baseline" and name != "export" else None
            found.setdefault(row, []).append(apart(from_python, calls, plainly, scratch))
    for row, (call,) in work_of(name, "shell", size, scratch).items():
        baseline, exact, usual = (found[row][place] for place in (0, 1, -1))
        share = "-"
        if name in ONE_PASS and call.command == "predict":
            config = resolve({"plugin": name, "source": "any"})
            operations = size.target * operations_an_image(config.backbone, config.image_size)
            share = f"{operations / usual.seconds / peak:.0%}"
        times = [baseline.seconds]
        times += (x for own in (exact, usual) for x in (own.seconds, times[0] / own.seconds))
        shell = f"{from_the_shell(call, scratch):.1f}" if cli else "-"
        memory = (f"{cost.megabytes:.0f}" for cost in (baseline, usual))
        passes = "-" if name == "bench" else f"{usual.in_networks:.0%}"  # Its cells run elsewhere.
        yield [row, *(f"{x:.1f}" for x in times), shell, *memory, passes, share]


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
