"""Networks and mathematics that several methods share."""

from shiftbench.nn.augment import Augment, jitter_colours, to_float
from shiftbench.nn.backbone import Encoder, FeatureMaps, autocast
from shiftbench.nn.gather import gather_with_gradients
from shiftbench.nn.optim import scheduled_optimizer

__all__ = [
    "Augment",
    "Encoder",
    "FeatureMaps",
    "autocast",
    "gather_with_gradients",
    "jitter_colours",
    "scheduled_optimizer",
    "to_float",
]
