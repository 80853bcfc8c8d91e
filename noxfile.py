"""`nox` lints and tests everything. `nox -s packaging` installs and runs each plugin alone."""

import json
import tempfile
import tomllib
from pathlib import Path

import nox

ROOT = Path(__file__).parent.absolute()
PLUGINS = sorted(path.parent.name for path in ROOT.glob("plugins/*/pyproject.toml"))
SOURCES = ["src", *(f"plugins/{plugin}/src" for plugin in PLUGINS)]
# Most of torch is never imported, so compiling it as it is installed would be wasted.
QUICKLY = "--no-compile"
KEEP_BYTECODE = {"PYTHONDONTWRITEBYTECODE": ""}
FIT_EACH = """
import json, sys, shiftbench
installed = {info.name for info in shiftbench.plugins() if info.plugin}
own = set(json.loads(sys.argv[1]))
assert installed - {"erm", "probe", "faster-rcnn"} == own, installed
for name in own or installed:
    assert shiftbench.fit(name, steps=2, val_checks=1, out=f"{sys.argv[2]}/{name}").predictions
"""

nox.options.sessions = ["check"]


@nox.session
def check(session: nox.Session) -> None:
    """One session, since each environment costs a copy of torch. Arguments go to pytest."""
    project = nox.project.load_toml("pyproject.toml")
    session.env.update(KEEP_BYTECODE)
    session.install(
        QUICKLY,
        *nox.project.dependency_groups(project, "test", "lint", "docs"),
        "--editable=.[onnx,slurm,wandb]",
        *(f"--editable=./plugins/{plugin}" for plugin in PLUGINS),
    )
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("lint-imports", "--no-cache")
    session.run("mypy", *SOURCES)
    session.run("mkdocs", "build", "--strict")
    threads = {"OMP_NUM_THREADS": "1"}
    session.run(
        "pytest",
        "-n",
        "auto",
        "--maxprocesses",
        "4",
        "--dist",
        "worksteal",
        *session.posargs,
        env=threads,
    )


def _project(plugin: str) -> dict:
    return tomllib.loads((ROOT / "plugins" / plugin / "pyproject.toml").read_text())["project"]


def _installed(session: nox.Session) -> set[str]:
    listed = session.run("pip", "list", "--format=json", silent=True, stderr=None)
    return {package["name"] for package in json.loads(listed)}


@nox.session
def packaging(session: nox.Session) -> None:
    """From wheels, then from the last commit by its git URL. Arguments name the plugins."""
    session.env.update(KEEP_BYTECODE)
    with tempfile.TemporaryDirectory() as outside, session.chdir(outside):
        # The tools get an environment of their own, so that no plugin can lean on them.
        session.run("python", "-m", "venv", "tools")
        session.run("tools/bin/pip", "install", "--quiet", "build", "twine", external=True)
        for folder in (ROOT, *(ROOT / "plugins" / plugin for plugin in PLUGINS)):
            build = ["tools/bin/python", "-m", "build", "--outdir", "dist", folder]
            session.run(*build, external=True, silent=True)
        session.run("tools/bin/twine", "check", "--strict", *Path("dist").iterdir(), external=True)

        def wheel(plugin: str | None) -> str:
            name = f"shiftbench_{plugin.replace('-', '_')}" if plugin else "shiftbench"
            return str(next(Path("dist").glob(f"{name}-*.whl")))

        def url(plugin: str | None) -> str:
            return f"git+{ROOT.as_uri()}" + (f"#subdirectory=plugins/{plugin}" if plugin else "")

        environment = {"SHIFTBENCH_CACHE": f"{outside}/cache", "HF_HUB_OFFLINE": "1"}
        for source in (wheel, url):
            session.install(QUICKLY, source(None))
            core, runs = _installed(session), source.__name__
            session.run("python", "-c", FIT_EACH, "[]", runs, env=environment, log=False)
            for plugin in session.posargs or PLUGINS:
                project = _project(plugin)
                names = list(project.get("entry-points", {}).get("shiftbench.plugins", ()))
                styled = any(
                    need.startswith("shiftbench-style") for need in project["dependencies"]
                )
                if names:
                    session.install(*map(source, [*["style"] * styled, plugin]))
                    arguments = json.dumps(names), runs
                    session.run("python", "-c", FIT_EACH, *arguments, env=environment, log=False)
                    session.run("pip", "uninstall", "-qy", *_installed(session) - core)
            session.run("pip", "uninstall", "-qy", "shiftbench")
