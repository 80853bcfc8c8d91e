"""The statistics of a table: choosing among trials, means, and gains over the baseline."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import NamedTuple

from shiftbench.grid.records import Record
from shiftbench.metrics.validators import has_collapsed

CONFIDENCE = 0.95

Key = tuple[str, int]
"""A target and a seed."""


class Spread(NamedTuple):
    """A mean over seeds, with their sample deviation if there are several."""

    mean: float
    deviation: float | None
    seeds: int


class Gain(NamedTuple):
    """The mean of paired differences, with its t interval if there are several."""

    mean: float
    low: float | None
    high: float | None


def spread(values: Sequence[float]) -> Spread | None:
    """None for no values."""
    if not values:
        return None
    return Spread(fmean(values), stdev(values) if len(values) > 1 else None, len(values))


def paired_gain(own: Mapping[int, float], baseline: Mapping[int, float]) -> Gain | None:
    """Over the seeds that both have."""
    from scipy import stats

    found = spread([own[seed] - baseline[seed] for seed in own if seed in baseline])
    if found is None or found.deviation is None:
        return Gain(found.mean, None, None) if found else None
    quantile = float(stats.t.ppf((1 + CONFIDENCE) / 2, found.seeds - 1))
    reach = quantile * found.deviation / math.sqrt(found.seeds)
    return Gain(found.mean, found.mean - reach, found.mean + reach)


def by_rule(trials: Sequence[Record]) -> Record | None:
    """The trial that its rule scored best, the first of equals. A collapsed one cannot win."""
    if len(trials) == 1:
        return trials[0]
    most = max(trial.classes_in_use or 0 for trial in trials)
    sound = [trial for trial in trials if not has_collapsed(trial.classes_in_use or 0, most)]
    scored = [(trial.score, -place) for place, trial in enumerate(sound) if trial.score is not None]
    return sound[-max(scored)[1]] if scored else None


def lower_is_better(metric: str) -> bool:
    """True of errors and false-positive rates."""
    return any(word in metric for word in ("_px", "fpr", "bad_"))


@dataclass(frozen=True)
class Figures:
    """One method's metric for each target and seed that has one."""

    values: Mapping[Key, float]
    targets: Sequence[str]

    def by_seed(self, target: str | None = None) -> dict[int, float]:
        """On one target; or else the mean of all, for the seeds that have them all."""
        targets = [target] if target is not None else self.targets
        return {
            seed: fmean(self.values[name, seed] for name in targets)
            for seed in dict.fromkeys(seed for _, seed in self.values)
            if all((name, seed) in self.values for name in targets)
        }

    def spread(self, target: str | None = None) -> Spread | None:
        """Of `by_seed`."""
        return spread(list(self.by_seed(target).values()))


@dataclass(frozen=True)
class Summary:
    """A method's results.

    Attributes:
        chosen: The trial that stands for each target and seed.
        honest: Their figures; none if the oracle had a part in them.
        oracle: The figures of the best trials in hindsight.
        minutes: The mean cost of a target and seed, with all its trials.
    """

    method: str
    records: Sequence[Record]
    chosen: Mapping[Key, Record]
    honest: Figures
    oracle: Figures
    minutes: float

    @property
    def by_oracle(self) -> bool:
        """Whether the scored labels chose the models."""
        return any("oracle" in record.labels_spent for record in self.records)


def _grouped[K](records: Iterable[Record], key: Callable[[Record], K]) -> dict[K, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return groups


def summarise(records: Sequence[Record], metric: str, targets: Sequence[str]) -> list[Summary]:
    """One summary a method, in the order of the records."""
    best, summaries = min if lower_is_better(metric) else max, []
    for method, own in _grouped(records, lambda record: record.method).items():
        cells = _grouped(own, lambda record: (record.target, record.seed))
        chosen = {key: kept for key, trials in cells.items() if (kept := by_rule(trials))}
        honest = {
            key: record.metrics[metric]
            for key, record in chosen.items()
            if metric in record.metrics and "oracle" not in record.labels_spent
        }
        oracle = {
            key: best(figures)
            for key, trials in cells.items()
            if (figures := [trial.metrics[metric] for trial in trials if metric in trial.metrics])
        }
        minutes = sum(record.minutes for record in own) / len(cells)
        pair = Figures(honest, targets), Figures(oracle, targets)
        summaries.append(Summary(method, own, chosen, *pair, minutes))
    return summaries
