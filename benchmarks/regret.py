"""Each selection rule's regret against the oracle, from the `selection.csv` of finished runs.

A run's candidates are the unadapted model and every adapted checkpoint. Regret is the best one's
accuracy less the chosen one's, on the images judged. Usage: python benchmarks/regret.py RUN...
"""

import csv
import sys
from collections import defaultdict
from statistics import fmean

from shiftbench import Run
from shiftbench.config import LABEL_FREE_RULES
from shiftbench.engine.selection import UNADAPTED, winner
from shiftbench.grid.formats import markdown

RULES = ("last", "source-val", *LABEL_FREE_RULES)


def regrets(run: Run) -> dict[str, float]:
    with (run.path / "selection.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["target_accuracy"]]
    rows.sort(key=lambda row: row["candidate"] != UNADAPTED)
    candidates = [
        {
            "scores": {rule: float(row[rule]) for rule in RULES if row.get(rule)},
            "classes_in_use": float(row["classes_in_use"]),
        }
        for row in rows
    ]
    accuracies = [100 * float(row["target_accuracy"]) for row in rows]
    rules = ("last", *candidates[0]["scores"])
    return {rule: max(accuracies) - accuracies[winner(candidates, rule)] for rule in rules}


def cell(runs: list[dict[str, float]], rule: str) -> str:
    found = [run[rule] for run in runs if rule in run]
    return f"{fmean(found):.1f} ({max(found):.1f})" if found else "-"


if __name__ == "__main__":
    columns = defaultdict(list)
    for run in map(Run, sys.argv[1:]):
        columns[run.record["config"]["plugin"]].append(regrets(run))
    columns["All"] = [run for runs in columns.values() for run in runs]
    header = ["Rule", *(f"{name}, {len(runs)} runs" for name, runs in columns.items())]
    rows = ([rule, *(cell(runs, rule) for runs in columns.values())] for rule in RULES)
    print(markdown([header, *rows]))
