"""A plugin on a little of its demo data."""

import os
import random
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from shiftbench import registry
from shiftbench.data import Reading, Sample
from shiftbench.files import write_csv
from shiftbench.options import DEMO_BACKBONE, merge
from shiftbench.recipes import DetectorConfig
from shiftbench.runs import Run
from shiftbench.tasks import DemoData
from shiftbench.workflows.fit import fit
from shiftbench.workflows.planning import demo_data

Labels = Literal["true", "permuted", "hidden"]

_IMAGES, _HEAVY_IMAGES = 40, 5
_TINY = {"steps": 4, "val_checks": 1, "val_fraction": 0.02, "accelerator": "cpu"}


class Trial:
    """What the checks of one plugin share: its data, and a first run.

    Args:
        folder: For the runs; it should be empty.
        **options: Further options of `fit`, such as `method={"variant": ...}`.
    """

    def __init__(self, name: str, folder: str | os.PathLike[str], **options: Any) -> None:
        self.name, self.folder, self.given = name, Path(folder).absolute(), merge(options)
        self.plugin = registry.load_plugin(name)
        self.task = registry.load(registry.TASKS, self.plugin.task)()

    @cached_property
    def _demo(self) -> DemoData:
        return demo_data(self.plugin, self.task)

    @cached_property
    def _examples(self) -> list[Sample]:
        reading = Reading(metadata=self._demo.metadata)
        found = [sample for path in self._demo.target for sample in self.task.read(path, reading)]
        found = sorted((sample for sample in found if sample.labelled), key=lambda s: s.path)
        count = _IMAGES if self.task.names_one_class else _HEAVY_IMAGES
        return random.Random(0).sample(found, min(count, len(found)))

    def target(self, labels: Labels = "true") -> Path:
        """The same few target images: with their labels, with each other's, or with none."""
        folder, examples = self.folder / labels / "target", self._examples
        manifest, columns = folder.with_suffix(".csv"), self._demo.metadata
        if not folder.exists():
            donors = {"true": examples, "permuted": examples[1:] + examples[:1]}
            rows: list[dict[str, Any]] = []
            for place, sample in enumerate(examples):
                donor = donors[labels][place] if labels in donors else None
                path = self.task.copy_example(sample, donor, folder, f"{place:03}")
                rows.append({"path": str(path), "label": donor and donor.label})
                rows[-1] |= zip(columns, sample.metadata, strict=True)
            if columns:
                write_csv(manifest, list(rows[0]), rows)
        return manifest if columns else folder

    def fit(self, out: str, labels: Labels = "true", **options: Any) -> Run:
        """A run of a few steps, in this subfolder."""
        demo = self._demo
        data: dict[str, Any] = {
            "source": demo.source,
            "known": demo.known,
            "metadata": demo.metadata,
        }
        data |= {"target": self.target(labels), "backbone": DEMO_BACKBONE}
        if issubclass(self.plugin.config, DetectorConfig):
            data["method.score_threshold"] = 0  # After four steps, no box may reach any other.
        merged = merge(data, self.plugin.presets.get("demo", {}), _TINY, self.given, options)
        return fit(self.name, **merged, out=self.folder / out)

    @cached_property
    def run(self) -> Run:
        """The run that others are compared with."""
        return self.fit("first")
