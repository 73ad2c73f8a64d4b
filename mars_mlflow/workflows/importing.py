"""Log predictions from any framework as classifier runs."""

import json
import math
from collections.abc import Sequence
from dataclasses import field, replace
from typing import Any

from mlflow.entities import Run

from mars_mlflow.data.predictions import Predictions
from mars_mlflow.data.python_input.array_likes import ArrayInputs
from mars_mlflow.data.python_input.matching import match_single_classifier
from mars_mlflow.data.task import infer_task
from mars_mlflow.errors import MarsError
from mars_mlflow.option_fields import accept_keywords
from mars_mlflow.tracking import private_api, schema
from mars_mlflow.tracking.connection.errors import translate_store_errors
from mars_mlflow.tracking.recording import (
    RunRecord,
    build_records,
    clean_up_experiment,
    log_records,
    write_record,
)
from mars_mlflow.tracking.store import MAX_TAG_LENGTH, Store
from mars_mlflow.tracking.ui.stale_views import remove_stale_views
from mars_mlflow.workflows.outcome import ProgressCallback, ignore_progress


class LogRequest(ArrayInputs):
    y_pred: Any = field(kw_only=False)
    name: str
    family: str | None = None


@accept_keywords(LogRequest)
def log_predictions(request: LogRequest) -> str:
    """Store one classifier's test predictions in the active MLflow run.

    Without an active run, a new finished run is created. A second call in one run replaces the
    first, and must have the same rows.

    Args:
        y_true: Shape (rows,): a list, an array or a Series. Series are joined by their index.
        y_pred: Shape (rows,): predicted labels, or probabilities to threshold.
        name: The classifier's name in comparisons. A later run of that name replaces this one.
        ids: Shape (rows,). By default, the index of the Series, or else the rows' positions.
        scores: Shape (rows,) or (rows, classes): probabilities or decision values.
        family: Shared by variants of one model, such as the trials of a search.
        sample_weight: Shape (rows,): how much of the population each row represents.
        counts: Shape (rows,): how many times each row occurs.
        groups: Shape (rows,): the group of each row, such as its patient. Only codes are stored.

    Returns:
        The id of the run.
    """
    with translate_store_errors():
        store = Store()
        run = store.get_active_run()
        predictions = match_single_classifier(str(request.name), request, request.family)
        if run is None:
            return import_predictions(store, predictions, positive=request.positive)[0]

        (record,) = build_records(predictions, infer_task(predictions, request.positive))
        _validate_active_run(run, record)
        write_record(store, run, _preserve_user_metrics(run, record))
        if schema.COMPARISON in run.data.tags:
            remove_stale_views(store, run.info.experiment_id)
        return str(run.info.run_id)


def _validate_active_run(run: Run, record: RunRecord) -> None:
    logged_name, name = run.data.tags.get(schema.NAME), record.rows.name
    if logged_name not in (None, name):
        raise MarsError(
            f'The active run already holds the predictions of "{logged_name}", and a run is one '
            f'classifier. Log "{name}" inside its own `with mlflow.start_run():`.'
        )
    if run.data.tags.get(schema.TEST_SET, record.test_set) != record.test_set:
        raise MarsError(
            f'The active run already holds the predictions of "{name}" for other rows or true '
            "labels, or other weights or groups, and a run has one test set. Log these inside "
            "their own `with mlflow.start_run(nested=True):`, or join the folds and log them once."
        )


def _preserve_user_metrics(run: Run, record: RunRecord) -> RunRecord:
    """Replace the metrics of an earlier call, but keep those that the user logged."""
    tags, stored_metrics = run.data.tags, run.data.metrics
    # A run from 0.1.0 does not list its metrics.
    default_keys = " ".join(record.metrics) if schema.CHECKSUM in tags else ""
    previous_keys = tags.get(schema.LOGGED_METRICS, default_keys).split()
    metrics = {
        key: math.nan for key in stored_metrics if key in previous_keys or key.startswith("mars/")
    }
    metrics |= {
        k: v for k, v in record.metrics.items() if k in previous_keys or k not in stored_metrics
    }
    written_keys = [
        key for key, value in metrics.items() if key in stored_metrics or not math.isnan(value)
    ]
    new_tags = {schema.LOGGED_METRICS: " ".join(written_keys)}
    if schema.COMPARISON in tags:
        new_tags[schema.COMPARISON] = ""
    if private_api.is_generated_name(run.info.run_name):
        new_tags["mlflow.runName"] = record.rows.name[:250]
    return replace(record, metrics=metrics, tags=new_tags)


def import_predictions(
    store: Store,
    predictions: Predictions,
    *,
    experiment: str | None = None,
    positive: object = None,
    report_progress: ProgressCallback = ignore_progress,
    sample_arguments: Sequence[str] = (),
) -> Sequence[str]:
    """Log one run per classifier, reusing runs with equal predictions, and return the run ids.

    `sample_arguments` extend the sample that the labels come from, and are stored for the gate.
    """
    task = infer_task(predictions, positive)
    report_progress(f"Positive class: {task} ({task.reason})")
    records = build_records(predictions, task)
    tag = json.dumps(sample_arguments)
    if predictions.test_set.design and sample_arguments and len(tag) <= MAX_TAG_LENGTH:
        records = [replace(x, tags={schema.SAMPLE_ARGUMENTS: tag}) for x in records]
    with translate_store_errors():
        experiment_id = store.get_experiment(experiment, create=True).experiment_id
        clean_up_experiment(store, experiment_id)
        recorded = log_records(store, experiment_id, records)
    for x in recorded:
        action = "already there" if x.reused else "imported"
        report_progress(f"  {x.run.name}: {action} (run {x.run.run_id[:8]})")
    return [x.run.run_id for x in recorded]
