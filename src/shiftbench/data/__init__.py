"""From a user's files to batches: readers, decoding, splits and samplers."""

from shiftbench.data.datamodule import ShiftDataModule, StreamDataModule
from shiftbench.data.decode import MAX_FILE_BYTES, decode
from shiftbench.data.domains import read_domains
from shiftbench.data.imageset import NO_LABEL, Batch, DetectionBatch, DetectionSet, ImageSet
from shiftbench.data.names import distinct_names, name_key, some
from shiftbench.data.pixels import Resize
from shiftbench.data.readers.walk import is_image, suffix_of, walk
from shiftbench.data.samples import Box, Reading, Sample
from shiftbench.data.sampling import BalancedSampler, Sampler, grouped, shareable
from shiftbench.data.streams import natural_key

__all__ = [
    "MAX_FILE_BYTES",
    "NO_LABEL",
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
    "decode",
    "distinct_names",
    "grouped",
    "is_image",
    "name_key",
    "natural_key",
    "read_domains",
    "shareable",
    "some",
    "suffix_of",
    "walk",
]
