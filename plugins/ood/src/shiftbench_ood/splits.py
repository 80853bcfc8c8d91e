"""Support and test sets for the tracks: from any data, or from OODDB's split files."""

import json
import random
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from shiftbench import InputError
from shiftbench.data import Sample, distinct_names, name_key, read_domains
from shiftbench.files import MEGABYTE, digest, read_text
from shiftbench.tasks import OpenSetTask

OODDB_DATASETS = ("dtd", "patternnet", "sun", "stanford_cars", "domainnet")
_MAX_SPLIT_BYTES = 200 * MEGABYTE


class Domain(NamedTuple):
    """Training images of the known classes, and test images of all classes."""

    support: list[Sample]
    test: list[Sample]


def _halves(samples: list[Sample]) -> tuple[list[Sample], list[Sample]]:
    """The declared split, or else half of each class, by file name."""
    test = [sample for sample in samples if sample.split == "test"]
    if 0 < len(test) < len(samples):
        return [sample for sample in samples if sample.split != "test"], test
    ordered = sorted(samples, key=lambda s: (s.label or "", digest(Path(s.path).name)))
    return ordered[::2], ordered[1::2]


def any_data(data: Path, orders: int) -> Iterator[dict[str, Domain]]:
    """For each class order, the domains of `data` with a random half of the classes known."""
    halves = {name: _halves(found) for name, found in read_domains(OpenSetTask(), data).items()}
    classes = distinct_names(s.label for train, _ in halves.values() for s in train if s.label)
    for order in range(orders):
        known = set(map(name_key, random.Random(order).sample(classes, len(classes) // 2)))
        yield {
            name: Domain([s for s in train if name_key(s.label or "") in known], test)
            for name, (train, test) in halves.items()
        }


def ooddb_path(dataset: str, split: str, name: str, domain: str, identifier: str) -> str:
    """Where OODDB's data sets keep an image, relative to their root."""
    if dataset == "dtd":
        return f"images/{name}/{name}_{identifier:0>4}.jpg"
    if dataset == "patternnet":
        prefix = (
            "wastewaterplant" if name == "wastewater_treatment_plant" else name.replace("_", "")
        )
        return f"images/{name}/{prefix}{identifier:0>3}.jpg"
    if dataset == "sun":
        return f"{name[0]}/{name}/sun_{identifier}.jpg"
    if dataset == "stanford_cars":
        return f"cars_{split}/{identifier:0>5}.jpg"
    name, _, code = name.rpartition(",")
    file = f"{identifier}.png" if domain == "quickdraw" else f"{domain}_{code}_{identifier:0>6}.jpg"
    return f"{domain}/{name}/{file}"


def _read_split(path: Path, root: Path, split: str, repair: bool) -> list[Sample]:
    dataset = path.parent.name
    try:
        content = json.loads(read_text(path, _MAX_SPLIT_BYTES))
        entries = [(*(key + ";").split(";")[:3], files) for key, files in content.items()]
    except (json.JSONDecodeError, AttributeError) as error:
        raise InputError(f"{path} is not an OODDB split file: {error}") from error
    dotted = next((number for number, name, *_ in entries if name == "dotted"), None)
    samples = []
    for number, name, domain, files in entries:
        # The published Textures splits also list the polka-dotted images under dotted's id.
        misfiled = dataset == "dtd" and name == "polka-dotted" and number == dotted
        if not (misfiled and repair):
            label = "dotted" if misfiled else name.rpartition(",")[0] if domain else name
            paths = (root / ooddb_path(dataset, split, name, domain, str(file)) for file in files)
            samples += [Sample(str(path), label=label) for path in paths]
    return samples


def ooddb(folder: Path, root: Path, orders: int, repair: bool) -> Iterator[dict[str, Domain]]:
    """For each class order, the domains in one data set's folder of split files."""
    if folder.name not in OODDB_DATASETS:
        raise InputError(f"{folder} must be named one of {', '.join(OODDB_DATASETS)}.")
    for order in range(orders):
        domains = {}
        for test in sorted(folder.glob(f"*test_o{order}.json")):
            prefix = re.sub(r"test_o\d+$", "", test.stem)
            train = test.with_name(f"{prefix}train_o{order}.json")
            domains[prefix.rstrip("_") or folder.name] = Domain(
                _read_split(train, root, "train", repair), _read_split(test, root, "test", repair)
            )
        if not domains:
            raise InputError(f"{folder} has no split files for class order {order}.")
        yield domains
