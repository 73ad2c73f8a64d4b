"""Compare external runs that contain a table or traces. Each is copied, never modified."""

from collections.abc import Sequence
from dataclasses import replace

from mars_mlflow.comparison.result import Comparison, compare_predictions
from mars_mlflow.data.predictions import Predictions
from mars_mlflow.errors import MarsError
from mars_mlflow.option_fields import get_values
from mars_mlflow.options import ReportOptions, TaskOptions
from mars_mlflow.tracking import schema
from mars_mlflow.tracking.classifier_runs import CLASSIFIER_FILTER
from mars_mlflow.tracking.comparison_runs import Destination
from mars_mlflow.tracking.connection.errors import translate_store_errors
from mars_mlflow.tracking.external_runs import has_evaluations, is_evaluation, search_external_runs
from mars_mlflow.tracking.recording import build_records, log_records
from mars_mlflow.tracking.store import Store
from mars_mlflow.tracking.ui.stale_views import remove_stale_views
from mars_mlflow.workflows.comparing.external_tables import read_logged_tables
from mars_mlflow.workflows.comparing.external_traces import read_traces
from mars_mlflow.workflows.comparing.loaded_cohort import Cohort
from mars_mlflow.workflows.comparing.run_selection import RunRequest
from mars_mlflow.workflows.outcome import WorkflowResult
from mars_mlflow.workflows.publishing import publish_comparison


def run_external_step(
    store: Store, request: RunRequest, project_run_id: str | None = None
) -> WorkflowResult:
    """Compare the logged `request.table`, or else the runs' traces, and log the result."""
    with translate_store_errors():
        project_run = store.get_project_run(project_run_id)
        # Compared before anything is logged, so that an error leaves no partial run.
        comparison, predictions, experiment_id = compare_external_runs(store, request)
        tags = {} if request.table else {schema.TRACED: "true"}
        records = [replace(x, tags=tags) for x in build_records(predictions, comparison.task)]
        copies = [x.run for x in log_records(store, experiment_id, records)]
        comparison = replace(comparison, origins={run.name: run.run_id for run in copies})
        destination, cohort = (
            Destination(store, experiment_id, project_run),
            Cohort(copies, comparison),
        )
        published = publish_comparison(destination, cohort, source=request.source)
        remove_stale_views(store, experiment_id)
    return WorkflowResult((published,), view_link=published.view_link)


def compare_external_runs(store: Store, request: RunRequest) -> tuple[Comparison, Predictions, str]:
    """Return the comparison, its predictions and the id of the result's experiment."""
    if request.best_per_family or (request.run_ids and request.filter):
        raise MarsError("Choose runs with tables or traces by either run ids or a filter alone.")
    table = request.table
    if table and request.traces:
        raise MarsError(f"table={table!r} and traces are mutually exclusive. Drop one of the two.")
    if not table and (request.threshold is not None or request.where or request.score_column):
        raise MarsError(
            "score_column, threshold and where apply to a logged table. Name it, or drop them."
        )
    options = request if request.data is None else replace(request, sheet=None)
    experiment_ids = _resolve_experiment_ids(store, request)
    if request.run_ids:
        store.validate_exists()
        runs = store.read_concurrently(store.client.get_run, dict.fromkeys(request.run_ids))
    else:
        runs = search_external_runs(store, experiment_ids, request.filter)
    if table:
        alignment, left_out = read_logged_tables(store, runs, table, options)
    else:  # `id_column` applies to `data` alone.
        alignment, left_out = read_traces(store, runs, replace(options, id_column=None))
    predictions = request.build_predictions(alignment)
    scoring = get_values(request, TaskOptions, ReportOptions)
    comparison = compare_predictions(predictions, left_out=left_out, **scoring)
    experiment_id = experiment_ids[0] if experiment_ids else runs[0].info.experiment_id
    return comparison, predictions, experiment_id


def is_external(store: Store, request: RunRequest) -> bool:
    """Return whether tables or traces are requested, or traces are all there is to compare."""
    if request.table or request.traces:
        return True
    with translate_store_errors():
        if request.run_ids:
            return is_evaluation(store, request.run_ids[0])
        experiment_ids = _resolve_experiment_ids(store, request)
        return has_evaluations(store, experiment_ids) and all(
            schema.TRACED in run.data.tags
            for run in store.search_runs(experiment_ids, CLASSIFIER_FILTER)
        )


def _resolve_experiment_ids(store: Store, request: RunRequest) -> list[str]:
    names: Sequence[str | None] = request.experiments or ([] if request.run_ids else [None])
    return [store.get_experiment(name, create=False).experiment_id for name in names]
