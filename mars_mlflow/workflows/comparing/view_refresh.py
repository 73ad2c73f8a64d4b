"""Bring the saved views up to date, and choose the one on which the MLflow UI opens.

A renewal compares the runs that remain, with the view's metadata if that can be read again.
"""

import json
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from mlflow.entities import Experiment, Run

from mars_mlflow.data.testset import RowColumns
from mars_mlflow.errors import MarsError
from mars_mlflow.io.datasets.holdout import read_holdout
from mars_mlflow.io.weight_roles import build_predictions
from mars_mlflow.option_fields import get_values, list_options
from mars_mlflow.options import (
    ComparisonOptions,
    ReportOptions,
    TaskOptions,
    TimeOptions,
    WeightOptions,
)
from mars_mlflow.report.images.renderer import open_renderer
from mars_mlflow.tracking import schema
from mars_mlflow.tracking.classifier_runs import LoadedRun, load_runs
from mars_mlflow.tracking.comparison_reuse import compute_metadata_digest
from mars_mlflow.tracking.comparison_runs import Destination
from mars_mlflow.tracking.connection.errors import translate_store_errors
from mars_mlflow.tracking.store import Store, get_user_name
from mars_mlflow.tracking.ui.cohort_view import (
    get_comparison_id,
    get_report_link,
    list_cohort_views,
)
from mars_mlflow.tracking.ui.saved_views import (
    EXPERIMENTS_LINK,
    build_view_link,
    list_views,
    update_view,
)
from mars_mlflow.tracking.ui.stale_views import StaleView, find_stale_views, remove_stale_views
from mars_mlflow.training.job import Job, SplitOptions
from mars_mlflow.training.problem import ProblemReader
from mars_mlflow.workflows.comparing.loaded_cohort import Cohort, align_runs, compare_loaded_runs
from mars_mlflow.workflows.comparing.metadata_source import (
    MetadataSource,
    compute_comparison_weights_digest,
)
from mars_mlflow.workflows.comparing.run_selection import RunRequest, select_cohorts
from mars_mlflow.workflows.outcome import ProgressCallback
from mars_mlflow.workflows.publishing import publish_comparison
from mars_mlflow.workflows.train.job_metadata import join_job_metadata


class UiLinks(NamedTuple):
    view: str = EXPERIMENTS_LINK
    report: str | None = None


def refresh_views(store: Store, name: str | None, report_progress: ProgressCallback) -> UiLinks:
    """Renew or remove stale views, and return the links of the latest in the experiment `name`.

    Without `name`, the latest of any experiment. On a server, `name` also limits the refresh.
    """
    with translate_store_errors():
        store.validate_exists()
        name = name or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        requested = [store.get_experiment(name, create=False)] if name else []
        experiments = requested if requested and store.is_server else store.iterate_experiments()
        with_views = list(filter(list_views, experiments))
        with_views.sort(key=lambda experiment: -list_views(experiment)[0].saved_ms)
        candidates = requested or with_views
        for experiment in with_views:
            current_user_only = store.is_server and experiment is not candidates[0]
            _refresh_experiment(
                store, experiment, report_progress, current_user_only=current_user_only
            )
        for candidate in candidates:
            experiment = store.client.get_experiment(candidate.experiment_id)
            stale = [x.view for x in find_stale_views(store, experiment)]  # With read-only access.
            if view := next((x for x in list_views(experiment) if x not in stale), None):
                link = build_view_link(store, view.experiment_id, view.key)
                return UiLinks(link, get_report_link(view))
        return UiLinks()


def _refresh_experiment(
    store: Store,
    experiment: Experiment,
    report_progress: ProgressCallback,
    *,
    current_user_only: bool,
) -> None:
    with store.suppress_denied_writes():
        # Fetched again, because renewing a view that spans experiments saves it in each.
        experiment = store.client.get_experiment(experiment.experiment_id)
        for stale in reversed(find_stale_views(store, experiment)):
            if stale.is_superseded:
                report_progress(f'"{stale.view.name}" is superseded by a training on newer data.')
            else:
                outcome = _try_renewal(store, stale, current_user_only=current_user_only)
                remaining = f"has {len(stale.runs):,} of its runs left"
                report_progress(f'"{stale.view.name}" {remaining}. {outcome}')
        remove_stale_views(store, experiment.experiment_id)


def _try_renewal(store: Store, stale: StaleView, *, current_user_only: bool) -> str:
    """Return the outcome as text. With `current_user_only`, skip other users' comparisons."""
    with suppress(MarsError), translate_store_errors():
        previous = store.client.get_run(stale.reference.comparison_id)
        is_current_user = previous.data.tags.get("mlflow.user") == get_user_name()
        if len(stale.runs) > 1 and (is_current_user or not current_user_only):
            return f"Compared them again. {_renew_view(store, stale, previous) or ''}".strip()
    return "Its view is stale."


def _renew_view(store: Store, stale: StaleView, previous: Run) -> str | None:
    """Compare `stale.runs` with the options of the comparison run `previous`.

    Returns:
        A note if the rules and segments could not be kept. The new report has it too.
    """
    params = previous.data.params
    request = RunRequest(
        run_ids=[run.run_id for run in stale.runs],
        positive=None if params["cohort.positive"] == "None" else params["cohort.positive"],
        budget=json.loads(params.get("cohort.budget", "0")) or None,
        common_rows=True,
    )
    record = previous.data.tags.get(schema.METADATA, "unknown")
    cohort, reason = _select_with_metadata(store, request, record)
    note = reason and (
        f"Earlier rules and segments are omitted, because {reason}. To add them, run "
        "mars-mlflow compare with --data and --by."
    )
    if note and not _has_recorded_weights(cohort, record):
        note += " The earlier weights, counts or groups also differ from those in the runs."
    if note:
        predictions = cohort.comparison.predictions
        provenance = replace(predictions.provenance, metadata_notes=(note,))
        predictions = replace(predictions, provenance=provenance)
        cohort = replace(cohort, comparison=replace(cohort.comparison, predictions=predictions))
    if stale.view.key.startswith(test_set := cohort.runs[0].test_set):  # Keep the view's link.
        variant = stale.view.key.removeprefix(test_set)
        cohort = replace(cohort, runs=[replace(run, variant=variant) for run in cohort.runs])
    with open_renderer():
        destination = Destination(store, stale.reference.home)
        run_id = publish_comparison(destination, cohort, tags={schema.METADATA: record}).run_id
    for view in list_cohort_views(store.client.get_experiment(stale.view.experiment_id)):
        if get_comparison_id(view) == run_id:  # A renewal does not change which view is latest.
            update_view(store, view, createdAt=stale.view.saved_ms)
    return note


def _has_recorded_weights(cohort: Cohort, tag: str) -> bool:
    digest = compute_comparison_weights_digest(cohort.comparison)
    return '"weights": ' not in tag or f'"weights": "{digest}"' in tag


def _select_with_metadata(store: Store, request: RunRequest, tag: str) -> tuple[Cohort, str | None]:
    """Return the cohort, and the reason if it lacks the metadata that `tag` records."""
    (cohort,) = select_cohorts(store, request).cohorts
    try:
        record = json.loads(tag)
    except ValueError:  # A comparison from 0.2.0, or a truncated tag.
        return cohort, "the previous comparison did not record whether it had metadata"
    has_same_weights = _has_recorded_weights(cohort, tag)
    if has_same_weights and compute_metadata_digest(cohort.comparison) == record["digest"]:
        return cohort, None  # No metadata, or only the folds, which the runs store.
    if not record["source"]:
        return cohort, "their metadata was not read from a local file"
    source = MetadataSource(**record["source"])
    with suppress(MarsError):
        request = replace(request, by=record["by"], show=record["show"])
        joined = _compare_with_source(store, request, cohort, source)
        # The digest also stops an edited tag from copying another local file into the store.
        has_same_weights = _has_recorded_weights(joined, tag)
        if has_same_weights and compute_metadata_digest(joined.comparison) == record["digest"]:
            return joined, None
    return cohort, f"{Path(source.path).name} is missing or gives other rows or values"


def _compare_with_source(
    store: Store, request: RunRequest, cohort: Cohort, source: MetadataSource
) -> Cohort:
    path = Path(source.path)
    options: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value
        for key, value in source.options.items()
    }
    if source.reader == "data":
        return select_cohorts(store, replace(request, data=path, **options)).cohorts[0]
    members = [x for x in load_runs(store, cohort.runs) if isinstance(x, LoadedRun)]
    alignment = align_runs(members, common_rows=True)
    roles = {x: options.pop(x) for x in list_options(WeightOptions, TimeOptions) if x in options}
    if source.reader == "holdout":
        holdout = read_holdout(path, time_column=roles.get("time_column"), **options)
        columns = RowColumns(metadata=holdout.get_metadata(alignment.ids))
    else:
        options["split"] = SplitOptions(**options["split"])
        job = Job(path, (), by=tuple(request.by or ()), show=tuple(request.show or ()), **options)
        columns = join_job_metadata(alignment.ids, ProblemReader().read(job), job)
    predictions = build_predictions(alignment, columns, ComparisonOptions(**roles))
    return compare_loaded_runs(
        members, predictions, **get_values(request, TaskOptions, ReportOptions)
    )
