"""Copy the runtime's source into a model, under a package name that holds its content hash.

The copy is a namespace package. So models with the same hash can each hold only the modules that
they need, and still load in one process, also after the first one's directory is deleted.
"""

import ast
import hashlib
from collections.abc import Iterable
from functools import cache
from importlib import util
from pathlib import Path

from mars_mlflow import runtime


@cache
def get_package_name() -> str:
    """Return the name that this version of the runtime has inside a model."""
    root = Path(runtime.__file__).parent
    files = sorted((x.relative_to(root).as_posix(), x.read_bytes()) for x in root.rglob("*.py"))
    return f"mars_runtime_{hashlib.sha256(repr(files).encode()).hexdigest()[:12]}"


def to_shipped_name(module_name: str) -> str | None:
    """Return the name of a runtime module inside a model, or None for any other module."""
    if module_name.startswith(f"{runtime.__name__}."):
        return get_package_name() + module_name.removeprefix(runtime.__name__)
    return module_name if module_name.startswith("mars_runtime_") else None  # Of a loaded model.


def write_modules(module_names: Iterable[str], code_directory: Path) -> None:
    """Write the runtime modules `module_names`, and all that they import, to `code_directory`."""
    pending = list(module_names)
    while pending:
        name = pending.pop()
        file = code_directory / f"{str(to_shipped_name(name)).replace('.', '/')}.py"
        if not file.exists() and (source := _read_source(name)):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(source)
            pending += _find_relative_imports(name, source)


def _read_source(module_name: str) -> bytes | None:
    """Return None for a package, and for a name that is an attribute and not a module."""
    try:
        spec = util.find_spec(module_name)
    except ModuleNotFoundError:
        return None
    if spec is None or spec.submodule_search_locations is not None:
        return None
    return Path(str(spec.origin)).read_bytes()


@cache
def _find_relative_imports(module_name: str, source: bytes) -> list[str]:
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.level:
            relative_name = "." * node.level + (node.module or "")
            base = util.resolve_name(relative_name, module_name.rpartition(".")[0])
            names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return names
