"""The command line: parsing and display. Torch is imported only once a command runs."""

import argparse
import io
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NoReturn, get_args, get_origin

import shiftbench
from shiftbench.config import (
    AutoOptions,
    EvaluateOptions,
    InspectOptions,
    Options,
    RunConfig,
    RuntimeOptions,
)
from shiftbench.errors import InputError, Interrupted, ShiftbenchError, suggestion
from shiftbench.options import flag, merge, read_yaml, resolve
from shiftbench.registry import load_plugin
from shiftbench.runs import config_yaml

_FIRST_FLAGS = ("plugin", "source", "target", "data", "known", "out")


class _Parser(argparse.ArgumentParser):
    """Leaves out the flags that were not given, so that presets and YAML can fill them."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(argument_default=argparse.SUPPRESS, allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def _add_flags(
    parser: Any, model: type[Options], defaults: Mapping[str, Any], prefix: str = ""
) -> None:
    first = [name for name in _FIRST_FLAGS if name in model.model_fields]
    for name in dict.fromkeys([*first, *model.model_fields]):
        if name == "method":
            continue
        field = model.model_fields[name]
        kind = field.annotation
        settings: dict[str, Any] = {"metavar": {int: "N", float: "X"}.get(kind, name.upper())}  # type: ignore[arg-type]
        if kind is bool:
            settings = {"nargs": "?", "const": True, "metavar": "true|false"}
        elif get_origin(kind) is Literal:
            settings["metavar"] = "|".join(map(str, get_args(kind)))
        elif any(get_origin(option) in (tuple, list) for option in (kind, *get_args(kind))):
            settings |= {"nargs": "+", "action": "extend"}
        text = field.description or ""
        default = None if field.is_required() else defaults.get(name, field.default)
        if default not in (None, ()):
            text += f" [{default}]"
        spellings = dict.fromkeys([flag(prefix + name), f"--{prefix}{name}"])
        shown, *hidden = spellings
        parser.add_argument(shown, dest=prefix + name, help=text.replace("%", "%%"), **settings)
        for spelling in hidden:
            parser.add_argument(spelling, dest=prefix + name, help=argparse.SUPPRESS, **settings)


def _add_fit_flags(parser: _Parser, arguments: Sequence[str]) -> None:
    """The flags depend on the plugin, which the arguments or their YAML file name."""
    early = _Parser(prog=parser.prog, add_help=False)
    for name in ("--plugin", "--config", "--preset"):
        early.add_argument(name)
    chosen = vars(early.parse_known_args(arguments)[0])
    chosen = merge(read_yaml(chosen["config"]) if "config" in chosen else {}, chosen)
    plugin = load_plugin(str(chosen["plugin"])) if chosen.get("plugin") else None
    defaults = merge(plugin.presets.get(str(chosen.get("preset", "fast")), {}) if plugin else {})
    _add_flags(parser, RunConfig, defaults)
    parser.add_argument("--config", metavar="FILE", help="YAML options; flags override them.")
    parser.add_argument("--print-config", action="store_true", help="Print the options and stop.")
    if plugin:
        group = parser.add_argument_group(f"options of {chosen['plugin']}", plugin.summary)
        _add_flags(group, plugin.config, defaults["method"], "method.")
    else:
        parser.epilog = "Add --plugin NAME to see that method's own options and defaults."


def _parse(arguments: Sequence[str]) -> dict[str, Any]:
    parser = _Parser(prog="shiftbench", description=shiftbench.__doc__)
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    commands = {
        name: subparsers.add_parser(name, help=function.__doc__, description=function.__doc__)
        for name, function in _COMMANDS.items()
    }
    commands["demo"].add_argument("--out", metavar="DIR", help="Where the runs go. [runs/demo]")
    for name in ("evaluate", "predict", "export"):
        commands[name].add_argument("run", metavar="RUN", help="A finished run's folder.")
    commands["evaluate"].add_argument(
        "--out", metavar="DIR", help="A new folder for the metrics, predictions and report."
    )
    commands["predict"].add_argument("paths", metavar="PATH", nargs="+", help="Images or folders.")
    commands["predict"].add_argument(
        "--out", metavar="FILE", required=True, help="A .csv or .jsonl file."
    )
    export = commands["export"].add_argument
    export("--out", metavar="FILE", required=True, help="A .onnx or .pt2 file.")
    export("--format", metavar="onnx|pt2", help="By default, the file's extension.")
    export("--unadapted", action="store_true", help="A test-time method, as it is before adapting.")
    _add_flags(commands["inspect"], InspectOptions, {})
    _add_flags(commands["auto"], AutoOptions, {})
    _add_flags(commands["evaluate"], EvaluateOptions, {})
    _add_flags(commands["predict"], RuntimeOptions, {})
    if arguments[0] == "fit":
        _add_fit_flags(commands["fit"], arguments[1:])
    parsed, extra = parser.parse_known_args(arguments)
    if extra:
        command = commands[parsed.command]
        hint = suggestion(extra[0].partition("=")[0], command._option_string_actions)
        raise InputError(f"Unknown argument {extra[0]}.{hint} See `{command.prog} --help`.")
    return vars(parsed)


def _cell(value: Any) -> str:
    return f"{value:.4f}" if isinstance(value, float) else str(value)


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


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


_COMMANDS: dict[str, Any] = {
    "demo": _demo,
    "plugins": _plugins,
    "inspect": _inspect,
    "auto": _auto,
    "fit": _fit,
    "evaluate": _evaluate,
    "predict": _predict,
    "export": _export,
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names need not suit the terminal.
    try:
        options = _parse((sys.argv[1:] if arguments is None else arguments) or ["--help"])
        _COMMANDS[options.pop("command")](**options)
    except (ShiftbenchError, Interrupted) as error:
        print(f"shiftbench: {error}", file=sys.stderr)
        return error.exit_status
    except OSError as error:
        if error.filename is None:
            raise
        print(f"shiftbench: {error.filename}: {error.strerror}.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
