"""`adagraph` on ETH-80, over source and target viewpoints drawn by seed.

Objects numbered up to 5 are trained on, with labels in the source viewpoint only; the others are
scored. Usage: python benchmarks/viewpoints.py ETH80 OUT [SEED]
"""

import csv
import random
import sys
from pathlib import Path
from statistics import fmean, stdev

import shiftbench
from shiftbench.files import write_csv

PAIRS = 12

if __name__ == "__main__":
    root, out = (Path(path).absolute() for path in sys.argv[1:3])
    with (root / "images.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        row["path"] = str(root / row["path"])
        row["split"] = "train" if int(row["object"].removeprefix(row["label"])) <= 5 else "test"
    write_csv(out / "images.csv", list(rows[0]), rows)
    views, draw = sorted({row["domain"] for row in rows}), random.Random(int(*sys.argv[3:]))
    found = []
    for source, target in (draw.sample(views, 2) for _ in range(PAIRS)):
        metrics = shiftbench.fit(
            "adagraph",
            data=out / "images.csv",
            source=source,
            target=target,
            metadata=["polar", "azimuth"],
            image_size=96,
            method={"periods": [0, 360]},
            out=out / f"{source}-to-{target}",
        ).metrics
        found.append((metrics["source_only_accuracy"], metrics["accuracy"]))
        print(f"{source} to {target}: {found[-1][0]:.3f} {found[-1][1]:.3f}", flush=True)
    before, after = map(fmean, zip(*found, strict=True))
    error = stdev(adapted - plain for plain, adapted in found) / PAIRS**0.5
    print(f"source only {before:.3f}, adagraph {after:.3f}, standard error of the gain {error:.3f}")
