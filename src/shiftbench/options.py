"""Resolving a configuration from defaults, presets, YAML and explicit options."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from shiftbench.config import DATA_OPTIONS, Options, RunConfig
from shiftbench.errors import InputError, suggestion
from shiftbench.files import MEGABYTE, read_text
from shiftbench.registry import load_plugin
from shiftbench.starts import open_start

DEMO_BACKBONE = "demo"
DATASET_NAME = re.compile(r"<(source|target) \d+>")


def flag(name: str) -> str:
    """The command-line spelling of an option."""
    return "--" + name.replace("_", "-")


def validate[OptionsT: Options](
    model: type[OptionsT], values: Mapping[str, Any], prefix: str = ""
) -> OptionsT:
    """Build options, with one line for each mistake, in the user's terms."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        lines = {}
        for mistake in error.errors():
            name = str(mistake["loc"][0]) if mistake["loc"] else ""
            if mistake["type"] == "extra_forbidden":
                reason = f"no such option.{suggestion(name, model.model_fields)}"
            else:
                reason = mistake["msg"].removeprefix("Value error, ")
            lines[name] = f"{flag(prefix + name)}: {reason}" if name else reason
        raise InputError("\n".join(lines.values())) from None


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Combine options; later layers win. Hyphens and `method.NAME` keys are accepted."""
    merged: dict[str, Any] = {}
    method: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            name = str(key).replace("-", "_")
            if name.startswith("method."):
                method[name.removeprefix("method.")] = value
            elif name != "method":
                merged[name] = value
            elif isinstance(value, Mapping | Options):
                method |= {str(k).replace("-", "_"): v for k, v in dict(value).items()}
            elif value is not None:
                raise InputError("'method' must map the plugin's options to values.")
    return {**merged, "method": method}


def read_yaml(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The options in a configuration file."""
    try:
        content = yaml.safe_load(read_text(Path(path), MEGABYTE))
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(content, dict | None):
        raise InputError(f"{path} must map option names to values.")
    return content or {}


def resolve(options: Mapping[str, Any], file: str | os.PathLike[str] | None = None) -> RunConfig:
    """The configuration that these options ask for.

    In rising precedence: defaults, the plugin's preset, its demo preset when no data is named,
    the backbone and image size of the `init` model, the YAML file, and `options`.
    """
    given = merge(read_yaml(file) if file else {}, options)
    if not given.get("plugin"):
        raise InputError("Name a method with --plugin. `shiftbench plugins` lists them.")
    plugin = load_plugin(str(given["plugin"]))
    preset, variant = given.get("preset", "fast"), given["method"].get("variant")
    layers = [plugin.presets.get(name, {}) for name in (str(preset), f"{preset}:{variant}")]
    if not any(given.get(name) for name in DATA_OPTIONS):
        layers += [{"backbone": DEMO_BACKBONE}, plugin.presets.get("demo", {})]
    if given.get("init"):
        init = given["init"]
        start = open_start(os.path.expanduser(str(init) if isinstance(init, int) else init))
        if "backbone" not in {*start.options, *given}:
            raise InputError(f"--init {init} holds only weights. Name its model with --backbone.")
        layers.append(start.options)
    return _with_absolute_paths(build(merge(*layers, given)))


def build(values: Mapping[str, Any]) -> RunConfig:
    """Validate complete options, the plugin's own included."""
    method = validate(load_plugin(values["plugin"]).config, values["method"], "method.")
    return validate(RunConfig, {**values, "method": method})


def _with_absolute_paths(config: RunConfig) -> RunConfig:
    """So that a saved configuration means the same from any working directory."""
    changes: dict[str, Any] = {
        name: os.path.abspath(os.path.expanduser(value))
        for name in ("data", "image_root", "init", "out")
        if (value := getattr(config, name))
    }
    if not config.data:
        for name in ("source", "target"):
            changes[name] = tuple(map(absolute_location, getattr(config, name)))
    if config.backbone != DEMO_BACKBONE and os.path.isdir(config.backbone):
        changes["backbone"] = os.path.abspath(config.backbone)
    return config.model_copy(update=changes)


def absolute_location(location: str) -> str:
    """An absolute path, unless `location` stands for a Python dataset."""
    if DATASET_NAME.fullmatch(location):
        return location
    return os.path.abspath(os.path.expanduser(location))
