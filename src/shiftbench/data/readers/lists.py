"""List files with one `path index` a line, as PACS, Office and DomainNet ship."""

import re
from pathlib import Path, PurePosixPath

from shiftbench.data.names import SPLITS, name_key, split_in
from shiftbench.data.readers.manifest import MAX_TABLE_BYTES
from shiftbench.data.readers.walk import find_image_root, locate
from shiftbench.data.samples import Reading, Sample
from shiftbench.errors import InputError
from shiftbench.files import read_text

LIST_SUFFIXES = (".txt", ".list", ".lst")

_LINE = re.compile(r"(.*[^\s,;])[\s,;]+(-?\d+)")
_FILE_NAME = re.compile(r".+\.\w{2,5}")
_FILLER_WORDS = {*SPLITS, "kfold", "list"}


def list_domain(path: Path) -> str:
    """The domain that a list is named after: `photo` for `photo_train_kfold.txt`."""
    words = [word for word in path.stem.split("_") if word.lower() not in _FILLER_WORDS]
    return "_".join(words) or path.parent.name


def _entries(path: Path) -> list[tuple[str, int | None]]:
    entries: list[tuple[str, int | None]] = []
    for number, line in enumerate(read_text(path, MAX_TABLE_BYTES).split("\n"), 1):
        line = line.strip()
        if not line or line.startswith("#"):
            continue
        match = _LINE.fullmatch(line)
        written, index = (match[1], int(match[2])) if match else (line, None)
        written = written.strip('"').replace("\\", "/")
        if not entries and not _FILE_NAME.fullmatch(written) and "/" not in written:
            continue  # A title above the list.
        if entries and (index is None) != (entries[0][1] is None):
            raise InputError(f"{path}, line {number}: give every line a class index, or none.")
        entries.append((written, index))
    return entries


def _class_names(entries: list[tuple[str, int | None]], reading: Reading) -> dict[int | None, str]:
    """Folder names where they pair off with the indices, else the indices as written.

    Names make lists numbered from 0 and from 1 agree, with each other and with class folders.
    """
    pairs = {(i, PurePosixPath(written).parent.name) for written, i in entries if i is not None}
    folders = {folder for _, folder in pairs}
    names: dict[int | None, str] = dict(sorted(pairs))
    known = set(map(name_key, reading.classes or ()))
    one_to_one = len(pairs) == len(folders) == len(names) and all(folders)
    if one_to_one and (len(folders) > 1 or set(map(name_key, folders)) <= known):
        return names
    return {index: str(index) for index in names}


def read_list(path: Path, reading: Reading) -> list[Sample]:
    """The images of a list; its file name gives their domain and split."""
    entries = _entries(path)
    names = _class_names(entries, reading)
    numbers = {index for index, name in names.items() if index is not None and name == str(index)}
    for shift in (1, -1):
        if len(numbers) > 1 and {str(n + shift) for n in numbers} == set(reading.classes or ()):
            raise InputError(
                f"{path} numbers its classes from {min(numbers)} and the source from "
                f"{min(numbers) + shift}, and no folder names tell which is which. Renumber one."
            )
    root = find_image_root(path, [written for written, _ in entries], reading)
    domain, split = list_domain(path), split_in(path.stem)
    return [Sample(locate(root, written), domain, split, names.get(i)) for written, i in entries]
