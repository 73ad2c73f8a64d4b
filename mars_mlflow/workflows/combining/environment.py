"""Merge the environments of a plan's members into that of the plan's model."""

import platform
from collections.abc import Iterator, Mapping
from importlib import metadata
from pathlib import Path

import yaml
from mlflow.models import Model
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from mars_mlflow.errors import MarsError
from mars_mlflow.inference.compatibility import to_minor_version

_SERIALIZERS = ("mlflow", "cloudpickle")
"""They write the plan's model, so their installed versions take precedence over the members'."""


def resolve_python_version(directories: Mapping[str, Path], env_manager: str) -> str:
    """Return the members' version of Python, or this one if they differ and all run on it."""
    current_version = platform.python_version()
    versions = {
        name: str(
            Model.load(path).flavors["python_function"].get("python_version", current_version)
        )
        for name, path in directories.items()
    }
    if len(set(map(to_minor_version, versions.values()))) == 1:
        return next(iter(versions.values()))
    if env_manager == "local":
        return current_version
    listing = ", ".join(f'"{name}": {version}' for name, version in versions.items())
    raise MarsError(
        f"The members were saved with different versions of Python ({listing}), and one model has "
        "one environment. Save them with the same version, or choose other members."
    )


def merge_requirements(directories: Mapping[str, Path], python_version: str) -> list[str]:
    """Return the union of the members' requirements. Raise `MarsError` if two pins conflict."""
    requirements: dict[str, tuple[str, str]] = {}
    for member, directory in directories.items():
        for package, line in _read_requirements(directory / "requirements.txt"):
            first_line, first_member = requirements.setdefault(package, (line, member))
            if "==" not in first_line:
                requirements[package] = line, member
            elif "==" in line and _get_pin(line) != _get_pin(first_line):
                raise MarsError(
                    f'"{first_member}" needs {first_line} and "{member}" needs {line}, and one '
                    "model has one environment. Save both with the same versions, or choose other "
                    "members."
                )
    defaults = {x: f"{x}=={metadata.version(x)}" for x in ("numpy", "pandas", *_SERIALIZERS)}
    if to_minor_version(python_version) != to_minor_version(platform.python_version()):
        defaults |= {"numpy": "numpy", "pandas": "pandas"}  # The installed ones may lack a build.
    return list(
        (defaults | {package: line for package, (line, _) in requirements.items()}).values()
    )


def write_python_version(model_directory: Path, python_version: str) -> None:
    """Replace the running version, which `save_model` writes, in both environment files."""
    paths = [model_directory / "python_env.yaml", model_directory / "conda.yaml"]
    python_env, conda_env = environments = [yaml.safe_load(path.read_bytes()) for path in paths]
    python_env["python"] = python_version
    conda_env["dependencies"] = [
        f"python={python_version}" if str(dependency).startswith("python=") else dependency
        for dependency in conda_env["dependencies"]
    ]
    for path, environment in zip(paths, environments, strict=True):
        path.write_text(yaml.safe_dump(environment, sort_keys=False), encoding="utf-8")


def _get_pin(line: str) -> str:
    return line.partition("==")[2].strip()


def _read_requirements(path: Path) -> Iterator[tuple[str, str]]:
    """Yield each line, keyed by its package and environment marker."""
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    for line in filter(None, map(str.strip, lines)):
        try:
            requirement = Requirement(line)
        except InvalidRequirement:  # Such as an option for pip. A constraints file is not copied.
            if not line.startswith(("#", "-c ")):
                yield line, line
        else:
            if (package := canonicalize_name(requirement.name)) not in _SERIALIZERS:
                yield f"{package}{requirement.marker or ''}", line
