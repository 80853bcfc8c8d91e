"""Splits that depend on content alone, and never separate identical images."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from shiftbench.data.samples import Sample, Split
from shiftbench.files import digest


def by_domain(samples: Iterable[Sample]) -> dict[str, list[Sample]]:
    """The samples of each domain."""
    domains = defaultdict(list)
    for sample in samples:
        domains[sample.domain].append(sample)
    return domains


def splits_of(samples: Iterable[Sample]) -> set[Split | None]:
    """The declared splits that occur."""
    return {sample.split for sample in samples}


def in_content_order(samples: Iterable[Sample]) -> list[Sample]:
    """An order that says nothing about folders or file names."""
    return sorted(samples, key=lambda sample: (sample.key, sample.domain))


def without_copies_of(others: Iterable[Sample], samples: Iterable[Sample]) -> list[Sample]:
    """The samples that look like none of `others`."""
    taken = {sample.pixels_key for sample in others}
    return [sample for sample in samples if sample.pixels_key not in taken]


def identical_groups(samples: Iterable[Sample]) -> list[list[Sample]]:
    """Samples grouped by their pixels."""
    groups = defaultdict(list)
    for sample in samples:
        groups[sample.pixels_key].append(sample)
    return list(groups.values())


def hold_out(
    samples: Sequence[Sample], fraction: float, seed: int
) -> tuple[list[Sample], list[Sample]]:
    """Training and validation samples.

    A domain with a declared validation split keeps it. From each other domain, `fraction` of
    every class is held out. An image identical to a training image is never validated on.
    """
    declared = {
        domain
        for domain, members in by_domain(samples).items()
        if "val" in (splits := splits_of(members)) and len(splits) > 1
    }
    strata = defaultdict(list)
    for group in identical_groups(in_content_order(samples)):
        if not any(sample.domain in declared for sample in group):
            first = group[0]
            stratum = (first.domain, min(first.class_names, default=""))
            strata[stratum].append((digest(seed, first.key), first.pixels_key))
    drawn = {
        pixels_key
        for groups in strata.values()
        for _, pixels_key in sorted(groups)[: round(len(groups) * fraction)]
    }
    train: list[Sample] = []
    validation: list[Sample] = []
    for sample in samples:
        held = sample.split == "val" if sample.domain in declared else sample.pixels_key in drawn
        (validation if held else train).append(sample)
    return train, without_copies_of(train, validation)
