"""Class folders and unlabelled folders."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from shiftbench.data.names import SPLITS, name_key, some
from shiftbench.data.readers.walk import Parts, is_image, walk
from shiftbench.data.samples import Reading, Sample, Split
from shiftbench.errors import InputError

_IMAGE_LEVEL = ("images", "imgs")


def _unwrap(folders: Collection[Parts]) -> dict[Parts, tuple[Split | None, Parts]]:
    """For each folder: its split, and its names below any `images/` and `train/` levels.

    A level counts as such only if all its folders do, since `train` is also a class.
    """
    result: dict[Parts, tuple[Split | None, Parts]] = {parts: (None, parts) for parts in folders}
    while any(len(rest) > 1 for _, rest in result.values()):
        level = {rest[0].lower() for _, rest in result.values() if rest}
        if not level <= {*SPLITS, *_IMAGE_LEVEL}:
            break
        result = {
            parts: (SPLITS.get(rest[0].lower(), split) if rest else split, rest[1:])
            for parts, (split, rest) in result.items()
        }
    if all(len(rest) == 2 and rest[1].lower() in SPLITS for _, rest in result.values()):
        return {parts: (SPLITS[rest[1].lower()], rest[:1]) for parts, (_, rest) in result.items()}
    return result


def _refuse_folder_of_domains(root: Path, folders: Collection[Parts]) -> None:
    inside = defaultdict(set)
    for names in folders:
        names = tuple(name for name in names if name.lower() not in _IMAGE_LEVEL)
        if len(names) == 1:
            return
        if names:
            inside[names[0]].add(name_key(names[1]))
    if len(inside) > 1 and len(set.intersection(*inside.values())) > 1:
        raise InputError(
            f"{root} looks like a folder of domains: {some(inside)} hold the same subfolders. "
            "Pass it as --data. If these are classes, list the images in a manifest."
        )


def _class_depth(folders: Collection[Parts], classes: Collection[str]) -> int | None:
    """The level at which most folders bear a source class's name, if any does."""
    known = set(map(name_key, classes))
    matches = defaultdict(set)
    for names in folders:
        for depth, name in enumerate(names):
            if name_key(name) in known:
                matches[depth].add(name_key(name))
    return max(sorted(matches), key=lambda depth: len(matches[depth]), default=None)


def read_folder(root: Path, reading: Reading) -> list[Sample]:
    """Every image under `root`, labelled by its folder if the folders are classes."""
    images = [(parts, path) for parts, path in walk(root) if is_image(path)]
    layout = _unwrap({parts for parts, _ in images})
    folders = [names for _, names in layout.values()]
    if reading.classes is None:
        _refuse_folder_of_domains(root, folders)
        depth: int | None = 0
    else:
        depth = _class_depth(folders, reading.classes)
        if depth is None and any(folders):
            reading.notes.append(
                f"No subfolder of {root} bears a source class's name, so it is read as unlabelled."
            )
    samples = []
    for parts, path in images:
        split, names = layout[parts]
        label = names[depth] if depth is not None and depth < len(names) else None
        samples.append(Sample(path, split=split, label=label))
    return samples
