"""MkDocs hooks: the READMEs as pages, and a reference generated from the options and the API."""

import os
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from mkdocs.structure.files import File, Files

import shiftbench
from shiftbench.cli.parsing import build_parsers
from shiftbench.grid.formats import markdown
from shiftbench.options import flag, resolve
from shiftbench.testing.imports import PUBLIC_MODULES

ROOT = Path(__file__).parents[1]
READMES = {
    f"methods/{path.parent.name}.md": path for path in sorted(ROOT.glob("plugins/*/README.md"))
}
OUTSIDE = {"index.md": ROOT / "README.md", "changelog.md": ROOT / "CHANGELOG.md", **READMES}
PAGE_OF = {path: page for page, path in OUTSIDE.items()}


def commands() -> Iterator[str]:
    os.environ["COLUMNS"] = "100"
    yield "# Commands"
    for name, parser in build_parsers(["fit"])[1].items():
        yield f"## {name}\n\n```text\n{parser.format_help()}```"


def method_options() -> Iterator[str]:
    yield "# Methods' options\n\nWith each preset's values, and those of `fit` that a preset sets."
    for info in shiftbench.plugins():
        plugin, presets = info.plugin, ("fast", "paper")
        configs = [resolve({"plugin": info.name, "preset": p, "source": "."}) for p in presets]
        general = dict.fromkeys(key for p in presets for key in plugin.presets.get(p, ()))
        rows = [("Option", *presets, "Meaning")]
        for prefix, owners, names in (
            ("", configs, [name for name in general if name != "method"]),
            ("method.", [config.method for config in configs], plugin.config.model_fields),
        ):
            for name in names:
                field = type(owners[0]).model_fields[name]
                choices = (
                    get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
                )
                text = field.description + f" One of {', '.join(choices)}." * bool(choices)
                values = (getattr(owner, name) for owner in owners)
                shown = (f"{v:g}" if isinstance(v, float) else str(v) for v in values)
                rows.append((flag(prefix + name), *shown, text))
        yield f"## {info.name}\n\n{plugin.summary}. Task: {plugin.task}; setting: {plugin.setting}."
        yield markdown(rows)


def api() -> Iterator[str]:
    yield "# Python API\n\nA plugin may import these names, and no others."
    for name in PUBLIC_MODULES:
        module = import_module(name)
        yield f"## {name}\n\n{module.__doc__}"
        for member in module.__all__:
            yield f"::: {name}.{member}"


GENERATED = {"Commands": commands, "Options": method_options, "API": api}


def on_config(config: Any) -> None:
    config.nav[-1:-1] = [
        {"Methods": [{Path(page).stem: page} for page in READMES]},
        {"Reference": [{title: f"reference/{title.lower()}.md"} for title in GENERATED]},
    ]


def on_files(files: Files, config: Any) -> None:
    for page, path in OUTSIDE.items():
        files.append(File.generated(config, page, abs_src_path=str(path)))
    for title, parts in GENERATED.items():
        text = "\n\n".join(parts())
        files.append(File.generated(config, f"reference/{title.lower()}.md", content=text))


def on_page_markdown(text: str, page: Any, **_: Any) -> str:
    """Links are written for the repository, where a plugin's folder shows its README."""
    name = page.file.src_uri
    folder = OUTSIDE.get(name, ROOT / "docs" / name).parent

    def relink(link: re.Match[str]) -> str:
        target = Path(os.path.normpath(folder / link[1]))
        target = target / "README.md" if target.is_dir() else target
        inside = PAGE_OF.get(target) or os.path.relpath(target, ROOT / "docs")
        return f"]({os.path.relpath(inside, Path(name).parent)}"

    return re.sub(r"\]\((?!\w+:)([^)#\s]+)(?=[)#])", relink, text)
