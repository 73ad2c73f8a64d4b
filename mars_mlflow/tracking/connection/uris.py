"""Classify tracking URIs, and explain why MLflow cannot open one."""

import shlex
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import mlflow
from mlflow.exceptions import MlflowException

from mars_mlflow.errors import MarsError
from mars_mlflow.redaction import redact_uris

HTTP_SCHEMES = ("http", "https")
DATABASE_SCHEMES = ("sqlite", "postgresql", "mysql", "mssql")
HOSTED_PLUGINS = {
    "databricks": "databricks-sdk",
    "azureml": "azureml-mlflow",
    "arn": "sagemaker-mlflow",
}
"""The scheme of each hosted service, and the package through which MLflow reaches it."""

_DEFAULT_DATABASE = "mlflow.db"


def get_scheme(uri: str) -> str:
    """Return the scheme without a driver suffix, or "" for a directory."""
    scheme = uri.partition(":")[0].partition("+")[0].lower()
    is_path = (":" not in uri and scheme != "databricks") or len(scheme) == 1  # As in C:\runs.
    return "" if is_path or scheme == "file" else scheme


def to_local_path(uri: str) -> Path:
    return Path(url2pathname(urlsplit(uri).path) if uri.startswith("file:") else uri).resolve()


def open_client(uri: str) -> mlflow.MlflowClient:
    """Return a client for any store except a database."""
    scheme = get_scheme(uri)
    try:
        return mlflow.MlflowClient(uri)
    except MlflowException as error:
        if scheme in HOSTED_PLUGINS and "unsupported URI" in error.message:
            raise MarsError(
                f"MLflow requires a plug-in for {redact_uris(uri)}. "
                f"Run: pip install {HOSTED_PLUGINS[scheme]}"
            ) from None
        if not scheme and "MLFLOW_ALLOW_FILE_STORE" in error.message:
            raise _build_file_store_error(uri) from None
        raise


def _build_file_store_error(uri: str) -> MarsError:
    directory = to_local_path(uri)
    names = (_DEFAULT_DATABASE, *(f"mlflow-{number}.db" for number in range(2, 100)))
    files = [directory.with_name(name) for name in names]
    # The migration would overwrite an existing file.
    new_file = next(file for file in files if not file.exists())
    export_new = _format_export_command(new_file)
    problem = f"MLflow {mlflow.__version__} does not store runs in a directory such as {directory}."
    if not _has_runs(directory):
        return MarsError(f"{problem} Use a database:\n{export_new}")
    # After a migration, MLflow still defaults to the directory in every new shell.
    instruction = "Copy"
    if existing_files := files[: files.index(new_file)]:
        export_existing = _format_export_command(existing_files[-1])
        instruction = f"If you have copied them already:\n{export_existing}\nIf not, copy"
    return MarsError(
        f"{problem} {instruction} them into a database, and keep the directory, which has their "
        f"artifacts:\n  mlflow migrate-filestore --source {shlex.quote(str(directory))} "
        f"--target {_format_sqlite_uri(new_file)}\n{export_new}\n"
        "For an empty store, run only the last line. To keep using the directory, set "
        "MLFLOW_ALLOW_FILE_STORE=true."
    )


def _has_runs(directory: Path) -> bool:
    return any(directory.glob("*/meta.yaml"))


def _format_sqlite_uri(file: Path) -> str:
    return shlex.quote(f"sqlite:///{file}")


def _format_export_command(file: Path) -> str:
    return f"  export MLFLOW_TRACKING_URI={_format_sqlite_uri(file)}"
