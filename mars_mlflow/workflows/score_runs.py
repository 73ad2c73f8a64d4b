"""Log the comparison of files as one run, which refers to them instead of holding a copy."""

import hashlib
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from mars_mlflow.comparison.result import Comparison
from mars_mlflow.progress import track_progress
from mars_mlflow.report.findings import build_summary
from mars_mlflow.report.formatting import format_title
from mars_mlflow.report.output_directory import write_report_files
from mars_mlflow.report.page import PageOptions
from mars_mlflow.tracking import schema
from mars_mlflow.tracking.comparison_runs import Destination, log_comparison_metrics
from mars_mlflow.tracking.lineage import log_dataset_input
from mars_mlflow.tracking.ui.saved_views import build_artifact_link
from mars_mlflow.workflows.outcome import PublishedComparison

_MAX_INPUTS = 10
"""More files, as from a glob that the shell expanded, are recorded as their directory."""


@track_progress("Logging the comparison")
def publish_score_run(
    destination: Destination, comparison: Comparison, files: Sequence[str], command: str
) -> PublishedComparison:
    """Log the report, the metrics and the location of `files`.

    The run's role is not `comparison`, since it has no classifier runs to renew or reuse.
    """
    store, title = destination.store, format_title(comparison)
    locations = [Path(x).expanduser().absolute() for x in files]
    if len(locations) > _MAX_INPUTS:
        locations = [Path(os.path.commonpath(locations))]
    # Hashing a log would read it again. Its exact counts change whenever its outcomes do.
    counts = comparison.shinethrough_counts.to_csv() + comparison.occlusion_counts.to_csv()
    with destination.start_run(f"MARS {title}", {schema.ROLE: "score"}) as run:
        for path in locations:
            content = f"{path} {comparison.instances} {counts}".encode(errors="replace")
            log_dataset_input(
                store,
                run.info.run_id,
                name=path.name,
                source=str(path),
                content_hash=hashlib.sha256(content).hexdigest(),
                types={},
                rows=comparison.instances,
                context="evaluation",
            )
        with tempfile.TemporaryDirectory() as directory:
            options = PageOptions(command=command, has_all_rows=comparison.sample is comparison)
            write_report_files(comparison, Path(directory), options=options)
            store.upload_directory(run, Path(directory))
        log_comparison_metrics(
            store, run, comparison, (), findings=build_summary(comparison), tags={}
        )
    link = build_artifact_link(run, "report.html")
    return PublishedComparison(
        title, comparison, run.info.run_id, run.info.artifact_uri, link, None
    )
