"""Readers: each turns one way of laying out data into `Sample` records."""

from pathlib import Path

from shiftbench.data.readers.folders import read_folder
from shiftbench.data.readers.lists import LIST_SUFFIXES, read_list
from shiftbench.data.readers.manifest import MANIFEST_SUFFIXES, has_header, read_manifest
from shiftbench.data.readers.objects import read_detection
from shiftbench.data.samples import Reading, Sample

__all__ = ["read_classification", "read_detection"]


def read_classification(path: Path, reading: Reading) -> list[Sample]:
    """Class folders, an unlabelled folder, a manifest, a list file or a single image."""
    suffix = path.suffix.lower()
    if path.is_dir():
        return read_folder(path, reading)
    if suffix in MANIFEST_SUFFIXES or (suffix in LIST_SUFFIXES and has_header(path)):
        return read_manifest(path, reading)
    if suffix in LIST_SUFFIXES:
        return read_list(path, reading)
    return [Sample(str(path))]
