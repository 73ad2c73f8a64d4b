"""Log a cohort's comparison run: the last step of every tracked workflow."""

import tempfile
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path

from mlflow.entities import Run

from mars_mlflow.progress import track_progress
from mars_mlflow.report.findings import build_summary
from mars_mlflow.report.next_step import format_combine_command
from mars_mlflow.report.output_directory import write_report_files
from mars_mlflow.report.page import PageOptions
from mars_mlflow.tracking.cohort_rules import build_distinct_names
from mars_mlflow.tracking.comparison_reuse import (
    build_reuse_tags,
    compute_inputs_digest,
    find_comparison,
)
from mars_mlflow.tracking.comparison_runs import (
    Destination,
    log_comparison_metrics,
    start_comparison_run,
)
from mars_mlflow.tracking.store import Store
from mars_mlflow.tracking.ui.columns import save_column_views, write_columns_in_background
from mars_mlflow.tracking.ui.saved_views import build_artifact_link
from mars_mlflow.workflows.comparing.loaded_cohort import Cohort
from mars_mlflow.workflows.comparing.metadata_source import MetadataSource, build_metadata_tags
from mars_mlflow.workflows.outcome import PublishedComparison


@track_progress("Comparing")
def publish_comparison(
    destination: Destination,
    cohort: Cohort,
    *,
    columns: bool = True,
    tags: Mapping[str, str] | None = None,
    source: MetadataSource | None = None,
) -> PublishedComparison:
    """Log the comparison, or reuse the latest comparison run if its inputs are unchanged.

    With `columns`, also log the `mars/` metrics to the classifier runs and save a view. `source` is
    the file that the cohort's metadata was read from.
    """
    store, comparison, runs, title = destination.store, cohort.comparison, cohort.runs, cohort.title
    tags = {**build_metadata_tags(comparison, source), **(tags or {})}
    inputs_digest = compute_inputs_digest(comparison, runs, title, tags)
    run = find_comparison(destination, inputs_digest)
    is_new = run is None
    new_run = start_comparison_run(destination, comparison, runs, f"MARS {title}", tags)
    with new_run if run is None else nullcontext(run) as run:
        # Overlap the I/O-bound column writes with rendering: with many runs, each takes seconds.
        writer = write_columns_in_background(store, run, comparison, runs)
        with writer if columns else nullcontext() as get_reference:
            reuse_tags = _log_report(store, run, cohort, inputs_digest) if is_new else {}
        if is_new:
            findings = build_summary(comparison)
            log_comparison_metrics(store, run, comparison, runs, findings=findings, tags=reuse_tags)
    view = None
    if get_reference:
        view = save_column_views(store, get_reference(), comparison, runs, title)
    link = build_artifact_link(run, "report.html")
    command = format_runs_command(store, cohort)
    return PublishedComparison(
        title, comparison, run.info.run_id, run.info.artifact_uri, link, view, not is_new, command
    )


def format_runs_command(store: Store, cohort: Cohort) -> str:
    """Return the command that fits the cohort's recommended plan from its runs."""
    comparison, provenance = cohort.comparison, cohort.comparison.predictions.provenance
    if not comparison.recommendation:
        return ""
    runs = dict(zip(comparison.names, cohort.runs, strict=True))
    is_same_test = len({run.test_key for run in cohort.runs}) == 1
    if is_same_test:  # Then any two runs give the same rows.
        names = comparison.recommendation.names
        names = tuple(dict.fromkeys([*names, *runs]))[: max(2, len(names))]
        runs = {name: runs[name] for name in names}
    options = {
        "positive": comparison.positive,
        "common_rows": provenance.unshared_row_count > 0 or not is_same_test,
        **provenance.data_options,
        "run_ids": [run.run_id for run in runs.values()],
        "tracking_uri": store.portable_uri,
    }
    return format_combine_command(
        comparison,
        {name: value for name, value in options.items() if value is not None},
        new_names=dict(zip(runs, build_distinct_names(list(runs.values())), strict=True)),
    )


def _log_report(store: Store, run: Run, cohort: Cohort, inputs_digest: str) -> dict[str, str]:
    """Upload the report, and return the tags that make the run reusable."""
    comparison = cohort.comparison
    by_position = all(x.params.get("id_column") == "None" for x in cohort.runs)
    report_options = PageOptions(cohort.title, format_runs_command(store, cohort), by_position)
    with tempfile.TemporaryDirectory() as temp_directory:
        write_report_files(comparison, Path(temp_directory), options=report_options)
        store.upload_directory(run, Path(temp_directory))
        return build_reuse_tags(inputs_digest, Path(temp_directory))
