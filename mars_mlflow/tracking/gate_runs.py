"""Record a gate's decision in a run, and on the candidate's model version."""

import re
from collections.abc import Mapping
from pathlib import Path

from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion

from mars_mlflow.comparison.gates.gate import Gate
from mars_mlflow.tracking import schema
from mars_mlflow.tracking.comparison_runs import Destination
from mars_mlflow.tracking.model_versions import (
    annotate_version,
    format_version_link,
    parse_version_uri,
)
from mars_mlflow.tracking.store import MAX_TAG_LENGTH, Store
from mars_mlflow.tracking.ui.markdown import DESCRIPTION_TAG, escape_markdown, format_link
from mars_mlflow.tracking.ui.saved_views import build_artifact_link, build_run_link
from mars_mlflow.tracking.ui.stale_views import remove_stale_views

_CELL_BOUNDARY = re.compile(r"(?<!---)(?<!--:) \| ")  # Except in a table's delimiter row.


def log_gate(
    destination: Destination,
    gate: Gate,
    directory: Path,
    origins: Mapping[str, str],
    candidate_uri: str | None,
) -> Run:
    """Log a FINISHED run, with the status in the tag `mars.gate` and the metric `passed`."""
    params = gate.params | {
        "baseline.origin": origins.get(gate.baseline),
        "candidate.origin": origins.get(gate.candidate),
    }
    name = f"Gate: {gate.candidate} against {gate.baseline} ({gate.status})"
    remove_stale_views(destination.store, destination.experiment_id)
    with destination.start_run(name, {schema.ROLE: "gate", schema.GATE: gate.status}) as run:
        destination.store.upload_directory(run, directory)
        summary = (directory / "gate.md").read_text(encoding="utf-8")
        destination.store.log_batch(
            run.info.run_id,
            metrics=gate.metrics,
            params={f"gate.{key}": value for key, value in params.items() if value is not None},
            tags={DESCRIPTION_TAG: _format_description(summary, run, candidate_uri)},
        )
    return run


def log_gate_on_version(
    store: Store, version: ModelVersion, gate: Gate, run: Run, baseline_uri: str | None
) -> None:
    """Show the gate on the page of `version`, in place of any earlier gate."""
    tags = {  # Always the same keys: deleting a stale tag needs more than the EDIT permission.
        "baseline": baseline_uri or gate.baseline,
        "run_id": run.info.run_id,
        "report": f"{store.ui_url or ''}/{build_artifact_link(run, 'report.html')}",
        "status": gate.status,
    }
    baseline_key = parse_version_uri(baseline_uri)
    baseline = escape_markdown(gate.baseline)
    baseline = format_version_link(*baseline_key) if baseline_key else baseline
    links = f"{_format_report_link(run)} | {format_link('Open the gate run', build_run_link(run))}"
    metric_rows = gate.format_changes().to_numpy()
    changes = [
        f"- {title}: {baseline_value} → {candidate_value} (95% interval of the change: {interval})"
        for title, baseline_value, candidate_value, _, interval, *_ in metric_rows
    ]
    paragraphs = [
        f"**MARS gate: {gate.status}** against {baseline} | {links}",
        "\n".join(changes),
        escape_markdown(" ".join([gate.headline, *gate.reasons[:1]])),
    ]
    section = "\n\n".join(filter(None, paragraphs))
    annotate_version(store, version, {f"{schema.GATE}.{k}": v for k, v in tags.items()}, section)


def _format_description(summary: str, run: Run, candidate_uri: str | None) -> str:
    """Adapt `gate.md` to the MLflow UI: add links, pad the tables and limit the length."""
    title, _, body = summary.partition("\n")
    if version_key := parse_version_uri(candidate_uri):
        title += f" | {format_version_link(*version_key)} | {_format_report_link(run)}"
    body = _CELL_BOUNDARY.sub("&emsp; | ", body).replace(" |\n\n", " |\n\n&nbsp;\n\n")
    description = f"{title}\n{body}"
    if len(description) <= MAX_TAG_LENGTH:
        return description
    ending = "\n\n" + format_link("Read the rest", build_artifact_link(run, "gate.md"))
    return description[: MAX_TAG_LENGTH - len(ending)].rpartition("\n")[0] + ending


def _format_report_link(run: Run) -> str:
    return format_link("Open the report", build_artifact_link(run, "report.html"))
