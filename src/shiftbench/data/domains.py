"""From the data flags to the samples of the source and target domains."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shiftbench import registry
from shiftbench.config import DataOptions
from shiftbench.data.benchmarks import Benchmark
from shiftbench.data.names import SPLITS, distinct_names, match_name, name_key, some
from shiftbench.data.readers.datasets import read_dataset
from shiftbench.data.readers.lists import LIST_SUFFIXES, list_domain
from shiftbench.data.readers.walk import is_image, subfolders, suffix_of, visible, walk
from shiftbench.data.samples import Reading, Sample
from shiftbench.errors import InputError
from shiftbench.options import DATASET_NAME

if TYPE_CHECKING:
    from shiftbench.tasks.base import Task

_Reader = Callable[[Reading], list[Sample]]


class Domains:
    """Reads domains by path, by name under `--data`, or from Python datasets.

    Attributes:
        benchmark: The protocol that `--benchmark` names, if any.
    """

    def __init__(
        self, task: Task, options: DataOptions, datasets: Mapping[str, Any], reading: Reading
    ) -> None:
        self._task, self._datasets = task, datasets
        self.benchmark: Benchmark | None = None
        self._named: dict[str, _Reader] = {}
        if options.benchmark and not options.data:
            raise InputError("--benchmark needs --data: the folder that holds the benchmark.")
        if not options.data:
            return
        root = _existing(options.data)
        if options.benchmark:
            self.benchmark = benchmark = registry.load(registry.BENCHMARKS, options.benchmark)
            if benchmark.detection != task.has_boxes:
                raise InputError(f"The benchmark '{options.benchmark}' is for another task.")
            self._named = {name: partial(read, root) for name, read in benchmark.domains.items()}
        elif root.is_dir():
            self._named = self._in_folder(root)
        else:
            self._named = self._in_manifest(root, reading)

    @property
    def names(self) -> list[str]:
        """The domains under `--data`."""
        return list(self._named)

    def choose(
        self, source: Sequence[str], target: Sequence[str]
    ) -> tuple[Sequence[str], Sequence[str]]:
        """The source and target domains, with the defaults of `--data` filled in."""
        if not self._named:
            return source, target
        if self.benchmark:
            source, target = source or self.benchmark.source, target or self.benchmark.target
        if not target and not source and len(self._named) > 1:
            raise InputError(f"Name the --target domain: one of {some(self._named)}.")
        target = [match_name(name, self._named, "domain") for name in target]
        source = [match_name(name, self._named, "domain") for name in source]
        return source or [name for name in self._named if name not in target], target

    def read(self, domains: Sequence[str], reading: Reading) -> list[Sample]:
        """The samples of these domains, each marked with its domain's name."""
        samples = []
        for domain in dict.fromkeys(domains):
            if self._named:
                found = [replace(s, domain=domain) for s in self._named[domain](reading)]
            else:
                name = short_name(domain, domains)
                found = [
                    s if s.domain else replace(s, domain=name) for s in self._at(domain, reading)
                ]
            if not found:
                raise InputError(f"Found no images in {domain}.")
            samples += found
            # A target may do without metadata, but not in part.
            wanted = reading.metadata if reading.classes is None else samples[0].metadata
            if any(len(sample.metadata) != len(wanted) for sample in found):
                raise InputError(
                    f"--metadata names manifest columns, but not all of {some(domains)} have them."
                )
        return samples

    def _at(self, location: str, reading: Reading) -> list[Sample]:
        if location in self._datasets:
            return read_dataset(location, self._datasets[location])
        if DATASET_NAME.fullmatch(location):
            raise InputError(f"{location} was a Python dataset. Pass it again from Python.")
        return self._task.read(_existing(location), reading)

    def _in_folder(self, root: Path) -> dict[str, _Reader]:
        def read_all(paths: list[Path], reading: Reading) -> list[Sample]:
            return [sample for path in paths for sample in self._task.read(path, reading)]

        paths = {
            folder.name: [folder]
            for folder in subfolders(root)
            if any(is_image(path) for _, path in walk(folder))
        }
        if not paths:
            for entry in visible(root):
                if suffix_of(entry.name) in LIST_SUFFIXES:
                    paths.setdefault(list_domain(Path(entry.path)), []).append(Path(entry.path))
        if not paths:
            raise InputError(f"{root} has no domains: no folders of images, and no list files.")
        return {name: partial(read_all, found) for name, found in paths.items()}

    def _in_manifest(self, path: Path, reading: Reading) -> dict[str, _Reader]:
        samples = self._task.read(path, reading)
        names = distinct_names(sample.domain for sample in samples)
        if "" in names or not names:
            raise InputError(
                f"--data needs a 'domain' for every row of {path}. For a single domain, "
                "pass the file as --source or --target."
            )

        def members(name: str, _: Reading) -> list[Sample]:
            return [sample for sample in samples if name_key(sample.domain) == name_key(name)]

        return {name: partial(members, name) for name in names}


def read_domains(task: Task, data: str | Path) -> dict[str, list[Sample]]:
    """The samples of each domain in a folder of domains, or in a manifest."""
    domains = Domains(task, DataOptions(data=str(data)), {}, Reading())
    return {name: domains.read([name], Reading()) for name in domains.names}


def _existing(location: str) -> Path:
    if not Path(location).exists():
        raise InputError(f"{location} does not exist. (Domain names need --data.)")
    return Path(location)


def short_name(location: str, among: Sequence[str]) -> str:
    """The last part of a path, or as many parts as tell it from the others."""
    parts = Path(location).parts
    others = [Path(other).parts for other in among if other != location]
    shortest = 2 if parts[-1].lower() in {*SPLITS, "images"} else 1
    for count in range(shortest, len(parts)):
        if all(other[-count:] != parts[-count:] for other in others):
            return "/".join(parts[-count:])
    return location
