"""From a user's files to batches: readers, decoding, splits and samplers."""

from shiftbench.data.datamodule import ShiftDataModule, StreamDataModule
from shiftbench.data.imageset import Batch, DetectionBatch, DetectionSet, ImageSet
from shiftbench.data.pixels import Resize
from shiftbench.data.samples import Box, Reading, Sample
from shiftbench.data.sampling import BalancedSampler, Sampler

__all__ = [
    "BalancedSampler",
    "Batch",
    "Box",
    "DetectionBatch",
    "DetectionSet",
    "ImageSet",
    "Reading",
    "Resize",
    "Sample",
    "Sampler",
    "ShiftDataModule",
    "StreamDataModule",
]
