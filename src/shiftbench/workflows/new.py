"""`new`: a project for a plugin of one's own."""

import os
import re
from importlib.metadata import version
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from shiftbench import registry
from shiftbench.errors import InputError
from shiftbench.files import write_text
from shiftbench.plugin import API_VERSION

_NAME = re.compile(r"[a-z][a-z0-9]*(-[a-z0-9]+)*")
_LONGEST = 30
_FILES = {
    "pyproject.toml": "pyproject.toml",
    "README.md": "README.md",
    "gitignore": ".gitignore",
    "test.yml": ".github/workflows/test.yml",
    "release.yml": ".github/workflows/release.yml",
    "declaration.py": "src/{package}/__init__.py",
    "module.py": "src/{package}/module.py",
    "tests.py": "tests/test_{package}.py",
}


def new(name: str, out: str | os.PathLike[str] | None = None) -> Path:
    """Write a project with a working method, its tests and a release workflow.

    Args:
        name: The plugin's, as `--plugin` will take it.
        out: A new or empty folder; by default `shiftbench-NAME`.
    """
    if not _NAME.fullmatch(name) or len(name) > _LONGEST:
        raise InputError(
            f"'{name}' cannot name a plugin. Use at most {_LONGEST} lower-case letters, digits "
            "and hyphens, starting with a letter."
        )
    ours = {folder for folders in registry.FIRST_PARTY.values() for folder in folders}
    if name in {*ours, *registry.FIRST_PARTY, *registry.plugin_names()}:
        raise InputError(f"The name '{name}' is taken. Choose another.")
    folder = Path(out or f"shiftbench-{name}")
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} exists and is not an empty folder. Choose another --out.")
    major, minor = map(int, version("shiftbench").split(".")[:2])
    package = f"shiftbench_{name.replace('-', '_')}"
    values = {
        "name": name,
        "package": package,
        "title": name.title().replace("-", ""),
        "api_version": API_VERSION,
        "core": f"shiftbench>={major}.{minor},<{major}.{minor + 1}",
    }
    templates = Environment(
        loader=PackageLoader("shiftbench", "scaffold"),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
    )
    for template, path in _FILES.items():
        text = templates.get_template(f"{template}.jinja").render(values)
        write_text(folder / path.format(package=package), text)
    (folder / "src" / package / "py.typed").touch()
    return folder
