"""Named benchmarks: protocols over a folder that the user supplies, in its published layout."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from shiftbench.data.names import SPLITS, name_key
from shiftbench.data.readers.folders import read_folder
from shiftbench.data.readers.lists import read_list
from shiftbench.data.readers.objects import read_detection
from shiftbench.data.readers.voc import MAX_ANNOTATION_BYTES
from shiftbench.data.readers.walk import is_image, subfolders, walk
from shiftbench.data.samples import Box, Reading, Sample, Split
from shiftbench.errors import InputError
from shiftbench.files import read_text

DomainReader = Callable[[Path, Reading], list[Sample]]


@dataclass(frozen=True)
class Benchmark:
    """A protocol, as published in the `shiftbench.datasets` entry-point group.

    Attributes:
        domains: For each domain, a function that reads it from the `--data` folder.
        source: The default source domains; if empty, all but the target.
        target: The default target domains.
        known: How many classes an open-set method knows by default.
        detection: Whether its images have boxes.
    """

    domains: Mapping[str, DomainReader]
    source: tuple[str, ...] = ()
    target: tuple[str, ...] = ()
    known: int | None = None
    detection: bool = False


def find_folder(root: Path, *names: str) -> Path:
    """The folder with one of these names, at most two levels below `root`, or `root` itself."""
    wanted, level = set(map(name_key, names)), [root]
    for _ in range(3):
        for folder in level:
            if name_key(folder.name) in wanted:
                return folder
        level = [below for folder in level for below in subfolders(folder)]
    raise InputError(f"{root} has no folder named {' or '.join(names)}.")


def _class_folders(*names: str) -> DomainReader:
    return lambda root, reading: read_folder(find_folder(root, *names), reading)


def _listed(domain: str, root: Path, reading: Reading) -> list[Sample]:
    """The official lists where they lie in the folder or one level down; else class folders."""
    folder = find_folder(root, domain)
    patterns = (f"{domain}_*.txt", f"*/{domain}_*.txt")
    lists = {path.name: path for pattern in patterns for path in sorted(root.glob(pattern))}
    if not lists:
        return read_folder(folder, reading)
    reading = replace(reading, image_root=folder.parent)
    return [sample for name in sorted(lists) for sample in read_list(lists[name], reading)]


_VLCS_CLASSES = {"0": "bird", "1": "car", "2": "chair", "3": "dog", "4": "person"}


def _vlcs(names: tuple[str, ...], root: Path, reading: Reading) -> list[Sample]:
    """The original has `train`, `crossval`, `test` and their union `full`; DomainBed's, classes."""
    return [
        Sample(
            path,
            split=SPLITS.get(parts[0].lower()) if len(parts) > 1 else None,
            label=_VLCS_CLASSES.get(parts[-1], parts[-1]),
        )
        for parts, path in walk(find_folder(root, *names))
        if parts and parts[0].lower() != "full" and is_image(path)
    ]


def _voc(name: str, root: Path, reading: Reading) -> list[Sample]:
    return read_detection(find_folder(root, name), reading)


_CITYSCAPES_CLASSES = ("person", "rider", "car", "truck", "bus", "train", "motorcycle", "bicycle")


def _cityscapes_boxes(path: Path) -> tuple[Box, ...]:
    try:
        boxes = []
        for entry in json.loads(read_text(path, MAX_ANNOTATION_BYTES))["objects"]:
            label = entry["label"].removesuffix("group")
            if label in _CITYSCAPES_CLASSES and not entry.get("deleted"):
                xs, ys = zip(*entry["polygon"], strict=True)
                boxes.append(
                    Box(label, min(xs), min(ys), max(xs), max(ys), label != entry["label"])
                )
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path}: not a Cityscapes polygon file: {error!r}") from error
    return tuple(boxes)


def _cityscapes(folder: str, ending: str, root: Path, reading: Reading) -> list[Sample]:
    """Boxes around the fine polygons. The labelled `val` images serve as the test split."""
    polygons, samples = find_folder(root, "gtFine"), []
    splits: dict[str, Split] = {"train": "train", "val": "test"}
    for parts, path in walk(find_folder(root, folder)):
        if path.endswith(ending) and parts and parts[0] in splits:
            name = Path(path).name.removesuffix(ending) + "_gtFine_polygons.json"
            sample = Sample(path, split=splits[parts[0]])
            try:
                boxes = _cityscapes_boxes(polygons.joinpath(*parts, name))
                samples.append(replace(sample, boxes=boxes))
            except InputError as error:
                reading.problems.append(str(error))
                samples.append(replace(sample, damaged=True))
    return samples


def _colour_crops(names: tuple[str, ...], root: Path, reading: Reading) -> list[Sample]:
    """RGB-D sets keep depth maps and masks among the colour images of each class."""
    return [
        Sample(path, label=parts[0])
        for parts, path in walk(find_folder(root, *names))
        if parts
        and is_image(path)
        and not any(w in name for name in (*parts[1:], Path(path).name) for w in ("depth", "mask"))
    ]


def _core50(outdoor: bool, root: Path, reading: Reading) -> list[Sample]:
    return [
        Sample(path, label=f"o{int(parts[1][1:]):02}")
        for parts, path in walk(find_folder(root, "s1").parent)
        if len(parts) == 2 and (parts[0] in ("s4", "s10", "s11")) == outdoor and is_image(path)
    ]


PACS = Benchmark(
    {name: partial(_listed, name) for name in ("art_painting", "cartoon", "photo", "sketch")}
)
VLCS = Benchmark(
    {
        "caltech": partial(_vlcs, ("CALTECH", "Caltech101")),
        "labelme": partial(_vlcs, ("LABELME",)),
        "pascal": partial(_vlcs, ("PASCAL", "VOC2007")),
        "sun": partial(_vlcs, ("SUN", "SUN09")),
    }
)
OFFICE_31 = Benchmark(
    {name: _class_folders(name) for name in ("amazon", "dslr", "webcam")}, known=20
)
OFFICE_HOME = Benchmark(
    {name: _class_folders(name) for name in ("art", "clipart", "product", "real_world")}, known=45
)
DOMAINNET = Benchmark(
    {
        name: partial(_listed, name)
        for name in ("clipart", "infograph", "painting", "quickdraw", "real", "sketch")
    },
    known=100,
)
VOC_ARTISTIC = Benchmark(
    {
        name: partial(_voc, name)
        for name in ("voc2007", "voc2012", "clipart", "comic", "watercolor")
    },
    source=("voc2007", "voc2012"),
    detection=True,
)
CITYSCAPES = Benchmark(
    {
        "clear": partial(_cityscapes, "leftImg8bit", "_leftImg8bit.png"),
        "foggy": partial(_cityscapes, "leftImg8bit_foggy", "_leftImg8bit_foggy_beta_0.02.png"),
    },
    source=("clear",),
    target=("foggy",),
    detection=True,
)
ROD = Benchmark(
    {
        "rod": partial(_colour_crops, ("rgbd-dataset", "ROD")),
        "synrod": partial(_colour_crops, ("synROD",)),
        "arid": partial(_colour_crops, ("arid_40k_dataset_crops", "ARID")),
    },
    source=("rod",),
    target=("arid",),
    known=26,
)
CORE50 = Benchmark(
    {"indoor": partial(_core50, False), "outdoor": partial(_core50, True)},
    source=("indoor",),
    target=("outdoor",),
    known=25,
)
