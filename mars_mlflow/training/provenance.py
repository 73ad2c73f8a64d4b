"""Trace the code that a classifier depends on, so that no run is reused after it changes."""

import ast
import inspect
import os
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import invalidate_caches, metadata, util
from pathlib import Path

from mars_mlflow.hashing import hash_repr

_BASE_REQUIREMENTS = ("scikit-learn", "numpy", "scipy", "pandas", "pyarrow")
TRAINING_VERSION = 4
"""Raise it when the same parsed table would give other predictions or another kind of model."""
_SITE_DIRECTORIES = (*site.getsitepackages(), site.getusersitepackages())
_LIBRARY_DIRECTORIES = [
    Path(x).resolve() for x in (*_SITE_DIRECTORIES, sysconfig.get_path("stdlib"))
]
_loaded_digests: dict[str, str] = {}


@dataclass(frozen=True)
class CodeProvenance:
    requirements: tuple[str, ...]
    """`name==version` of each installed library involved."""
    user_modules: tuple[str, ...]
    """Top-level modules that are not installed, and so must be pickled by value."""
    source_digest: str

    @property
    def is_sklearn_only(self) -> bool:
        return not self.user_modules and len(self.requirements) == len(_BASE_REQUIREMENTS)


def trace_imports(modules: Iterable[str]) -> CodeProvenance:
    """Follow imports from `modules` through the user's files, up to installed libraries.

    Call it before importing them, so that the import loads the traced code, and again afterwards,
    to find modules in the directories that they add to `sys.path`.
    """
    invalidate_caches()
    libraries = set(_BASE_REQUIREMENTS)
    sources: dict[str, str] = {}
    visited = {"mars_mlflow", "sklearn", *_BASE_REQUIREMENTS, *sys.stdlib_module_names}
    pending = list(modules)
    while pending:
        name = pending.pop().partition(".")[0]
        if name in visited:
            continue
        visited.add(name)
        files = _find_module_files(name)
        if not files:
            continue  # An optional import that is not installed.
        if any(files[0].is_relative_to(directory) for directory in _LIBRARY_DIRECTORIES):
            libraries.update(_get_distributions().get(name, ()))
            continue
        # A module without a file cannot be hashed: random bytes force retraining.
        contents = {x: x.read_bytes() if x.is_file() else os.urandom(16) for x in files}
        sources[name] = hash_repr([(file.name, content) for file, content in contents.items()])
        pending += [
            x for file in files if file.suffix == ".py" for x in _parse_imports(contents[file])
        ]
        pending += _find_referenced_modules(name)
    _unload_if_edited(sources)

    # Python's version counts, since a user's function without source is saved as bytecode.
    code = (sys.version_info[:2], TRAINING_VERSION, sorted(sources.items()))
    return CodeProvenance(
        requirements=tuple(_pin_requirement(name) for name in sorted(libraries)),
        user_modules=tuple(sorted(sources)),
        source_digest=hash_repr(code),
    )


def _find_referenced_modules(name: str) -> list[str]:
    """Return the modules that the globals of module `name` refer to, to cover dynamic imports."""
    modules = map(inspect.getmodule, list(getattr(sys.modules.get(name), "__dict__", {}).values()))
    return [x.__name__ for x in modules if x and x.__spec__ and x.__name__ in sys.modules]


def _unload_if_edited(sources: Mapping[str, str]) -> None:
    """Unload the user's modules after an edit, or stale code would run under the new key."""
    if any(_loaded_digests.get(name, digest) != digest for name, digest in sources.items()):
        # All of them, since any may reference an object of the edited module.
        for name in [x for x in sys.modules if x.partition(".")[0] in _loaded_digests]:
            if getattr(sys.modules[name], "__spec__", None):  # Else it can't be imported again.
                del sys.modules[name]
        _loaded_digests.clear()
    _loaded_digests.update(sources)


def _find_module_files(name: str) -> list[Path]:
    try:
        spec = util.find_spec(name)
    except ValueError:  # Made at run time, as __main__ is in a notebook.
        return [Path(name)]
    if spec is None:
        return []
    directories = [Path(directory).resolve() for directory in spec.submodule_search_locations or ()]
    if not directories:
        return [Path(spec.origin or name).resolve()]
    if any(directories[0].is_relative_to(directory) for directory in _LIBRARY_DIRECTORIES):
        return directories
    files = (file for directory in directories for file in directory.rglob("*"))
    return sorted(file for file in files if file.suffix in (".py", ".so", ".pyd"))


def _parse_imports(source: bytes) -> Iterator[str]:
    """Find imports statically, since one inside `fit` has not run yet."""
    try:
        tree = ast.parse(source)
    except SyntaxError, ValueError:  # It cannot be imported, so it has no dependencies.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module


@cache
def _pin_requirement(distribution: str) -> str:
    return f"{distribution}=={metadata.version(distribution)}"


_get_distributions = cache(metadata.packages_distributions)
