"""Each selection rule's regret against the oracle, from the `selection.csv` of finished runs.

A run's candidates are the unadapted model and every adapted checkpoint. Regret is the best one's
accuracy less the chosen one's, on the images judged. Usage: python benchmarks/regret.py RUN...
"""

import csv
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from shiftbench.config import LABEL_FREE_RULES
from shiftbench.engine.selection import UNADAPTED, winner

RULES = ("last", "source-val", *LABEL_FREE_RULES)

if __name__ == "__main__":
    regrets = defaultdict(list)
    for run in sys.argv[1:]:
        with Path(run, "selection.csv").open(newline="") as file:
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
        for rule in ("last", *candidates[0]["scores"]):
            regrets[rule].append(max(accuracies) - accuracies[winner(candidates, rule)])
    print("| Rule | Runs | Mean regret | Largest |\n|---|---|---|---|")
    for rule, found in sorted(regrets.items(), key=lambda item: fmean(item[1])):
        print(f"| `{rule}` | {len(found)} | {fmean(found):.2f} | {max(found):.1f} |")
