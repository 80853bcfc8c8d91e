"""What each command calls and prints. Torch is imported only once one runs."""

from collections.abc import Mapping, Sequence
from typing import Any

import shiftbench
from shiftbench.errors import ShiftbenchError, TrainingError
from shiftbench.grid.formats import plain
from shiftbench.options import merge, read_yaml, resolve
from shiftbench.runs import config_yaml


def _cell(value: Any) -> str:
    return f"{value:.4f}" if isinstance(value, float) else str(value)


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    print(plain(rows))


def _print_results(metrics: Mapping[str, float], notes: Sequence[str]) -> None:
    for note in notes:
        print(f"Note: {note}")
    _print_table([(name, _cell(value)) for name, value in metrics.items()])


def _print_run(run: shiftbench.Run) -> None:
    _print_results(run.metrics, run.notes)
    print(f"Run: {run.path}\nReport: {run.report}")


def _is_first_rank() -> bool:
    from shiftbench.engine.world import launcher_placement

    placement = launcher_placement()
    return placement is None or placement.rank == 0


def _demo(**options: Any) -> None:
    """Run installed methods on built-in data, offline, and compare them."""
    result = shiftbench.demo(**options)
    _print_table(result.table)
    print(f"Report: {result.report}")


def _plugins() -> None:
    """List the installed methods, and how to install the missing ones."""
    found = shiftbench.plugins()
    rows = [(p.name, p.plugin.task, p.plugin.setting, p.plugin.summary) for p in found if p.plugin]
    _print_table([("PLUGIN", "TASK", "SETTING", "SUMMARY"), *rows])
    for info in found:
        if info.problem:
            print(f"{info.name}: {info.problem}")


def _fit(print_config: bool = False, config: str | None = None, **options: Any) -> None:
    """Train or adapt one method and score it. Without data flags it uses the demo data."""
    resolved = resolve(options, config)  # Mistakes show before the slow imports.
    if print_config:
        print(config_yaml(resolved), end="")
        return
    run = shiftbench.fit(config=config, **options)
    if _is_first_rank():
        _print_run(run)


def _inspect(**options: Any) -> None:
    """Audit the data and measure the shift, before any training."""
    result = shiftbench.inspect(**options)
    _print_results(result.figures, result.findings)
    print(f"Report: {result.report}")


def _auto(**options: Any) -> None:
    """Try methods, choose one without target labels, and leave a deployable run."""
    run = shiftbench.auto(**options)
    rows = run.record["candidates"]
    _print_table([list(rows[0]), *([_cell(value) for value in row.values()] for row in rows)])
    _print_run(run)


def _evaluate(**options: Any) -> None:
    """Score a finished run on other data."""
    result = shiftbench.evaluate(**options)
    if _is_first_rank():
        _print_results(result.metrics, result.notes)


def _predict(**options: Any) -> None:
    """Write predictions for new images, as CSV or JSON Lines."""
    result = shiftbench.predict(**options)
    if _is_first_rank():
        _print_results({}, result.notes)
        print(f"Wrote {len(result.predictions)} predictions to {options['out']}")


def _export(**options: Any) -> None:
    """Write a run's model as one file that needs no shiftbench, and check it against the run."""
    result = shiftbench.export(**options)
    _print_results({}, result.notes)
    print(
        f"Wrote {result.path}. On {result.images} images it decides as the run does in float32, "
        f"with scores within {result.difference:.1g}."
    )


def _bench(**options: Any) -> None:
    """Fit methods x targets x seeds, and tabulate them. Run it again to do what is left."""
    result = shiftbench.bench(**options)
    _print_table(result.table.rows)
    print(*result.notes, f"Report: {result.path / 'report.html'}", sep="\n")
    print("Beside it: table.md, table.tex, table.csv and records.json")
    if result.failures:
        first_of_each = {reason: cell for cell, reason in reversed(result.failures.items())}
        listed = "".join(f"\n  {cell}: {reason}" for reason, cell in first_of_each.items())
        raise TrainingError(f"Some runs failed. The same command tries them again.{listed}")


def _new(**options: Any) -> None:
    """Write a project for a plugin of your own, with tests and a release workflow."""
    folder = shiftbench.new(**options)
    print(f"Wrote {folder}. In it, run: pip install -e '.[test]' && pytest")


def _check(config: str | None = None, **options: Any) -> None:
    """Test that a plugin keeps the contract: resume, two ranks, no target labels, and more."""
    outcomes = shiftbench.check(**merge(read_yaml(config) if config else {}, options))
    for name, problem in outcomes.items():
        print(f"FAILED  {name}: {problem}" if problem else f"passed  {name}")
    if failed := sum(map(bool, outcomes.values())):
        raise ShiftbenchError(f"'{options['plugin']}' failed {failed} of {len(outcomes)} checks.")


def _completion(shell: str) -> None:
    """Print the script that completes commands, flags and plugins in a shell."""
    from argcomplete import shellcode

    print(shellcode(["shiftbench"], shell=shell))


COMMANDS: dict[str, Any] = {
    "demo": _demo,
    "plugins": _plugins,
    "inspect": _inspect,
    "auto": _auto,
    "fit": _fit,
    "evaluate": _evaluate,
    "predict": _predict,
    "export": _export,
    "bench": _bench,
    "new": _new,
    "check": _check,
    "completion": _completion,
}
