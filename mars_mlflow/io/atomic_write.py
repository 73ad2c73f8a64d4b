"""Write output files atomically, without overwriting the user's files."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from mars_mlflow.errors import MarsError

MANIFEST_NAME = ".mars-mlflow.json"
"""The file that lists the generated files of its directory, with their digests."""


@contextmanager
def write_atomically(
    directory: Path,
    *,
    inputs: Iterable[Path] = (),
    expected: Iterable[str] = (),
    outdated: Iterable[str] = (),
    is_generated: Callable[[Path], bool] = lambda file: False,
) -> Iterator[Path]:
    """Yield a staging directory. On exit, move all of its files into `directory`, or none.

    Only unmodified generated files are replaced, and never one of `inputs`. Conflicts with the
    `expected` names raise on entry. Files named in `outdated` are removed unless rewritten.
    `is_generated` classifies files that the manifest lacks, such as those from version 0.1.0.
    """
    try:
        directory.mkdir(parents=True, exist_ok=True)
        existing_inputs = [file for file in inputs if file.exists()]
        _list_replaceable(directory, list(expected), (), existing_inputs, is_generated)
        # Stage inside `directory`: a rename is atomic only within one file system.
        with tempfile.TemporaryDirectory(prefix=".mars-mlflow-", dir=directory) as temp_directory:
            new, old = Path(temp_directory, "new"), Path(temp_directory, "old")
            new.mkdir()
            old.mkdir()
            yield new
            digests = {file.name: _compute_digest(file) for file in sorted(new.iterdir())}
            replaced = _list_replaceable(
                directory, digests, outdated, existing_inputs, is_generated
            )
            manifest = _read_manifest(directory) | digests
            (new / MANIFEST_NAME).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
            replaced += [MANIFEST_NAME] if (directory / MANIFEST_NAME).is_file() else []
            _move_files(
                [(directory / name, old / name) for name in replaced]
                + [(new / name, directory / name) for name in [*digests, MANIFEST_NAME]]
            )
    except OSError as error:
        raise MarsError(
            f"Cannot write in {directory}: {error.strerror or error}. Nothing in it was changed. "
            "Choose another output directory."
        ) from error


def remove_generated_files(directory: Path, names: Iterable[str], inputs: Iterable[Path]) -> None:
    """Delete the unmodified generated files among `names`. This needs no free disk space."""
    existing_inputs = [file for file in inputs if file.exists()]
    try:
        for name in _list_replaceable(directory, (), names, existing_inputs, lambda file: False):
            (directory / name).unlink()
    except OSError as error:
        raise MarsError(
            f"Cannot remove {error.filename}: {error.strerror}. Choose another output directory."
        ) from error


def _list_replaceable(
    directory: Path,
    required: Collection[str],
    outdated: Iterable[str],
    inputs: list[Path],
    is_generated: Callable[[Path], bool],
) -> list[str]:
    """Return the existing names that may be replaced. Raise if a `required` one may not."""
    manifest = _read_manifest(directory)
    conflicts = {
        name: _describe_conflict(directory / name, inputs, manifest.get(name), is_generated)
        for name in [*required, *outdated]
        if os.path.lexists(directory / name)
    }
    blocking = [f"{directory / x} {why}" for x, why in conflicts.items() if why and x in required]
    if blocking:
        pronoun = "it" if len(blocking) == 1 else "them"
        raise MarsError(
            f"{'; '.join(blocking)}. Nothing was written. Move {pronoun}, or write somewhere else."
        )
    return [name for name, reason in conflicts.items() if not reason]


def _describe_conflict(
    file: Path, inputs: list[Path], digest: str | None, is_generated: Callable[[Path], bool]
) -> str:
    """Return why `file` must not be replaced, or an empty string."""
    if file.is_file():
        if any(map(file.samefile, inputs)):
            return "is an input"
        if digest and _compute_digest(file) != digest:
            return "has been changed since mars-mlflow wrote it"
        if digest or is_generated(file):
            return ""
    return "is not recorded as written by mars-mlflow"


def _move_files(moves: list[tuple[Path, Path]]) -> None:
    with ExitStack() as undo:
        for source, target in moves:
            source.replace(target)
            undo.callback(target.replace, source)
        undo.pop_all()


def _read_manifest(directory: Path) -> dict[str, str]:
    try:
        return dict(json.loads((directory / MANIFEST_NAME).read_bytes()))
    except FileNotFoundError, ValueError, TypeError:
        return {}


def _compute_digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
