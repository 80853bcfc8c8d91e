"""Seeds that follow from where the run is, not from how it got there."""

import random
from typing import Any

import numpy as np
import torch

from shiftbench.files import digest


def derive_seed(*place: Any) -> int:
    """A 31-bit seed from JSON values."""
    return int(digest(*place)[:8], 16) >> 1


def reseed(device: torch.device, *place: Any) -> None:
    """Seed the global generators of torch, NumPy and Python."""
    seed = derive_seed(*place)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)
