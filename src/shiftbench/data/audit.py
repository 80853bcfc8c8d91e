"""What is in a user's data, and what is wrong with it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from shiftbench.data.names import distinct_names, name_key
from shiftbench.data.samples import Sample
from shiftbench.data.splits import by_domain, identical_groups

NO_LABEL = "(no label)"


@dataclass(frozen=True)
class Duplicates:
    """Images with the same pixels."""

    paths: list[str]
    across_domains: bool
    under_other_labels: bool


@dataclass(frozen=True)
class Audit:
    """The data as it was read.

    Attributes:
        counts: Images by domain, then by class.
        spellings: Groups of names that are read as one class.
        only_in_source: Classes that a labelled target lacks.
        only_in_target: Its other classes, each with the source classes that it may be a slip for.
        unreadable: One line for each file that cannot be used.
    """

    counts: dict[str, dict[str, int]]
    spellings: list[list[str]]
    only_in_source: list[str]
    only_in_target: dict[str, list[str]]
    unreadable: list[str]
    duplicates: list[Duplicates]


def audit(source: Sequence[Sample], target: Sequence[Sample], unreadable: Sequence[str]) -> Audit:
    """The audit of scanned samples, whose labels are still spelled as in their files."""
    samples, written = [*source, *target], defaultdict(list)
    for label in dict.fromkeys(sample.label for sample in samples if sample.label):
        written[name_key(label)].append(label)

    def class_of(sample: Sample) -> str:
        return written[name_key(sample.label)][0] if sample.label else NO_LABEL

    ours, theirs = (
        distinct_names(class_of(s) for s in part if s.label) for part in (source, target)
    )
    missing = sorted(set(ours) - set(theirs)) if theirs else []
    return Audit(
        counts={
            domain: dict(sorted(Counter(map(class_of, members)).items()))
            for domain, members in by_domain(samples).items()
        },
        spellings=[names for names in written.values() if len(names) > 1],
        only_in_source=missing,
        only_in_target={
            name: get_close_matches(name, missing, cutoff=0.7)
            for name in sorted(set(theirs) - set(ours))
        },
        unreadable=list(dict.fromkeys(unreadable)),
        duplicates=[
            Duplicates(
                sorted(sample.path for sample in group),
                len({sample.domain for sample in group}) > 1,
                len({class_of(sample) for sample in group if sample.label}) > 1,
            )
            for group in identical_groups(samples)
            if len(group) > 1
        ],
    )
