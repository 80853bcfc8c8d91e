"""From `bench`'s options to the fits that they ask for."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from shiftbench import registry
from shiftbench.config import BenchOptions, RunConfig
from shiftbench.data import Reading
from shiftbench.data.domains import Domains, short_name
from shiftbench.errors import InputError
from shiftbench.files import digest
from shiftbench.grid.search import trials
from shiftbench.options import flag, merge, resolve
from shiftbench.tasks import Task

MOST_CELLS = 100_000
_SET_BY_THE_GRID = ("seed", "target", "out")
_EQUAL_IN_A_BASELINE = ("backbone", "image_size", "batch_size", "steps")


@dataclass(frozen=True)
class Method:
    """A row of the table: its options as the user gave them, and what to search."""

    name: str
    options: Mapping[str, Any]
    search: Mapping[str, Any]


@dataclass(frozen=True)
class Cell:
    """One fit, with the values that its trial drew."""

    method: str
    target: str
    trial: Mapping[str, Any]
    config: RunConfig

    @property
    def folder(self) -> Path:
        """Named by the options, so that equal cells are one, and a changed grid keeps the rest."""
        config = self.config
        words = re.sub(r"\W+", "-", f"{config.plugin}-{self.target}", flags=re.ASCII)[:60]
        return Path("cells", f"{words}-{config.seed}-{digest(config.identity())[:10]}")

    def __str__(self) -> str:
        drawn = "".join(f", {name} {value}" for name, value in self.trial.items())
        return f"{self.method} on {self.target}, seed {self.config.seed}{drawn}"


def _method(entry: str | Mapping[str, Any], common: Mapping[str, Any], search: Any) -> Method:
    own = merge({"plugin": entry} if isinstance(entry, str) else entry)
    name, own_search = own.pop("name", None), own.pop("search", search)
    if not own.get("plugin"):
        raise InputError(f"Each of --methods needs a plugin, and {entry} has none.")
    if not isinstance(own_search, Mapping | None):
        raise InputError(f"The search of {own['plugin']} must map options to their values.")
    options = merge(common, own)
    if fixed := [key for key in _SET_BY_THE_GRID if key in options]:
        raise InputError(f"bench sets each run's {flag(fixed[0])}. Use --seeds, --target or --out.")
    changes = {key: value for key, value in own.items() if key not in ("plugin", "method")}
    words = [own["plugin"], *(f"{k}={v}" for k, v in (changes | own["method"]).items())]
    return Method(str(name or " ".join(map(str, words))), options, own_search or {})


def task_of(methods: Sequence[Method]) -> Task:
    """The one task that all the methods are for."""
    names = {m.name: registry.load_plugin(str(m.options["plugin"])).task for m in methods}
    if len(set(names.values())) > 1:
        listed = ", ".join(f"{name} is for {task}" for name, task in names.items())
        raise InputError(f"One table compares methods of one task, but {listed}.")
    task: Task = registry.load(registry.TASKS, names[methods[0].name])()
    return task


def choose_methods(
    bench: BenchOptions, common: Mapping[str, Any]
) -> tuple[list[Method], str | None]:
    """The rows, and the name of the one that the others are compared with.

    That is the first plain source-only method; or else the baseline that a plugin declares, added
    with that plugin's network and length.
    """
    methods = [_method(entry, common, bench.search) for entry in bench.methods]
    names = [method.name for method in methods]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"--methods has {twice[0]} twice. Give one of them another name.")
    if bench.baseline:
        if bench.baseline not in names:
            raise InputError(f"--baseline {bench.baseline} is not one of {', '.join(names)}.")
        return methods, bench.baseline
    plugins = [registry.load_plugin(str(method.options["plugin"])) for method in methods]
    for method, plugin in zip(methods, plugins, strict=True):
        if plugin.setting == "source-only" and not plugin.baseline:
            return methods, method.name
    for method, plugin in zip(methods, plugins, strict=True):
        if plugin.baseline:
            config = resolve({**method.options, "target": bench.target[:1]})
            equal = {name: getattr(config, name) for name in _EQUAL_IN_A_BASELINE}
            known = registry.load_plugin(plugin.baseline).config.model_fields
            shared = {name: value for name, value in common["method"].items() if name in known}
            options = {**common, **equal, "plugin": plugin.baseline, "method": shared}
            return [Method(plugin.baseline, options, {}), *methods], plugin.baseline
    return methods, None


def _targets(bench: BenchOptions, config: RunConfig, task: Task) -> dict[str, tuple[str, ...]]:
    """Each column's name and `--target`."""
    if config.uses_demo_data:
        return {"demo": ()}
    if not config.data:
        if not bench.target:
            raise InputError("Name the domains with --target, or their folder with --data.")
        return {short_name(path, bench.target): (path,) for path in bench.target}
    domains = Domains(task, config, {}, Reading(metadata=config.metadata))
    usual = domains.benchmark.target if domains.benchmark else ()
    source, _ = domains.choose(config.source, ()) if config.source else ((), ())
    wanted = bench.target or usual or [name for name in domains.names if name not in source]
    return {name: (name,) for name in domains.choose(config.source, wanted)[1]}


def lay_out(bench: BenchOptions, methods: Sequence[Method], task: Task) -> list[Cell]:
    """Every cell, one method after another, so that a shared stage is seldom waited for."""
    cells: list[Cell] = []
    targets = _targets(bench, resolve({**methods[0].options, "target": bench.target[:1]}), task)
    seeds = dict.fromkeys(bench.seeds)
    for method in methods:
        drawn = trials(method.search, bench.trials, MOST_CELLS)
        if len(cells) + len(drawn) * len(targets) * len(seeds) > MOST_CELLS:
            raise InputError(f"The grid is past the limit of {MOST_CELLS:,} runs.")
        own = [
            Cell(
                method.name, name, trial, resolve(merge(method.options, trial, {"target": target}))
            )
            for name, target in targets.items()
            for trial in drawn
        ]
        if len(drawn) > 1 and own[0].config.select == "last":
            raise InputError(f"The search of {method.name} needs a rule to choose by: --select.")
        cells += [
            replace(cell, config=cell.config.model_copy(update={"seed": seed}))
            for seed in seeds
            for cell in own
        ]
    return cells
