"""Finding plugins, tasks and benchmarks through entry points."""

from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from shiftbench.errors import InputError, suggestion
from shiftbench.plugin import Plugin

PLUGINS = "shiftbench.plugins"
TASKS = "shiftbench.tasks"
BENCHMARKS = "shiftbench.datasets"

_NOUNS = {PLUGINS: "plugin", TASKS: "task", BENCHMARKS: "benchmark"}

# For install hints only: the folders under plugins/ that each method needs.
FIRST_PARTY = {
    "adain-dg": ("style", "adain-dg"),
    "adagraph": ("adagraph",),
    "cow": ("cow",),
    "features": ("features",),
    "mda": ("mda",),
    **dict.fromkeys(("adabn", "omla", "onda", "tent"), ("online",)),
    **dict.fromkeys(("coral", "deep-coral", "meca"), ("coral",)),
    **dict.fromkeys(("plr", "shot"), ("plr",)),
    "hymos": ("style", "hymos"),
    "ood": ("ood",),
    "oshot": ("oshot",),
    "resend": ("resend",),
}


@dataclass(frozen=True)
class PluginInfo:
    """A row of `shiftbench plugins`: a working plugin, or what is wrong with it."""

    name: str
    distribution: str
    plugin: Plugin | None = None
    problem: str = ""


def _distribution(entry: EntryPoint) -> str:
    return f"{entry.dist.name} {entry.dist.version}" if entry.dist else "unknown"


def _install_hint(name: str) -> str:
    folders = " ".join(f"./plugins/{folder}" for folder in FIRST_PARTY[name])
    return f"not installed. In a shiftbench checkout, run: pip install . {folders}"


def _find(group: str, name: str) -> EntryPoint:
    noun, installed = _NOUNS[group], entry_points(group=group)
    matches = list(installed.select(name=name))
    if len(matches) > 1:
        owners = " and ".join(sorted(map(_distribution, matches)))
        raise InputError(f"The {noun} '{name}' is provided by {owners}. Uninstall one.")
    if matches:
        return matches[0]
    uninstalled = FIRST_PARTY if group == PLUGINS else {}
    if name in uninstalled:
        raise InputError(f"The plugin '{name}' is {_install_hint(name)}")
    raise InputError(
        f"There is no {noun} '{name}'.{suggestion(name, [*installed.names, *uninstalled])} "
        f"Installed: {', '.join(sorted(installed.names))}."
    )


def load(group: str, name: str) -> Any:
    """Import one entry point, and no other."""
    entry = _find(group, name)
    try:
        loaded = entry.load()
        if group == PLUGINS and not isinstance(loaded, Plugin):
            raise TypeError(f"{entry.value} is not a shiftbench.Plugin")
    except (Exception, SystemExit) as error:
        raise InputError(
            f"The {_NOUNS[group]} '{name}' from {_distribution(entry)} is broken: "
            f"{type(error).__name__}: {error}"
        ) from error
    return loaded


def load_plugin(name: str) -> Plugin:
    """The declaration of an installed plugin."""
    return load(PLUGINS, name)


def plugin_distribution(name: str) -> str:
    """The name and version of the distribution that provides a plugin."""
    return _distribution(_find(PLUGINS, name))


def plugin_package(name: str) -> str:
    """The package that holds a plugin: all of it, or a built-in method's own."""
    module = _find(PLUGINS, name).module
    return module if module.startswith("shiftbench.") else module.partition(".")[0]


def plugin_names() -> list[str]:
    """Those installed, without importing any."""
    return sorted(entry_points(group=PLUGINS).names)


def plugins() -> list[PluginInfo]:
    """Installed plugins, broken ones included, then the first-party ones that are missing."""
    installed = {entry.name: entry for entry in entry_points(group=PLUGINS)}
    rows = []
    for name, entry in sorted(installed.items()):
        try:
            rows.append(PluginInfo(name, _distribution(entry), load_plugin(name)))
        except InputError as error:
            rows.append(PluginInfo(name, _distribution(entry), problem=str(error)))
    return rows + [
        PluginInfo(name, f"shiftbench-{folders[-1]}", problem=_install_hint(name))
        for name, folders in FIRST_PARTY.items()
        if name not in installed
    ]
