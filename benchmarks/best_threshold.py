"""The HOS of closed-set runs that reject by confidence, at the best threshold there is.

The threshold is chosen with the target's labels, so no honest rule could do better.
Usage: python benchmarks/best_threshold.py RUN..., for runs whose target is class folders.
"""

import sys
from pathlib import Path

import numpy as np

from shiftbench import Run
from shiftbench.metrics.recognition import UNKNOWN_INDEX, open_set_metrics

for run in map(Run, sys.argv[1:]):
    index, rows = {name: place for place, name in enumerate(run.classes)}, run.predictions
    labels = np.array([index.get(Path(row["path"]).parent.name, UNKNOWN_INDEX) for row in rows])
    closest = np.array([index[row["prediction"]] for row in rows])
    scores = np.array([float(row["score"]) for row in rows])
    tried = (open_set_metrics(labels, closest, scores <= t, scores) for t in np.unique(scores))
    best = max(tried, key=lambda metrics: metrics["hos"])
    print(f"{run.path}: oracle HOS {best['hos']:.4f}, AUROC {best['auroc']:.4f}")
