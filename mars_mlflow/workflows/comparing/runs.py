"""The MARS step: choose runs from the store, compare them and log the result."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from mars_mlflow.comparison.result import Comparison
from mars_mlflow.errors import MarsError
from mars_mlflow.option_fields import accept_keywords, get_values
from mars_mlflow.options import LabelOptions, LayoutOptions
from mars_mlflow.report.images.renderer import open_renderer
from mars_mlflow.tracking.comparison_runs import Destination, log_summary
from mars_mlflow.tracking.connection.errors import translate_store_errors
from mars_mlflow.tracking.store import Store
from mars_mlflow.tracking.ui.stale_views import remove_stale_views
from mars_mlflow.workflows.comparing.external_step import (
    compare_external_runs,
    is_external,
    run_external_step,
)
from mars_mlflow.workflows.comparing.run_selection import RunRequest, select_cohorts
from mars_mlflow.workflows.outcome import ProgressCallback, WorkflowResult, ignore_progress
from mars_mlflow.workflows.publishing import publish_comparison


@accept_keywords(RunRequest)
def compare_runs(request: RunRequest) -> list[Comparison]:
    """Compare an experiment's classifier runs and log the result.

    `positive` defaults to the class that the runs were logged with.

    Args:
        experiment: One name or several. By default, MLflow's current experiment.
        log: With False, nothing is written and no browser starts.

    Returns:
        One comparison per test set, the most recently used first.
    """
    ids = request.run_ids
    request = replace(request, run_ids=[ids] if isinstance(ids, str) else list(ids))
    store = Store()
    if is_external(store, request):
        if not request.log:
            with translate_store_errors():
                return [compare_external_runs(store, request)[0]]
        with open_renderer():
            return [run_external_step(store, request).published[0].comparison]
    if unused := get_values(request, LayoutOptions, LabelOptions):
        raise MarsError(
            f"These runs were parsed when they were logged. Drop {', '.join(unused)}, or name a "
            "logged table."
        )
    if not request.log:
        return [x.comparison for x in select_cohorts(store, request).cohorts]
    with open_renderer():
        return [x.comparison for x in run_comparison_step(store, request).published]


def run_comparison_step(
    store: Store,
    request: RunRequest,
    report_progress: ProgressCallback = ignore_progress,
    project_run_id: str | None = None,
) -> WorkflowResult:
    with translate_store_errors():
        project_run = store.get_project_run(project_run_id)
        _remove_stale_views(store, request)  # First, as too few runs may be left to compare.
        # Compared before anything is logged, so that an error leaves no partial run.
        selected = select_cohorts(store, request, report_progress)
        destination = Destination(store, selected.experiment_id, project_run)
        is_single = len(selected.cohorts) == 1
        target = destination if is_single else replace(destination, project_run=None)
        publish = partial(publish_comparison, target, source=request.source)
        # Last to first, so that the most recently used test set has the latest saved view.
        published = [publish(cohort) for cohort in reversed(selected.cohorts)][::-1]
        if project_run and len(published) > 1:
            lines = [f"Left out {x.name}: {x.reason}." for x in selected.left_out]
            reports = [(x.title, x.report_link) for x in published]
            log_summary(destination, f"MARS on {len(published)} test sets", lines, reports)
    return WorkflowResult(tuple(published), selected.left_out, view_link=published[0].view_link)


def _remove_stale_views(store: Store, request: RunRequest) -> None:
    names: Sequence[str | None] = request.experiments
    for name in names or [None]:
        with suppress(MarsError):  # `select_cohorts` reports it if the experiment is needed.
            remove_stale_views(store, store.get_experiment(name, create=False).experiment_id)
