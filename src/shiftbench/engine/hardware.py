"""Choosing the device and precision, and setting the process up for speed."""

import ctypes
import os
import platform
from functools import cache
from typing import Any

import torch

from shiftbench.config import RuntimeOptions
from shiftbench.errors import InputError
from shiftbench.nn import has_native_bf16

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def device_type(options: RuntimeOptions) -> str:
    """`cuda` or `cpu`."""
    if options.accelerator == "cpu":
        return "cpu"
    if not torch.cuda.is_available():
        if options.accelerator != "auto":
            raise InputError(f"--accelerator {options.accelerator}: torch sees no CUDA device.")
        return "cpu"
    if options.devices > torch.cuda.device_count():
        raise InputError(f"--devices {options.devices}: torch sees {torch.cuda.device_count()}.")
    return "cuda"


def choose_precision(asked: str, device: torch.device) -> str:
    """Resolve `--precision`."""
    if asked != "auto":
        return asked
    return "bf16-mixed" if has_native_bf16(device) else "32-true"


@cache
def keep_freed_memory() -> None:
    """Have glibc reuse large blocks, rather than fault fresh pages in for every activation."""
    if platform.libc_ver()[0] == "glibc" and "MALLOC_TRIM_THRESHOLD_" not in os.environ:
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def describe_hardware(device: torch.device) -> dict[str, Any]:
    """For `run.json`."""
    on_gpu = device.type == "cuda"
    cpu = f"{platform.machine()} CPU, {torch.backends.cpu.get_cpu_capability()}"
    return {
        "device": torch.cuda.get_device_name(device) if on_gpu else cpu,
        "cores": os.cpu_count(),
        "system": platform.system(),
    }
