"""A table of methods and targets, from run records alone."""

from collections.abc import Iterator, Sequence
from typing import Any

from shiftbench.grid.records import Record
from shiftbench.grid.summary import CONFIDENCE, Figures, Gain, Summary, paired_gain, summarise

UNADAPTED = "source only"
MISSING = "-"
CSV_COLUMNS = (
    *("method", "target", "metric", "rule", "seeds", "mean", "deviation", "baseline"),
    *("gain", "gain_low", "gain_high", "minutes", "ORACLE_mean", "ORACLE_deviation"),
)


class Table:
    """Figures over seeds, for each target and for their mean.

    Args:
        baseline: The method that the others are compared with. Without one, it is the first
            method's model before adapting, where that was scored.
        targets: The columns, if more than the records have.
        oracle: Also show what choosing trials by the scored labels would give.
    """

    def __init__(
        self,
        records: Sequence[Record],
        metric: str,
        baseline: str | None = None,
        targets: Sequence[str] = (),
        oracle: bool = False,
    ) -> None:
        self.metric = metric
        self.targets = list(dict.fromkeys([*targets, *(record.target for record in records)]))
        self.summaries = summarise(records, metric, self.targets)
        for summary in self.summaries if baseline is None else ():
            before = [r for kept in summary.chosen.values() if (r := kept.unadapted(UNADAPTED))]
            if before and baseline is None:
                self.summaries[:0], baseline = summarise(before, metric, self.targets), UNADAPTED
        self.summaries.sort(key=lambda summary: summary.method != baseline)
        self.baseline = next((s for s in self.summaries if s.method == baseline), None)
        self._seeds = len({record.seed for record in records})
        self._has_oracle_rows = any(summary.by_oracle for summary in self.summaries)
        self._oracle = oracle or self._has_oracle_rows
        self._scale, self._digits = (1, 2) if metric.endswith("_px") else (100, 1)

    def gain(self, summary: Summary, target: str | None = None) -> Gain | None:
        """Over the baseline, on one target or on their mean."""
        if self.baseline is None or summary is self.baseline:
            return None
        return paired_gain(summary.honest.by_seed(target), self.baseline.honest.by_seed(target))

    def _number(self, value: float, sign: str = "") -> str:
        return f"{self._scale * value:{sign}z.{self._digits}f}"

    def figure(self, figures: Figures, target: str | None = None) -> str:
        """A mean and deviation as text, with the number of seeds if some are missing."""
        if (found := figures.spread(target)) is None:
            return MISSING
        text = self._number(found.mean)
        text += "" if found.deviation is None else f" ± {self._number(found.deviation)}"
        return text if found.seeds == self._seeds else f"{text} (n={found.seeds})"

    def gain_text(self, summary: Summary) -> str:
        """The gain on the mean, with its interval."""
        if (gain := self.gain(summary)) is None:
            return MISSING
        ends = [self._number(end, "+") for end in (gain.low, gain.high) if end is not None]
        return self._number(gain.mean, "+") + (f" [{', '.join(ends)}]" if ends else "")

    def _columns(self) -> Iterator[tuple[str, list[str]]]:
        rows, several = self.summaries, len(self.targets) > 1
        yield "Method", [summary.method for summary in rows]
        for title, name in (("Backbone", "backbone"), ("Size", "image_size"), ("Rule", "rule")):
            values = [_listed(summary, name) for summary in rows]
            if len(set(values)) > 1:
                yield title, values
        for target in self.targets:
            yield target, [self.figure(summary.honest, target) for summary in rows]
        if several:
            yield "Mean", [self.figure(summary.honest) for summary in rows]
        if self.baseline and len(rows) > 1:
            yield "Gain", list(map(self.gain_text, rows))
        yield "Minutes", [_duration(summary.minutes) for summary in rows]
        for target in self.targets if self._has_oracle_rows and several else ():
            yield f"ORACLE {target}", [self.figure(summary.oracle, target) for summary in rows]
        if self._oracle:
            yield "ORACLE", [self.figure(summary.oracle) for summary in rows]

    @property
    def rows(self) -> list[tuple[str, ...]]:
        """The text of the header, and of each method."""
        return list(zip(*([title, *cells] for title, cells in self._columns()), strict=True))

    @property
    def notes(self) -> list[str]:
        """What a reader must know of the figures."""
        seeds = f"mean ± sample deviation of {self._seeds} seeds" if self._seeds > 1 else "one seed"
        notes = [f"{self.metric}{' in %' * (self._scale == 100)}: {seeds}."]
        if len(rules := {_listed(summary, "rule") for summary in self.summaries}) == 1:
            notes.append(f"Selection rule: {rules.pop()}.")
        if self.baseline and len(self.summaries) > 1:
            interval = f", with its {CONFIDENCE:.0%} t interval, paired by seed" * (self._seeds > 1)
            notes.append(f"Gain is over {self.baseline.method}{interval}.")
        if self._oracle:
            notes.append("ORACLE is chosen on the scored labels: an upper bound, not a result.")
        for summary in self.summaries:
            if count := max(record.labels_spent.get("labelled", 0) for record in summary.records):
                notes.append(f"{summary.method} is weakly supervised, by {count} target labels.")
            searched = [record.score for record in summary.records if record.trial]
            if searched and set(searched) == {None}:
                notes.append(f"The rule gave the trials of {summary.method} no score to choose by.")
            elif _all_tied(summary):
                notes.append(f"The trials of {summary.method} tie, so the first stands.")
        return notes

    def numbers(self) -> Iterator[dict[str, Any]]:
        """Rows with `CSV_COLUMNS`, unrounded: each target, then their mean without a target."""
        for summary in self.summaries:
            for target in (*self.targets, None):
                row = {"method": summary.method, "target": target, "metric": self.metric}
                found: dict[str, Any] = {"rule": _listed(summary, "rule")}
                if honest := summary.honest.spread(target):
                    found |= honest._asdict()
                if self.baseline and (gain := self.gain(summary, target)):
                    found |= dict(zip(("gain", "gain_low", "gain_high"), gain, strict=True))
                    found["baseline"] = self.baseline.method
                if self._oracle and (oracle := summary.oracle.spread(target)):
                    found |= {"ORACLE_mean": oracle.mean, "ORACLE_deviation": oracle.deviation}
                yield row | found | {"minutes": summary.minutes if target is None else None}


def _duration(minutes: float | None) -> str:
    if not minutes:
        return MISSING
    return f"{minutes:.1f}" if minutes >= 0.05 else f"{minutes:.2f}"


def _listed(summary: Summary, name: str) -> str:
    return ", ".join(dict.fromkeys(str(getattr(record, name)) for record in summary.records))


def _all_tied(summary: Summary) -> bool:
    scores = {(record.target, record.seed, record.score) for record in summary.records}
    return len(summary.records) > len(summary.chosen) == len(scores)
