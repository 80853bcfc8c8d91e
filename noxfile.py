"""`nox` installs everything into a new environment, then lints and tests it."""

from pathlib import Path

import nox

PLUGINS = sorted(str(path.parent) for path in Path("plugins").glob("*/pyproject.toml"))
SOURCES = ["src", *(f"{plugin}/src" for plugin in PLUGINS)]

nox.options.sessions = ["check"]


@nox.session
def check(session: nox.Session) -> None:
    """One session, since each environment costs a copy of torch. Arguments go to pytest."""
    tools = nox.project.dependency_groups(nox.project.load_toml("pyproject.toml"), "test", "lint")
    session.install(
        *tools, "--editable=.[onnx,wandb]", *(f"--editable=./{path}" for path in PLUGINS)
    )
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy", *SOURCES)
    session.run("pytest", *session.posargs)
