"""Detection data: telling VOC, COCO and YOLO apart, and pairing images with their files."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from shiftbench.data.names import SPLITS, some
from shiftbench.data.readers.coco import load_coco, read_coco
from shiftbench.data.readers.voc import Annotation, read_image_sets, read_voc_file
from shiftbench.data.readers.walk import Parts, child, is_image, suffix_of, walk
from shiftbench.data.readers.yolo import YAML_SUFFIXES, read_names, read_yolo_file
from shiftbench.data.samples import Reading, Sample
from shiftbench.errors import InputError

_Files = Sequence[tuple[Parts, str]]

_ROLE_FOLDERS = {"images", "jpegimages", "labels", "annotations", "obj_train_data"}
_YOLO_FOLDERS = {"labels", "obj_train_data"}
_NOT_LABELS = {*SPLITS, "classes", "readme", "license", "labels"}


def _stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def _pairing_key(parts: Parts, path: str) -> Parts:
    """Equal for `images/train/a.jpg` and `labels/train/a.txt`."""
    return (*(name for name in parts if name.lower() not in _ROLE_FOLDERS), _stem(path))


def _images_for(root: Path, files: _Files, reading: Reading, annotated: bool) -> _Files:
    """The images of a folder; for one of annotations alone, those of `images/` beside it."""
    folder = (annotated and reading.image_root) or child(root, "JPEGImages")
    images = [entry for entry in (walk(folder) if folder else files) if is_image(entry[1])]
    if annotated and not images and (folder := child(root.parent, "JPEGImages", "images")):
        return [entry for entry in walk(folder) if is_image(entry[1])]
    return images


def _pair(
    root: Path,
    images: _Files,
    annotations: _Files,
    parse: Callable[[str], Annotation],
    reading: Reading,
    absent_means_empty: bool,
) -> list[Sample]:
    listed = read_image_sets(root)
    by_key = {_pairing_key(*entry): entry[1] for entry in annotations}
    unused = set(by_key)
    samples = []
    for parts, path in images:
        key = _pairing_key(parts, path)
        unused.discard(key)
        if listed and "/".join(key) not in listed:
            continue
        in_folder = next((SPLITS[name.lower()] for name in parts if name.lower() in SPLITS), None)
        split = listed.get("/".join(key), in_folder)
        try:
            absent = (() if absent_means_empty else None, None)
            boxes, frame = parse(by_key[key]) if key in by_key else absent
            samples.append(Sample(path, split=split, boxes=boxes, frame=frame))
        except InputError as error:
            reading.problems.append(str(error))
            samples.append(Sample(path, split=split, damaged=True))
    if left_out := len(images) - len(samples):
        reading.notes.append(f"{left_out} images of {root} are in no ImageSets list, and not used.")
    reading.problems += [f"{by_key[key]}: there is no image of that name" for key in sorted(unused)]
    return samples


def _yolo_files(files: _Files, names: dict[int, str]) -> _Files:
    """Text files are labels if the folder names its classes, or keeps them under `labels/`."""
    return [
        (parts, path)
        for parts, path in files
        if suffix_of(path) == ".txt"
        and _stem(path).lower().partition(".")[0] not in _NOT_LABELS
        and (names or _YOLO_FOLDERS & {name.lower() for name in parts})
    ]


def _read_folder(root: Path, reading: Reading) -> list[Sample]:
    files = list(walk(root))
    if reading.images_only:
        return [Sample(path) for _, path in _images_for(root, files, reading, annotated=False)]
    names = next(filter(None, (read_names(path) for parts, path in files if len(parts) < 2)), {})
    voc = [entry for entry in files if suffix_of(entry[1]) == ".xml"]
    yolo = [] if child(root, "ImageSets") else _yolo_files(files, names)
    documents = (Path(path) for _, path in files if suffix_of(path) == ".json")
    coco = {path: content for path in documents if (content := load_coco(path))}
    found = [name for name, has in (("VOC", voc), ("COCO", coco), ("YOLO", yolo)) if has]
    if len(found) > 1:
        raise InputError(
            f"{root} holds {' and '.join(found)} annotations. Name the file or subfolder to use."
        )
    if coco:
        by_file = [read_coco(path, content, reading) for path, content in coco.items()]
        splits = [samples[0].split for samples in by_file if samples]
        if len(splits) > 1 and (None in splits or len(set(splits)) < len(splits)):
            raise InputError(f"{root} holds several COCO files: {some(map(str, coco))}. Name one.")
        return [sample for samples in by_file for sample in samples]
    images = _images_for(root, files, reading, annotated=bool(found))
    parse = partial(read_yolo_file, names=names) if yolo else read_voc_file
    return _pair(root, images, voc or yolo, parse, reading, absent_means_empty=bool(yolo))


def read_detection(path: Path, reading: Reading) -> list[Sample]:
    """A VOC, COCO, YOLO or unlabelled folder, a COCO file, a YOLO `data.yaml` or one image."""
    if path.is_dir():
        return _read_folder(path, reading)
    if path.suffix.lower() in YAML_SUFFIXES:
        return _read_folder(path.parent, reading)
    if path.suffix.lower() == ".json":
        if (content := load_coco(path)) is None:
            raise InputError(f"{path} is not a COCO file: it lacks 'images' or 'categories'.")
        return read_coco(path, content, reading)
    return [Sample(str(path))]
