"""Networks and mathematics that several methods share."""

from shiftbench.nn.augment import Augment, jitter_colours, to_float
from shiftbench.nn.backbone import Encoder, FeatureMaps, autocast, has_native_bf16
from shiftbench.nn.gather import gather_with_gradients
from shiftbench.nn.optim import scheduled_optimizer
from shiftbench.nn.prototypes import class_means

__all__ = [
    "Augment",
    "Encoder",
    "FeatureMaps",
    "autocast",
    "class_means",
    "gather_with_gradients",
    "has_native_bf16",
    "jitter_colours",
    "scheduled_optimizer",
    "to_float",
]
