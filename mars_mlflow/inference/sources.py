"""Resolve a model URI to an exact model, a display name and local files."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from http import HTTPStatus
from pathlib import Path

import mlflow.artifacts
from mlflow import MlflowClient
from mlflow.entities import LoggedModel, Run
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from mars_mlflow.errors import MarsError
from mars_mlflow.inference.inputs import hash_files
from mars_mlflow.redaction import redact_uris

_REGISTERED_URI = re.compile(r"models:/(?P<name>[^/]+)(?:@(?P<alias>[^/@]+)|/(?P<version>[^/]+))/?")
_LOGGED_URI = re.compile(r"models:/(?P<id>[^/@]+)/?")
_RUN_URI = re.compile(r"runs:/(?P<id>[^/]+)/(?P<path>.+?)/?")
_REMOTE_URI = re.compile(r"[\w+.-]{2,}:/")
_UNAVAILABLE_STATUSES = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)
_GENERIC_NAMES = ("model", "")


@dataclass(frozen=True)
class ModelSource:
    name: str
    uri: str
    """A stable URI: a version, never an alias."""
    requested_uri: str
    """The URI as the user passed it."""
    identity: str | None = None
    """Changes whenever the model does. None if only a hash of its files identifies it."""
    registered_from: str | None = None
    """The URI of the model from which a version was registered."""
    version_name: str | None = None
    """For a registered model, its name and version, as in `churn v3`."""
    is_from_experiment: bool = False
    """Whether a search found it, as opposed to the user naming it."""

    @property
    def requested_name(self) -> str:
        """`name`, or `churn/latest` if a stage resolved to the version that `name` holds."""
        is_stage = self.name == self.version_name and self.requested_uri.rstrip("/") != self.uri
        return derive_model_name(self.requested_uri) if is_stage else self.name

    @property
    def run_name(self) -> str:
        """The name of its run. It is never an alias, since aliases move between versions."""
        is_alias = self.name == self.requested_uri.removeprefix("models:/")
        return self.version_name if is_alias and self.version_name else self.name


def derive_model_name(uri: str) -> str:
    """Return the default name of a location, or of a registered model's alias or stage."""
    if is_store_uri(uri):
        return uri.removeprefix("models:/").rstrip("/")
    if _REMOTE_URI.match(uri):
        return redact_uris(uri).rstrip("/").rpartition("/")[2]
    directory = Path(uri).expanduser().resolve()
    return directory.parent.name if directory.name in _GENERIC_NAMES else directory.name


def is_store_uri(uri: str) -> bool:
    return uri.startswith(("models:", "runs:"))


def resolve_store_uri(client: MlflowClient, uri: str) -> ModelSource:
    """Resolve a `models:` or `runs:` URI. Raise `MarsError` if the store has no such model."""
    try:
        if match := _REGISTERED_URI.fullmatch(uri):
            version = _get_model_version(client, *match.groups())
            version_name = f"{version.name} v{version.version}"
            version_uri = f"models:/{version.name}/{version.version}"
            # Version numbers restart at 1 if a name is deleted and registered again.
            identity = f"{version_uri} {version.creation_timestamp} {redact_uris(version.source)}"
            name = uri.removeprefix("models:/") if match["alias"] else version_name
            origin_uri = _get_origin_uri(version)
            return ModelSource(name, version_uri, uri, identity, origin_uri, version_name)
        if match := _LOGGED_URI.fullmatch(uri):
            model = client.get_logged_model(match["id"])
            run_id = model.source_run_id if model.name in _GENERIC_NAMES else None
            return _describe_logged_model(model, find_run(client, run_id))
        if match := _RUN_URI.fullmatch(uri):
            return _describe_run_model(client.get_run(match["id"]), match["path"])
    except MlflowException as error:
        if error.get_http_status_code() not in (HTTPStatus.NOT_FOUND, HTTPStatus.BAD_REQUEST):
            raise
        cause = error.message.partition(". Response body")[0].rstrip(".")  # A page of HTML.
        raise MarsError(
            f"There is no model {uri}: {cause}. Write models:/NAME@ALIAS, "
            "models:/NAME/VERSION, models:/MODEL_ID or runs:/RUN_ID/PATH."
        ) from None
    return resolve_location(uri)


def find_run(client: MlflowClient, run_id: str | None) -> Run | None:
    """Return a model's run, unless it was garbage-collected, is private or is in another store."""
    try:
        return client.get_run(run_id) if run_id else None
    except MlflowException as error:
        if error.get_http_status_code() not in _UNAVAILABLE_STATUSES:
            raise
    return None


def resolve_location(uri: str) -> ModelSource:
    """Resolve a local directory or an artifact store URI."""
    if _REMOTE_URI.match(uri):
        return ModelSource(derive_model_name(uri), uri, uri)
    directory = Path(uri).expanduser().resolve()
    if not (directory / "MLmodel").is_file():
        raise MarsError(
            f"{uri} is neither a model URI nor a directory with an MLmodel file. A registered "
            "model is written as models:/NAME@ALIAS or models:/NAME/VERSION."
        )
    return ModelSource(derive_model_name(uri), str(directory), uri)


def find_run_models(
    client: MlflowClient, experiment_id: str, runs: Sequence[Run], *, include_orphans: bool
) -> list[ModelSource]:
    """Return the ready models of `runs`, oldest first. An orphan is a model without a run."""
    run_by_id = {run.info.run_id: run for run in runs}
    logged = sorted(_iter_logged_models(client, experiment_id), key=lambda x: x.creation_timestamp)
    logged_run_ids = {model.source_run_id for model in logged}
    sources = [
        _describe_run_model(run, path)
        for run in sorted(runs, key=lambda run: run.info.start_time)
        if run.info.run_id not in logged_run_ids
        for path in get_legacy_model_paths(run)
    ]
    return sources + [
        _describe_logged_model(model, run_by_id.get(model.source_run_id))
        for model in logged
        if model.status == "READY"
        and (model.source_run_id in run_by_id if model.source_run_id else include_orphans)
    ]


def get_legacy_model_paths(run: Run) -> list[str]:
    """Return the artifact paths of the models that `run` logged before MLflow 3."""
    try:
        history = json.loads(run.data.tags.get("mlflow.log-model.history", "[]"))
    except ValueError:  # Truncated by the server.
        return []
    return list(dict.fromkeys(model["artifact_path"] for model in history))


def disambiguate_names(sources: Sequence[ModelSource]) -> list[ModelSource]:
    """Suffix each duplicate name with a hash of its URI, which is equal in every cohort."""
    name_counts = Counter(source.name for source in sources)
    return [
        replace(x, name=f"{x.name} [{hashlib.sha256(x.uri.encode()).hexdigest()[:6]}]")
        if name_counts[x.name] > 1
        else x
        for x in sources
    ]


def download_model(uri: str, directory: Path) -> Path:
    """Return the model's local directory, downloading it into `directory` if it is remote."""
    if Path(uri).is_dir():
        return Path(uri)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if _REGISTERED_URI.fullmatch(uri):  # `download_artifacts` takes a name's @ for an alias.
            path = get_artifact_repository(uri).download_artifacts("", str(directory))
        else:
            path = mlflow.artifacts.download_artifacts(uri, dst_path=str(directory))
    except Exception as error:  # Each kind of artifact store raises its own library's errors.
        raise MarsError(f"its files could not be fetched: {redact_uris(error)[:300]}") from None
    if not Path(path, "MLmodel").is_file():
        raise MarsError(f"there is no MLmodel file at {redact_uris(uri)}")
    return Path(path)


def hash_model_files(directory: Path) -> str:
    """Hash the files in `directory`, except the bytecode caches that loading creates."""
    paths = sorted(directory.rglob("*"))
    return hash_files(x for x in paths if x.is_file() and "__pycache__" not in x.parts)


def _get_model_version(
    client: MlflowClient, name: str, alias: str | None, version: str
) -> ModelVersion:
    if alias:
        return client.get_model_version_by_alias(name, alias)
    if version.isdecimal():
        return client.get_model_version(name, version)
    latest = client.get_registered_model(name).latest_versions  # One for each stage.
    if not latest:  # Unity Catalog never fills `latest_versions`.
        latest = page = client.search_model_versions(f"name = {name!r}")
        while page.token:
            page = client.search_model_versions(f"name = {name!r}", page_token=page.token)
            latest += page
    stage = version.lower()
    matching = [x for x in latest if stage in ("latest", (x.current_stage or "").lower())]
    if not matching:
        raise MarsError(
            f'"{name}" has no version "{version}". An alias is written {name}@{version}.'
        )
    return max(matching, key=lambda x: int(x.version))


def _get_origin_uri(version: ModelVersion) -> str:
    """Convert `version.source`, a URI or an artifact location, to the source model's URI."""
    source = version.source or ""
    if logged := re.search(r"/(m-[0-9a-f]{32})\b", source):
        return f"models:/{logged[1]}"
    _, separator, path = source.partition(f"/{version.run_id}/artifacts/")
    return f"runs:/{version.run_id}/{path}" if separator else source


def _describe_logged_model(model: LoggedModel, run: Run | None) -> ModelSource:
    uri = f"models:/{model.model_id}"
    name = run.info.run_name if run and model.name in _GENERIC_NAMES else model.name
    return ModelSource(name or model.model_id, uri, uri, uri)


def _describe_run_model(run: Run, path: str) -> ModelSource:
    uri, name = f"runs:/{run.info.run_id}/{path}", run.info.run_name or run.info.run_id[:8]
    return ModelSource(name if path in _GENERIC_NAMES else f"{name}/{path}", uri, uri)


def _iter_logged_models(client: MlflowClient, experiment_id: str) -> Iterator[LoggedModel]:
    token = None
    while True:
        try:
            page = client.search_logged_models([experiment_id], page_token=token)
        except MlflowException as error:
            if error.get_http_status_code() == HTTPStatus.NOT_FOUND:  # A server before 3.0.
                return
            raise
        yield from page
        if not (token := page.token):
            return
