"""The intra-domain, single-source and multi-source tracks (Lu et al., 2024)."""

import csv
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import shiftbench
from shiftbench.data import Sample
from shiftbench.files import atomic, write_csv
from shiftbench_ood import splits
from shiftbench_ood.config import OODConfig

PathLike = str | os.PathLike[str]
Row = dict[str, Any]

_FIGURES = ("auroc", "fpr95", "hos")


def _write_manifest(path: Path, domain: str, samples: Sequence[Sample]) -> Path:
    with atomic(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        rows = ((sample.path, sample.label, domain) for sample in samples)
        csv.writer(file).writerows([("path", "label", "domain"), *rows])
    return path


def _cells(names: Sequence[str]) -> Iterator[tuple[str, list[str], dict[str, str]]]:
    """Each model's folder name, its sources, and the track of each of its targets."""
    for place, name in enumerate(names):
        tracks = {other: "intra-domain" if other == name else "single-source" for other in names}
        yield f"from-{place}", [name], tracks
        if len(names) > 2:
            yield f"without-{place}", [n for n in names if n != name], {name: "multi-source"}


def _run_order(
    domains: Mapping[str, splits.Domain], folder: Path, options: Mapping[str, Any]
) -> Iterator[Row]:
    support, test = {}, {}
    for place, (name, domain) in enumerate(domains.items()):
        support[name] = _write_manifest(folder / f"support-{place}.csv", name, domain.support)
        test[name] = _write_manifest(folder / f"test-{place}.csv", name, domain.test)
    for cell, sources, targets in _cells(list(domains)):
        # Naming every target keeps their copies out of the support, and caches their features.
        known, unseen = [support[n] for n in sources], [test[n] for n in targets]
        run = shiftbench.fit("ood", **options, source=known, target=unseen, out=folder / cell)
        config = run.record["config"]
        shared = {name: config[name] for name in ("accelerator", "skip_unreadable")}
        scorers = OODConfig(**config["method"]).chosen
        for target, track in targets.items():
            metrics = shiftbench.evaluate(run, test[target], **shared).metrics
            for scorer in scorers:
                prefix = "" if scorer == scorers[0] else f"{scorer}_"
                if f"{prefix}auroc" in metrics:
                    place_row = {"track": track, "source": "+".join(sources), "target": target}
                    figures = {name: metrics[prefix + name] for name in _FIGURES}
                    yield {**place_row, "scorer": scorer, **figures}


def run_tracks(
    data: PathLike,
    out: PathLike,
    *,
    ooddb: PathLike | None = None,
    orders: int = 3,
    repair: bool = True,
    **options: Any,
) -> list[Row]:
    """Run every track, and return the mean figures of each scorer on each.

    `out` gets the runs, `cells.csv` and `tracks.csv`. The same call again resumes.

    Args:
        data: A folder of domains or a manifest; with `ooddb`, the data set's image root.
        ooddb: One data set's folder of OODDB split files.
        orders: How many draws of the known classes to average.
        repair: Remove the images that OODDB's Textures splits list under two classes.
        **options: Options of `shiftbench.fit`.
    """
    root, folder = Path(data).absolute(), Path(out)
    draws = (
        splits.ooddb(Path(ooddb), root, orders, repair) if ooddb else splits.any_data(root, orders)
    )
    cells = [
        {"order": order, **row}
        for order, domains in enumerate(draws)
        for row in _run_order(domains, folder / f"order-{order}", options)
    ]
    if not cells:
        raise shiftbench.InputError("No test set has both known and unknown classes.")
    groups = defaultdict(list)
    for cell in cells:
        groups[cell["track"], cell["scorer"]].append(cell)
    means = [
        {"track": track, "scorer": scorer} | {n: fmean(row[n] for row in rows) for n in _FIGURES}
        for (track, scorer), rows in groups.items()
    ]
    write_csv(folder / "cells.csv", list(cells[0]), cells)
    write_csv(folder / "tracks.csv", list(means[0]), means)
    return means
