"""Matching the names of classes, domains and splits as people spell them."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from shiftbench.data.samples import Split
from shiftbench.errors import InputError, suggestion

UNKNOWN = "unknown"

SPLITS: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "crossval", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}

_SEPARATORS = re.compile(r"(?<=[^\s_-])[\s_-]+")
# "1-1" and "11" are different classes, so a separator between digits stays.
_NEEDLESS_SPACE = re.compile(r"(?<!\d) | (?!\d)")


def sort_key(name: str) -> str:
    """A name without letter case, and with one space for each separator."""
    return _SEPARATORS.sub(" ", unicodedata.normalize("NFKC", name).casefold().strip())


@lru_cache(maxsize=2**16)
def name_key(name: str) -> str:
    """Equal for names that differ only by letter case, separators or Unicode composition."""
    return _NEEDLESS_SPACE.sub("", sort_key(name))


def distinct_names(names: Iterable[str]) -> tuple[str, ...]:
    """One spelling of each name, the first met, in alphabetical order."""
    spellings: dict[str, str] = {}
    for name in names:
        spellings.setdefault(name_key(name), name)
    return tuple(sorted(spellings.values(), key=sort_key))


def match_name(name: str, choices: Iterable[str], noun: str) -> str:
    """The choice that a user means, or an error listing the choices."""
    choices = list(choices)
    for choice in [name] if name in choices else choices:
        if name_key(choice) == name_key(name):
            return choice
    raise InputError(
        f"There is no {noun} '{name}'.{suggestion(name, choices)} Found: {some(choices)}."
    )


def some(names: Iterable[str], most: int = 12) -> str:
    """A list for a message, cut short if it is long."""
    names = list(names)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def split_in(name: str) -> Split | None:
    """The split that a file or folder name mentions, as in `instances_val2017`."""
    words = re.findall(r"[a-z]+", name.lower())
    return next((SPLITS[word] for word in reversed(words) if word in SPLITS), None)
