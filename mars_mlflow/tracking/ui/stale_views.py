"""Find and remove the views whose runs were deleted, replaced, or trained on superseded data."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from mlflow.entities import Experiment

from mars_mlflow.tracking.classifier_runs import ClassifierRun
from mars_mlflow.tracking.store import Store
from mars_mlflow.tracking.ui.cohort_view import (
    ComparisonReference,
    list_cohort_views,
    read_reference,
    update_names_and_links,
)
from mars_mlflow.tracking.ui.current_runs import find_superseded_run_ids, search_active_runs
from mars_mlflow.tracking.ui.saved_views import SavedView, remove_view
from mars_mlflow.tracking.ui.sweep_view import update_sweep_view


@dataclass(frozen=True)
class StaleView:
    """A cohort's view whose metrics do not describe the current runs."""

    view: SavedView
    reference: ComparisonReference
    runs: Sequence[ClassifierRun]
    """The runs that match the view's filter."""
    is_superseded: bool
    """Whether a later training replaced the data of one of `runs`."""


def find_stale_views(store: Store, experiment: Experiment) -> list[StaleView]:
    """Return the stale cohort views of `experiment`, the latest first."""
    search_runs = cache(lambda *experiment_ids: search_active_runs(store, experiment_ids))
    stale_views = []
    for view in list_cohort_views(experiment):
        reference = read_reference(store, view)
        active_runs = search_runs(*reference.experiment_ids)
        runs = [run for run in active_runs if run.comparison_id == reference.comparison_id]
        is_superseded = bool(find_superseded_run_ids(runs, active_runs, since=view.saved_ms))
        if is_superseded or len(runs) != reference.size:
            stale_views.append(StaleView(view, reference, runs, is_superseded))
    return stale_views


def remove_stale_views(store: Store, experiment_id: str) -> None:
    """Remove the stale cohort views, and the stale sets from the sweep's view."""
    with store.suppress_denied_writes():
        experiment = store.client.get_experiment(experiment_id)
        if stale_views := find_stale_views(store, experiment):
            for stale in stale_views:
                remove_view(store, stale.view)
            update_names_and_links(store, experiment_id)
        update_sweep_view(store, experiment)
