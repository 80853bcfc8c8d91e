"""Everything between reading and training: classes, unreadable files, duplicates and splits."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shiftbench.config import (
    TARGET_LABEL_RULES,
    DataOptions,
    EvaluateOptions,
    RunConfig,
)
from shiftbench.data import splits
from shiftbench.data.domains import Domains
from shiftbench.data.names import UNKNOWN, distinct_names, match_name, name_key, some
from shiftbench.data.pixels import PixelStore
from shiftbench.data.samples import Reading, Sample
from shiftbench.errors import InputError
from shiftbench.files import digest

if TYPE_CHECKING:
    from shiftbench.tasks.base import Task


@dataclass
class ShiftData:
    """A run's data, each part in content order. Plugins never see this object.

    Attributes:
        classes: The known classes.
        source_classes: Every class of the source, known or not.
        target: The images to predict, with their labels for the scorer.
        unlabelled: The target images that a method may adapt to, without labels.
        target_domains: The target's domains, in the order given.
        selection: The target images that `--select` judges by; labelled if the rule reads labels.
        auxiliary: Labelled images of any classes, for a plugin that asks for them. In the
            `metadata` setting, the unlabelled images of domains other than the target.
        auxiliary_classes: Their classes, and those that the `--init` run had.
        skipped: One line for each file or box that `--skip-unreadable` passed over.
    """

    store: PixelStore
    classes: tuple[str, ...]
    source_classes: tuple[str, ...] = ()
    train: list[Sample] = field(default_factory=list)
    validation: list[Sample] = field(default_factory=list)
    target: list[Sample] = field(default_factory=list)
    unlabelled: list[Sample] = field(default_factory=list)
    target_domains: tuple[str, ...] = ()
    selection: list[Sample] = field(default_factory=list)
    auxiliary: list[Sample] = field(default_factory=list)
    auxiliary_classes: tuple[str, ...] = ()
    notes: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    def fingerprint(self) -> str:
        """A hash of every image's content, label and role."""
        state = hashlib.sha256(repr(self.classes).encode())
        parts = (self.train, self.validation, self.target, self.unlabelled, self.auxiliary)
        for part in (*parts, self.selection):
            state.update(b"|")
            for sample in part:
                state.update(repr(sample.identity()).encode())
        return state.hexdigest()[:32]


def _reading(options: DataOptions, metadata: Sequence[str]) -> Reading:
    return Reading(None, Path(options.image_root) if options.image_root else None, metadata)


def _respell(samples: Sequence[Sample], classes: Sequence[str]) -> list[Sample]:
    """Give each class one spelling: the source's where it has the class."""
    others = distinct_names(chain.from_iterable(sample.class_names for sample in samples))
    spelling = {name_key(name): name for name in (*others, *classes)}

    def respell(sample: Sample) -> Sample:
        if all(spelling[name_key(name)] == name for name in sample.class_names):
            return sample
        if sample.label is not None:
            return replace(sample, label=spelling[name_key(sample.label)])
        boxes = (box._replace(label=spelling[name_key(box.label)]) for box in sample.boxes or ())
        return replace(sample, boxes=tuple(boxes))

    return list(map(respell, samples))


def _trainable(samples: Sequence[Sample], task: Task, notes: list[str]) -> list[Sample]:
    """The labelled images of each source domain, less a declared test split."""
    kept = []
    for domain, members in splits.by_domain(samples).items():
        if "test" in (declared := splits.splits_of(members)) and len(declared) > 1:
            members = [sample for sample in members if sample.split != "test"]
            notes.append(f"The test split of the source domain {domain} is not trained on.")
        labelled = [sample for sample in members if sample.labelled]
        if not labelled and not any(sample.damaged for sample in members):
            raise InputError(f"The source {domain} has no labels. {task.labels_hint}")
        if missing := [s.path for s in members if not s.labelled and not s.damaged]:
            notes.append(f"{len(missing)} source images have no label: {some(missing, 3)}.")
        kept += labelled
    return kept


def _known_classes(known: int | Sequence[str] | None, classes: Sequence[str]) -> tuple[str, ...]:
    if known is None:
        return tuple(classes)
    if isinstance(known, int):
        if not 1 <= known <= len(classes):
            raise InputError(f"--known {known}: the source has {len(classes)} classes.")
        return tuple(classes[:known])
    chosen = {match_name(name, classes, "source class") for name in known}
    return tuple(name for name in classes if name in chosen)


def _only(classes: Sequence[str], samples: Sequence[Sample]) -> list[Sample]:
    known = set(classes)
    return [
        replace(s, boxes=tuple(box for box in s.boxes if box.label in known)) if s.boxes else s
        for s in samples
        if s.label is None or s.label in known
    ]


def _read_target(
    domains: Domains, names: Sequence[str], classes: Sequence[str], reading: Reading
) -> tuple[list[Sample], list[Sample]]:
    """The images to score, and those of any other declared split."""
    samples = _respell(domains.read(names, replace(reading, classes=classes)), classes)
    found = set(chain.from_iterable(sample.class_names for sample in samples))
    if found and found.isdisjoint(classes):
        raise InputError(
            f"No class of the target ({some(sorted(found))}) is a class of the source "
            f"({some(classes)}). Classes match by name."
        )
    scored: list[Sample] = []
    spare: list[Sample] = []
    for domain, members in splits.by_domain(samples).items():
        declared = splits.splits_of(members)
        divided = "test" in declared and len(declared) > 1
        if divided:
            reading.notes.append(f"The target {domain} has a test split, so only that is scored.")
        for sample in members:
            (spare if divided and sample.split != "test" else scored).append(sample)
    return scored, spare


def _scan(data: ShiftData, reading: Reading, skip: bool, *parts: list[Sample]) -> None:
    """Decode the parts in place, and stop with every problem listed unless told to skip them."""
    for part in parts:
        part[:] = splits.in_content_order(data.store.scan(part, reading.problems))
    data.skipped = list(dict.fromkeys(reading.problems))
    if data.skipped and not skip:
        raise InputError(
            f"{len(data.skipped)} files or boxes cannot be used:\n  "
            + "\n  ".join(data.skipped)
            + "\nFix them, or pass --skip-unreadable to leave them out."
        )
    if data.skipped:
        data.notes.append(f"Skipped {len(data.skipped)} unreadable files or bad boxes.")


def _split_source(
    data: ShiftData, source: list[Sample], config: RunConfig, classes: Sequence[str]
) -> None:
    source = [sample for sample in source if sample.labelled]
    distinct = splits.without_copies_of(data.target, source)
    if copies := len(source) - len(distinct):
        data.notes.append(f"{copies} source images are also in the target, and not trained on.")
    groups = [group for group in splits.identical_groups(distinct) if len(group) > 1]
    if groups:
        data.notes.append(f"{len(groups)} source images have copies, which no split separates.")
    if torn := [group[0].path for group in groups if len({s.label for s in group}) > 1]:
        data.notes.append(f"{len(torn)} images have copies under other labels: {some(torn, 3)}.")
    data.train, data.validation = splits.hold_out(distinct, config.val_fraction, config.seed)
    trained = set(chain.from_iterable(sample.class_names for sample in data.train))
    if missing := [name for name in classes if name not in trained]:
        reason = " Source images that are also in the target are not trained on." if copies else ""
        raise InputError(f"No training image is left for {some(missing)}.{reason}")


def _other_domains(
    domains: Domains, source: list[Sample], named: Sequence[str], reading: Reading
) -> tuple[list[Sample], list[Sample]]:
    """The labelled source; and, without labels or test splits, the rest of it and `--data`."""
    others = domains.read([name for name in domains.names if name not in named], reading)
    others += [sample for sample in source if not sample.labelled]
    labelled = [sample for sample in source if sample.labelled]
    return labelled or source, [s.without_labels() for s in others if s.split != "test"]


def _set_selection_aside(data: ShiftData, config: RunConfig) -> None:
    """The labelled subset is drawn uniformly, and is predicted but not scored."""
    data.selection = data.unlabelled[: config.select_images]
    if config.select in TARGET_LABEL_RULES:
        data.selection = [sample for sample in data.target if sample.labelled]
        if not data.selection:
            raise InputError(f"--select {config.select} needs a target with labels.")
    if config.select == "labelled":
        groups = splits.identical_groups(data.selection)
        groups.sort(key=lambda group: digest(config.seed, group[0].key))
        data.selection = [group[0] for group in groups[: config.select_labels]]
        spent = {sample.pixels_key for sample in data.selection}
        data.target = [s.without_labels() if s.pixels_key in spent else s for s in data.target]


def _settle_auxiliary(data: ShiftData, found: Sequence[Sample]) -> None:
    """Images that are scored or held out are not trained on here either."""
    labelled = [sample for sample in found if sample.labelled]
    data.auxiliary = splits.without_copies_of([*data.target, *data.validation], labelled)
    if copies := len(labelled) - len(data.auxiliary):
        data.notes.append(f"{copies} auxiliary images are also scored, and not trained on.")
    data.auxiliary_classes = distinct_names(sample.label or "" for sample in data.auxiliary)


def prepare_fit(
    config: RunConfig,
    task: Task,
    datasets: Mapping[str, Any],
    inherited: Sequence[str] | None,
    auxiliary: Sequence[str] | None = None,
    *,
    other_domains: bool = False,
) -> ShiftData:
    """The data of a fit.

    The `--init` model's classes, if `inherited`, stand in for the source. In a task that adds
    classes, the source's new ones follow them instead. `auxiliary` is None unless the plugin
    needs such images; then it has their paths, if the user named any. `other_domains` asks for
    those that are neither source nor target.
    """
    reading = _reading(config, config.metadata)
    domains = Domains(task, config, datasets, reading)
    source_names, target_names = domains.choose(config.source, config.target)
    source: list[Sample] = []
    extra: list[Sample] = []
    if auxiliary:
        plain = replace(reading, metadata=())
        found = Domains(task, DataOptions(), {}, plain).read(auxiliary, plain)
        extra = _respell(_trainable(found, task, reading.notes), ())
    reads_source, inherited = inherited is None or task.adds_classes, inherited or ()
    if not reads_source:
        every_class = classes = tuple(inherited)
    elif not source_names:
        raise InputError("Name the labelled images with --source.")
    else:
        source = domains.read(source_names, reading)
        if other_domains:
            source, extra = _other_domains(domains, source, [*source_names, *target_names], reading)
        source = _trainable(source, task, reading.notes)
        every_class = distinct_names(chain.from_iterable(sample.class_names for sample in source))
        default = domains.benchmark.known if domains.benchmark and task.rejects else None
        classes = _known_classes(default if config.known is None else config.known, every_class)
        old = set(map(name_key, inherited))
        new = [name for name in classes if name_key(name) not in old]
        if old and not new:
            raise InputError(f"--init {config.init} already has every class of the source.")
        source = _respell(source, every_class)
        if auxiliary is not None and not auxiliary and len(every_class) - len(classes) > 1:
            extra = _only([name for name in every_class if name not in classes], source)
        source = _only(new, source)
        classes, every_class = (*inherited, *new), distinct_names([*inherited, *every_class])
    store = PixelStore(task.resize(config.image_size))
    data = ShiftData(store, classes, every_class, notes=reading.notes)
    data.target, spare = _read_target(domains, target_names, every_class, reading)
    data.target_domains = tuple(splits.by_domain(data.target))
    _scan(data, reading, config.skip_unreadable, source, data.target, spare, extra)
    if target_names and not data.target:
        raise InputError("No target image is readable.")
    if len(classes) < task.fewest_classes:
        raise InputError(
            f"The source needs at least {task.fewest_classes} classes, and has "
            f"{some(classes) or 'none'}. {task.labels_hint}"
        )
    if task.rejects and UNKNOWN in map(name_key, classes):
        raise InputError(f"A source class is named '{UNKNOWN}'. Rename it, or use --known.")
    pool = splits.without_copies_of(data.target, spare) or data.target
    data.unlabelled = [sample.without_labels() for sample in pool]
    if reads_source:
        _split_source(data, source, config, classes[len(inherited) :])
    if auxiliary is not None:
        _settle_auxiliary(data, extra if extra or auxiliary else data.train)
    if other_domains:
        data.auxiliary = splits.without_copies_of([*data.target, *spare], extra)
    _set_selection_aside(data, config)
    return data


def prepare_target(
    options: EvaluateOptions,
    trained: RunConfig,
    task: Task,
    datasets: Mapping[str, Any],
    classes: Sequence[str],
    source_classes: Sequence[str] | None,
) -> ShiftData:
    """Images for a finished model. Without `source_classes`, labels and splits are ignored."""
    reading = _reading(options, trained.metadata)
    domains = Domains(task, options, datasets, reading)
    _, names = domains.choose((), options.target)
    if not names:
        raise InputError("Name the images with --target.")
    data = ShiftData(PixelStore(task.resize(trained.image_size)), tuple(classes))
    if source_classes is None:
        plain = replace(reading, classes=classes, images_only=True, notes=[], problems=[])
        found = domains.read(names, plain)
        data.target = list({s.path: s.without_labels() for s in found}.values())
    else:
        data.target, _ = _read_target(domains, names, source_classes, reading)
    data.notes, data.target_domains = reading.notes, tuple(splits.by_domain(data.target))
    _scan(data, reading, options.skip_unreadable, data.target)
    if not data.target:
        raise InputError("No image is readable.")
    return data
