"""Every call to MLflow's private API.

Each function returns None if its API has moved, and the caller then falls back to a slower public
one. tests/tracking/test_private_api.py checks each against the installed MLflow.
"""

import re
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from pkgutil import resolve_name
from typing import Any


class _MovedError(Exception):
    """The installed MLflow lacks a private name."""


def _resolve_private(name: str) -> Any:
    try:
        return resolve_name(f"mlflow.{name}")
    except ImportError, AttributeError:
        raise _MovedError(name) from None


def _return_none_if_moved[**Arguments, Result](
    call: Callable[Arguments, Result],
) -> Callable[Arguments, Result | None]:
    @wraps(call)
    def call_guarded(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result | None:
        try:
            return call(*arguments, **options)
        except _MovedError, TypeError, AttributeError:  # The last two: its signature changed.
            return None

    return call_guarded


@_return_none_if_moved
def get_default_experiment_id() -> str | None:
    """Return the experiment id from a Databricks notebook or a plug-in, else the default."""
    identifier = _resolve_private("tracking.default_experiment.registry:get_experiment_id")()
    return None if identifier is None else str(identifier)


@_return_none_if_moved
def is_generated_name(run_name: str) -> bool:
    """Return whether MLflow generated `run_name`, such as `bright-owl-112`."""
    parts = re.fullmatch(r"([a-z]+)-([a-z]+)-\d{1,4}", run_name)
    return bool(
        parts
        and parts[1] in _resolve_private("utils.name_utils:_GENERATOR_PREDICATES")
        and parts[2] in _resolve_private("utils.name_utils:_GENERATOR_NOUNS")
    )


@_return_none_if_moved
def get_without_retry(uri: str, endpoint: str, params: dict[str, Any], timeout_seconds: int) -> Any:
    """Send one GET request with MLflow's credentials, and return the response."""
    return _resolve_private("utils.rest_utils:http_request")(
        _resolve_private("utils.credentials:get_default_host_creds")(uri),
        endpoint,
        "GET",
        params=params,
        max_retries=0,
        raise_on_status=False,
        timeout=timeout_seconds,
    )


@_return_none_if_moved
def upload_directory(tracking_uri: str, location: str, directory: Path) -> bool:
    """Upload like `MlflowClient.log_artifacts`, without its request for the location."""
    _open_repository(tracking_uri, location).log_artifacts(str(directory))
    return True


@_return_none_if_moved
def download_file(tracking_uri: str, location: str, name: str, directory: Path) -> bool:
    """Download one file, without the listing and the threads of `download_artifacts`."""
    _open_repository(tracking_uri, location)._download_file(name, str(directory / name))
    return True


@_return_none_if_moved
def list_files(tracking_uri: str, location: str) -> list[Any]:
    """List like `mlflow.artifacts.list_artifacts`, but with the store's Databricks profile."""
    return list(_open_repository(tracking_uri, location).list_artifacts())


@_return_none_if_moved
def create_tables(engine: Any) -> bool:
    """Create MLflow's tables through `engine`."""
    _resolve_private("store.db.utils:_initialize_tables")(engine)
    return True


@_return_none_if_moved
def get_schema_revision() -> str:
    """Return the Alembic revision that the installed MLflow writes."""
    return str(_resolve_private("store.db.utils:_get_latest_schema_revision")())


def _open_repository(tracking_uri: str, location: str) -> Any:
    add_profile = _resolve_private("utils.uri:add_databricks_profile_info_to_artifact_uri")
    registry = _resolve_private("store.artifact.artifact_repository_registry")
    uri = add_profile(location, tracking_uri)
    return registry.get_artifact_repository(uri, tracking_uri=tracking_uri)
