"""Access to a run's files in any artifact store."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit
from urllib.request import url2pathname

import mlflow.artifacts

from mars_mlflow.errors import MarsError
from mars_mlflow.redaction import redact_uris
from mars_mlflow.tracking import private_api


def read_artifact(tracking_uri: str, location: str, name: str) -> bytes | None:
    """Return the file's content, or None if it is absent. Raise `MarsError` if the store fails."""
    if directory := _to_local_path(location):  # Skips MLflow's listing and copy.
        with translate_artifact_errors(location, "read"):
            return (directory / name).read_bytes() if (directory / name).is_file() else None
    # List first: for a missing file, a server returns an error that MLflow retries.
    if name not in list_file_sizes(tracking_uri, location):
        return None
    with translate_artifact_errors(location, "read"), tempfile.TemporaryDirectory() as target:
        if not private_api.download_file(tracking_uri, location, name, Path(target)):
            uri = f"{location}/{name}"
            mlflow.artifacts.download_artifacts(uri, dst_path=target, tracking_uri=tracking_uri)
        return Path(target, name).read_bytes()


def link_files(source: str, destination: str) -> bool:
    """Hard-link the files at `source` into `destination`, and return whether that succeeded."""
    source_directory, link_directory = _to_local_path(source), _to_local_path(destination)
    if not (source_directory and link_directory):
        return False
    try:
        shutil.copytree(source_directory, link_directory, copy_function=os.link, dirs_exist_ok=True)
    except OSError:  # Another file system, or one without hard links.
        return False
    return True


def _to_local_path(location: str) -> Path | None:
    parts = urlsplit(location)
    if parts.scheme not in ("", "file") or parts.netloc or parts.query or parts.fragment:
        return None
    return Path(url2pathname(parts.path))


def list_file_sizes(tracking_uri: str, location: str) -> dict[str, int | None]:
    with translate_artifact_errors(location, "read"):
        files = private_api.list_files(tracking_uri, location)
        if files is None:
            files = mlflow.artifacts.list_artifacts(location, tracking_uri=tracking_uri)
        return {PurePosixPath(x.path).name: x.file_size for x in files if not x.is_dir}


@contextmanager
def translate_artifact_errors(location: str, action: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise MarsError(
            f"The artifacts at {redact_uris(location)} need the package {error.name}. Install it."
        ) from None
    except Exception as error:  # Each kind of artifact store raises its own library's errors.
        raise MarsError(
            f"Cannot {action} artifacts at {redact_uris(location)}: "
            f"{redact_uris(error)[:500].rstrip('.')}. "
            f"Check that the artifact store is reachable and grants {action} access, then retry."
        ) from None
