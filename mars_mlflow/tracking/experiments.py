"""Resolve and validate an experiment of the store at `uri`."""

import os

from mlflow import MlflowClient
from mlflow.entities import Experiment
from mlflow.exceptions import MlflowException

from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.redaction import redact_uris
from mars_mlflow.tracking import private_api, schema
from mars_mlflow.tracking.connection import uris


def find_experiment(
    client: MlflowClient, uri: str, name: str | None, *, create: bool
) -> Experiment:
    if name is None:
        # `mlflow run` sets the id, which takes precedence over a name exported in the shell.
        experiment_id = os.environ.get("MLFLOW_EXPERIMENT_ID")
        name = None if experiment_id else os.environ.get("MLFLOW_EXPERIMENT_NAME")
        if not name:
            return client.get_experiment(experiment_id or _get_default_experiment_id(uri))
    experiment = client.get_experiment_by_name(name)
    if experiment is None and create:
        try:
            client.create_experiment(name)
        except MlflowException:  # Another process may have created it concurrently.
            if client.get_experiment_by_name(name) is None:
                raise
        experiment = client.get_experiment_by_name(name)
    if experiment is None:
        names = ", ".join(f'"{x.name}"' for x in client.search_experiments(max_results=20))
        raise MarsError(f'{redact_uris(uri)} has no experiment "{name}". Available: {names}.')
    return experiment


def _get_default_experiment_id(uri: str) -> str:
    experiment_id = private_api.get_default_experiment_id() or "0"
    if uris.get_scheme(uri) in uris.HOSTED_PLUGINS and experiment_id == "0":
        raise MarsError(
            f"{redact_uris(uri)} has no default experiment. Set MLFLOW_EXPERIMENT_NAME, or ",
            Fix(experiment=Placeholder("NAME")),
            ".",
        )
    return experiment_id


def validate_experiment(experiment: Experiment, uri: str) -> Experiment:
    name = f'The experiment "{experiment.name}"'
    if experiment.lifecycle_stage != "active":
        raise MarsError(
            f"{name} was deleted, and MLflow keeps its name. Choose another, or restore it: "
            f"mlflow experiments restore -x {experiment.experiment_id}"
        )
    if schema.is_later_format(experiment.tags):
        raise MarsError(
            f"{name} was written in format {experiment.tags[schema.FORMAT_TAG]} by a later "
            f"mars-mlflow; this one reads format {schema.LATEST_FORMAT}. Upgrade mars-mlflow."
        )
    is_proxied = str(experiment.artifact_location).startswith("mlflow-artifacts:")
    if uris.get_scheme(uri) in uris.DATABASE_SCHEMES and is_proxied:
        raise MarsError(
            f"{name} keeps its artifacts behind an MLflow server. Set MLFLOW_TRACKING_URI to "
            "that server (such as http://127.0.0.1:5000), or choose another experiment."
        )
    return experiment
