"""Compare the Python and library versions that a model was saved with to the installed ones."""

import mmap
import platform
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import yaml
from packaging.utils import canonicalize_name

from mars_mlflow.errors import Fix, MarsError

USE_OWN_ENVIRONMENT = (". To run it in its own environment, ", Fix(env_manager="uv"))

# How cloudpickle (protocols 4 and 2), dill and our pickler name the constructor of a code object.
_BYTECODE_MARKERS = (
    b"\x8c\x08CodeType",
    b"X\x08\0\0\0CodeType",
    b"\x8c\x0c_create_code",
    b".function_source:load_bytecode",
)
_PINNED_REQUIREMENT = re.compile(r"^([\w.-]+)(?:\[.*\])?==([\w.]+)", re.MULTILINE)


def check_python_version(model_directory: Path) -> None:
    """Raise `MarsError` if the model, or one inside it, holds another minor version's bytecode.

    Unpickling such bytecode raises or segfaults. A model without any loads on every version.
    """
    current_version = platform.python_version()
    directories = {path.parent for path in model_directory.rglob("MLmodel")}
    for directory in sorted(directories):
        saved_version = _read_flavor(directory, "python_function").get("python_version")
        if to_minor_version(saved_version or current_version) == to_minor_version(current_version):
            continue
        paths = (
            path
            for path in directory.rglob("*")
            if path.is_file() and next(x for x in path.parents if x in directories) == directory
        )
        if any(map(_has_bytecode, paths)):
            raise MarsError(
                f"it holds bytecode of Python {saved_version}, which Python {current_version} "
                "cannot load",
                *USE_OWN_ENVIRONMENT,
            )


def find_version_mismatches(model_directory: Path) -> dict[str, str]:
    """Map each package whose installed version differs from the model's to a text with both."""
    path = model_directory / "requirements.txt"
    requirements = path.read_text("utf-8", "replace") if path.is_file() else ""
    saved_versions: dict[str, str] = {
        canonicalize_name(name): version
        for name, version in _PINNED_REQUIREMENT.findall(requirements)
    }
    if version := _read_flavor(model_directory, "sklearn").get("sklearn_version"):
        saved_versions = {"scikit-learn": str(version), **saved_versions}
    mismatches = {}
    for name, saved_version in saved_versions.items():
        installed_version = "none"
        with suppress(metadata.PackageNotFoundError):
            installed_version = metadata.version(name).partition("+")[0]
        if installed_version != saved_version:
            mismatches[name] = f"{name} {saved_version} (installed: {installed_version})"
    return mismatches


def to_minor_version(version: object) -> str:
    """Drop the patch number.

    >>> to_minor_version("3.11.7")
    '3.11'
    """
    return ".".join(str(version).split(".")[:2])


def _read_flavor(model_directory: Path, flavor: str) -> dict[str, Any]:
    """Return a flavor's settings; none from an invalid MLmodel file, which loading reports."""
    with suppress(OSError, yaml.YAMLError, KeyError, TypeError, ValueError):
        content = (model_directory / "MLmodel").read_bytes()
        return dict(yaml.safe_load(content)["flavors"][flavor])
    return {}


def _has_bytecode(path: Path) -> bool:
    if path.suffix == ".pyc" or not path.stat().st_size:  # Python ignores another version's cache.
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return any(content.find(marker) >= 0 for marker in _BYTECODE_MARKERS)
