"""Log a saved MLflow model directory with a run, and find a run's model."""

import json
import math
import re
from collections.abc import Mapping
from http import HTTPStatus
from pathlib import Path

from mlflow.entities import LoggedModel, LoggedModelOutput, Metric, Run
from mlflow.exceptions import MlflowException
from mlflow.models import Model

from mars_mlflow.redaction import redact_uris
from mars_mlflow.tracking.artifacts import link_files, read_artifact, translate_artifact_errors
from mars_mlflow.tracking.connection.errors import create_once
from mars_mlflow.tracking.store import Store, get_timestamp_ms, sanitize_params

_ARTIFACT_PATH = "model"
_MANIFEST = "MLmodel"
_HISTORY_FIELDS = ("run_id", "artifact_path", "utc_time_created", "model_uuid")
_INVALID_NAME_CHARACTERS = re.compile(r"""[/:.%"']""")


def log_model(
    store: Store,
    run: Run,
    directory: Path,
    *,
    name: str,
    params: Mapping[str, object] | None = None,
    metrics: Mapping[str, float] | None = None,
) -> str:
    """Log the saved model in `directory` as the model of `run`, and return its URI.

    `metrics` are also logged to the run. The files are always copied to the run's artifacts: MLflow
    resolves `runs:/ID/model` to no logged model of another name, and servers before 3.0 have no
    logged models.
    """
    run_id = run.info.run_id
    logged = _create_logged_model(store, run, name, params or {})
    model_id = logged.model_id if logged else None
    is_ready = False
    try:
        manifest = Model.load(directory)
        manifest.run_id, manifest.model_id = run_id, model_id
        manifest.artifact_path = redact_uris(logged.artifact_location) if logged else _ARTIFACT_PATH
        manifest.save(str(directory / _MANIFEST))
        store.upload_directory(run, directory, _ARTIFACT_PATH)
        if logged:
            if not link_files(_get_model_location(run), logged.artifact_location):
                with translate_artifact_errors(logged.artifact_location, "write"):
                    store.client.log_model_artifacts(logged.model_id, str(directory))
            outputs = [LoggedModelOutput(logged.model_id, step=0)]
            create_once(
                lambda: store.client.log_outputs(run_id, outputs),
                lambda: _get_model_outputs(store.client.get_run(run_id)),
            )
        else:  # The tag in which MLflow 2 lists a run's models, for its UI and for `evaluate`.
            entry = {key: getattr(manifest, key) for key in _HISTORY_FIELDS}
            entry["flavors"] = {flavor: {} for flavor in manifest.flavors}
            store.log_batch(run_id, tags={"mlflow.log-model.history": json.dumps([entry])})
        model_metrics = [
            Metric(key, float(value), get_timestamp_ms(), 0, model_id=model_id)
            for key, value in (metrics or {}).items()
            if not math.isnan(value)
        ]
        store.client.log_batch(run_id, model_metrics, synchronous=True)
        is_ready = True
    finally:
        if logged:
            store.client.finalize_logged_model(logged.model_id, "READY" if is_ready else "FAILED")
    return f"models:/{model_id}" if logged else f"runs:/{run_id}/{_ARTIFACT_PATH}"


def find_model_uri(store: Store, run_id: str) -> str | None:
    """Return the URI of the run's model, or None if it is deleted, absent or not unique."""
    run = store.client.get_run(run_id)
    outputs = {output.model_id for output in _get_model_outputs(run)}
    if len(outputs) > 1:
        return None
    uri, location = f"runs:/{run_id}/{_ARTIFACT_PATH}", _get_model_location(run)
    if outputs:
        try:
            logged = store.client.get_logged_model(outputs.pop())
        except MlflowException as error:
            if _is_not_found(error):
                return None
            raise
        uri, location = f"models:/{logged.model_id}", logged.artifact_location
    return uri if read_artifact(store.uri, location, _MANIFEST) else None


def _create_logged_model(
    store: Store, run: Run, name: str, params: Mapping[str, object]
) -> LoggedModel | None:
    """Return None if the server does not support logged models."""
    client, run_id, experiment_id = store.client, run.info.run_id, run.info.experiment_id
    safe_name = _INVALID_NAME_CHARACTERS.sub("_", redact_uris(name))[:250]
    params = sanitize_params(params)
    try:
        return create_once(
            lambda: client.create_logged_model(experiment_id, safe_name, run_id, params=params),
            lambda: (  # Databricks cannot filter by `source_run_id`.
                model
                for model in client.search_logged_models([experiment_id], f"name = '{safe_name}'")
                if model.source_run_id == run_id
            ),
        )
    except MlflowException as error:
        if _is_not_found(error):
            return None
        raise


def _is_not_found(error: MlflowException) -> bool:
    return bool(error.get_http_status_code() == HTTPStatus.NOT_FOUND)


def _get_model_outputs(run: Run) -> list[LoggedModelOutput]:
    return list(getattr(run.outputs, "model_outputs", ()))


def _get_model_location(run: Run) -> str:
    return f"{run.info.artifact_uri}/{_ARTIFACT_PATH}"
