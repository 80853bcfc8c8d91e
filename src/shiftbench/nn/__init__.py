"""Networks and mathematics that several methods share."""

from shiftbench.nn.augment import Augment, beside, jitter_colours, to_float
from shiftbench.nn.backbone import BackboneSpec, Encoder, FeatureMaps, autocast, has_native_bf16
from shiftbench.nn.batchnorm import batch_norms, batch_statistics
from shiftbench.nn.buffer import Buffer
from shiftbench.nn.gather import gather_with_gradients
from shiftbench.nn.information import classes_in_use, diversity, entropy
from shiftbench.nn.linear import covariance_power, logistic_regression
from shiftbench.nn.optim import scheduled_optimizer
from shiftbench.nn.prototypes import class_means, euclidean_distances
from shiftbench.nn.weights import Undrawn

__all__ = [
    "Augment",
    "BackboneSpec",
    "Buffer",
    "Encoder",
    "FeatureMaps",
    "Undrawn",
    "autocast",
    "batch_norms",
    "batch_statistics",
    "beside",
    "class_means",
    "classes_in_use",
    "covariance_power",
    "diversity",
    "entropy",
    "euclidean_distances",
    "gather_with_gradients",
    "has_native_bf16",
    "jitter_colours",
    "logistic_regression",
    "scheduled_optimizer",
    "to_float",
]
