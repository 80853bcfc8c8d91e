"""The flags of each command, generated from the options."""

import argparse
import os
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NoReturn, get_args, get_origin

import shiftbench
from shiftbench.cli.commands import COMMANDS
from shiftbench.config import (
    AutoOptions,
    BenchOptions,
    EvaluateOptions,
    InspectOptions,
    Options,
    RunConfig,
    RuntimeOptions,
)
from shiftbench.errors import InputError, suggestion
from shiftbench.options import flag, merge, read_yaml
from shiftbench.registry import load_plugin, plugin_names

_FIRST_FLAGS = ("plugin", "source", "target", "data", "known", "out")


class _Parser(argparse.ArgumentParser):
    """Leaves out the flags that were not given, so that presets and YAML can fill them."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(argument_default=argparse.SUPPRESS, allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def _offer(choices: Sequence[str], **_: Any) -> Sequence[str]:
    return choices


def _plugin_names(**_: Any) -> list[str]:
    return plugin_names()


def _add_flags(
    parser: Any,
    model: type[Options],
    defaults: Mapping[str, Any],
    prefix: str = "",
    without: Collection[str] = ("method",),
) -> None:
    first = [name for name in _FIRST_FLAGS if name in model.model_fields]
    for name in dict.fromkeys([*first, *model.model_fields]):
        if name in without:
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
        if default not in (None, (), {}):
            text += f" [{default}]"
        spellings = dict.fromkeys([flag(prefix + name), f"--{prefix}{name}"])
        shown, *hidden = spellings
        added = parser.add_argument(
            shown, dest=prefix + name, help=text.replace("%", "%%"), **settings
        )
        if get_origin(kind) is Literal:
            added.completer = partial(_offer, get_args(kind))
        elif prefix + name in ("plugin", "methods"):
            added.completer = _plugin_names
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


def _add_bench_flags(parser: _Parser) -> None:
    parser.add_argument(
        "config", metavar="FILE", nargs="?", help="YAML options; flags override them."
    )
    _add_flags(parser, BenchOptions, {})
    group = parser.add_argument_group("options of fit, for every method")
    unset = dict.fromkeys(RunConfig.model_fields)  # Each plugin's preset has its own defaults.
    _add_flags(
        group, RunConfig, unset, without={*BenchOptions.model_fields, "method", "plugin", "seed"}
    )


def build_parsers(arguments: Sequence[str]) -> tuple[_Parser, dict[str, _Parser]]:
    """The whole parser, and each command's. `fit` has the flags of the plugin in `arguments`."""
    parser = _Parser(prog="shiftbench", description=shiftbench.__doc__)
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    commands = {
        name: subparsers.add_parser(name, help=function.__doc__, description=function.__doc__)
        for name, function in COMMANDS.items()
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
    _add_bench_flags(commands["bench"])
    commands["new"].add_argument("name", metavar="NAME", help="The plugin's name.")
    commands["new"].add_argument("--out", metavar="DIR", help="A new folder. [shiftbench-NAME]")
    check: Any = commands["check"].add_argument
    check("plugin", metavar="NAME", help="An installed plugin.").completer = _plugin_names
    check("--config", metavar="FILE", help="YAML options of fit, such as a variant.")
    commands["completion"].add_argument("shell", choices=("bash", "zsh", "fish"))
    if "fit" in arguments[:1]:
        _add_fit_flags(commands["fit"], arguments[1:])
    return parser, commands


def _complete() -> None:
    """Answer the shell and exit. The last word is still being typed, so it names no plugin."""
    from argcomplete import autocomplete, split_line

    finished_words = split_line(os.environ["COMP_LINE"], int(os.environ["COMP_POINT"]))[3][1:]
    try:
        parser, _ = build_parsers(finished_words)
    except InputError:
        parser, _ = build_parsers(finished_words[:1])
    autocomplete(parser, always_complete_options="long")


def parse(arguments: Sequence[str]) -> dict[str, Any]:
    """The `command`, and the options that were given."""
    if "_ARGCOMPLETE" in os.environ:
        _complete()
    parser, commands = build_parsers(arguments)
    parsed, extra = parser.parse_known_args(arguments)
    if extra:
        command = commands[parsed.command]
        hint = suggestion(extra[0].partition("=")[0], command._option_string_actions)
        raise InputError(f"Unknown argument {extra[0]}.{hint} See `{command.prog} --help`.")
    return vars(parsed)
