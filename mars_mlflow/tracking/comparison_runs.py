"""Comparison runs and job summaries."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from mlflow.entities import Run

from mars_mlflow.comparison.result import Comparison
from mars_mlflow.tracking import schema
from mars_mlflow.tracking.artifacts import read_artifact
from mars_mlflow.tracking.classifier_runs import ClassifierRun
from mars_mlflow.tracking.comparison_metrics import build_comparison_metrics, build_trend_metrics
from mars_mlflow.tracking.store import Store
from mars_mlflow.tracking.ui.markdown import DESCRIPTION_TAG, escape_markdown, format_link
from mars_mlflow.tracking.ui.saved_views import build_artifact_link

COHORT_FILE = "cohort.json"


@dataclass(frozen=True)
class Destination:
    """Where results go: a new run in the experiment, or the run that `mlflow run` opened."""

    store: Store
    experiment_id: str
    project_run: Run | None = None

    @contextmanager
    def start_run(self, name: str, tags: Mapping[str, str]) -> Iterator[Run]:
        if self.project_run is None:
            with self.store.start_run(self.experiment_id, name, tags) as run:
                yield run
            return
        # `mlflow run` ends this run according to the process's exit status.
        yield self.project_run
        default_tags = {schema.FORMAT_TAG: str(schema.FORMAT), "mlflow.runName": name[:250]}
        self.store.log_batch(self.project_run.info.run_id, tags={**tags, **default_tags})


@contextmanager
def start_comparison_run(
    destination: Destination,
    comparison: Comparison,
    runs: Sequence[ClassifierRun],
    name: str,
    tags: Mapping[str, str],
) -> Iterator[Run]:
    """Start the run and upload the cohort file, so that an artifact store outage fails early."""
    cohort = {"format": schema.FORMAT, "runs": dict(comparison.origins)}
    identity = {schema.ROLE: "comparison", schema.TEST_SET: runs[0].test_set, **tags}
    with destination.start_run(name, identity) as run:
        destination.store.upload_files(run, {COHORT_FILE: json.dumps(cohort, indent=1).encode()})
        yield run


def read_cohort_run_ids(store: Store, run: Run) -> set[str]:
    """Return the ids of the classifier runs in the comparison `run`; none if its file is gone."""
    content = read_artifact(store.uri, run.info.artifact_uri, COHORT_FILE)
    return set(json.loads(content)["runs"].values()) if content else set()


def log_comparison_metrics(
    store: Store,
    run: Run,
    comparison: Comparison,
    runs: Sequence[ClassifierRun],
    *,
    findings: Sequence[str],
    tags: Mapping[str, str],
) -> None:
    """Log the metrics, params and description. `runs` are in the order of `comparison.names`."""
    params: dict[str, object] = {
        "cohort.classifiers": ", ".join(comparison.names),
        "cohort.positive": comparison.positive,
        "cohort.rows": comparison.instances,
    }
    if comparison.budget:
        params["cohort.budget"] = comparison.budget
    if trend_metrics := build_trend_metrics(comparison):
        params["cohort.period"] = comparison.predictions.test_set.period
        store.client.log_batch(run.info.run_id, trend_metrics, synchronous=True)
    for key in ("dataset", "split.kind", "split.seed", "seed"):
        if len(values := {x.params.get(key) for x in runs}) == 1 and None not in values:
            params[f"cohort.{key}"] = values.pop()
    text = f"[Open the report]({build_artifact_link(run, 'report.html')}). "
    text += " ".join(map(escape_markdown, findings))
    text += f"\n\n![](get-artifact?path=shinethrough.png&run_uuid={run.info.run_id})"
    metrics = build_comparison_metrics(comparison)
    store.log_batch(
        run.info.run_id, metrics=metrics, params=params, tags={**tags, DESCRIPTION_TAG: text}
    )


def log_summary(
    destination: Destination,
    name: str,
    lines: Sequence[str],
    reports: Sequence[tuple[str, str]],
    directory: Path | None = None,
) -> Run:
    """Log a run that summarizes a job. `reports` are (title, link) pairs."""
    links = [format_link(title, link) for title, link in reports]
    text = "\n\n".join([*map(escape_markdown, lines), " | ".join(links)])
    with destination.start_run(name, {schema.ROLE: "job", DESCRIPTION_TAG: text}) as run:
        if directory:
            destination.store.upload_directory(run, directory)
    return run
