"""Which of shiftbench a plugin may import."""

import ast
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType

PUBLIC_MODULES = (
    "shiftbench",
    *(
        f"shiftbench.{name}"
        for name in (
            *("recipes", "blueprint", "stages", "adaptation", "tasks", "data"),
            *("nn", "nn.sphere", "metrics", "shift", "files", "demodata", "testing"),
        )
    ),
)
"""The plugin API is the `__all__` of these."""


def _imported(file: Path) -> Iterator[tuple[int, str, str | None]]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield from ((node.lineno, node.module, alias.name) for alias in node.names)


def _is_public(module: str, name: str | None) -> bool:
    if name is None or f"{module}.{name}" in PUBLIC_MODULES:
        return module in PUBLIC_MODULES
    return module in PUBLIC_MODULES and name in import_module(module).__all__


def undocumented_imports(package: ModuleType) -> list[str]:
    """Each import of the core's internals in a package or module, with its place."""
    root = Path(str(package.__file__))
    files = sorted(root.parent.rglob("*.py")) if root.name == "__init__.py" else [root]
    return [
        f"{'.'.join(filter(None, (module, name)))} ({file.name}, line {line})"
        for file in files
        for line, module, name in _imported(file)
        if module.partition(".")[0] == "shiftbench"
        and not f"{module}.".startswith(f"{package.__name__}.")
        and not _is_public(module, name)
    ]
