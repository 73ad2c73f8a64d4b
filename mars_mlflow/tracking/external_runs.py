"""Runs that other code logged, with their predictions in a table or in traces."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from mlflow.entities import Run

from mars_mlflow.tracking import schema
from mars_mlflow.tracking.classifier_runs import RUN_ID_LENGTH
from mars_mlflow.tracking.store import Store, iterate_pages

_TYPE_TAG, _EVALUATION = "mlflow.runType", "genai_evaluate"
_SCORER_TAG = "mlflow.trace.sourceScorer"
_PAGE_SIZE = 500


@dataclass(frozen=True)
class TraceRecord:
    """One row of an `mlflow.genai.evaluate` run."""

    inputs: Any
    outputs: Any
    """None if the call failed."""
    expectations: dict[str, Any]


def search_external_runs(
    store: Store, experiment_ids: Sequence[str], filter: str | None
) -> list[Run]:
    """Return the runs that mars-mlflow did not create, the latest first."""
    matches = store.search_runs(experiment_ids, filter or "")
    runs = [run for run in matches if schema.PROCESS not in run.data.tags]
    return sorted(runs, key=lambda run: -run.info.start_time)


def list_table_names(run: Run) -> list[str]:
    """Return the artifact paths that the run logged with `mlflow.log_table`."""
    try:
        artifacts = json.loads(run.data.tags.get("mlflow.loggedArtifacts", "[]"))
    except ValueError:  # The server truncated the tag.
        return []
    return [artifact["path"] for artifact in artifacts if artifact.get("type") == "table"]


def has_evaluations(store: Store, experiment_ids: Sequence[str]) -> bool:
    """Return whether any run is tagged as a GenAI evaluation. Older MLflow versions set no tag."""
    matches = store.search_runs(experiment_ids, f"tags.`{_TYPE_TAG}` = '{_EVALUATION}'")
    return next(matches, None) is not None


def is_evaluation(store: Store, run_id: str) -> bool:
    store.validate_exists()
    is_full_id = len(run_id) >= RUN_ID_LENGTH
    return is_full_id and store.client.get_run(run_id).data.tags.get(_TYPE_TAG) == _EVALUATION


def iterate_traces(store: Store, run: Run) -> Iterator[TraceRecord]:
    """Yield the run's traces, the earliest first, except those of its scorers."""
    for trace in iterate_pages(
        store.client.search_traces,
        locations=[run.info.experiment_id],
        run_id=run.info.run_id,
        max_results=_PAGE_SIZE,
        order_by=["timestamp_ms ASC"],
    ):
        if _SCORER_TAG not in trace.info.tags:
            expected = trace.search_assessments(type="expectation")
            yield TraceRecord(
                json.loads(trace.data.request or "null"),
                json.loads(trace.data.response or "null") if trace.info.state != "ERROR" else None,
                {x.name: x.expectation.value for x in expected if x.expectation},
            )
