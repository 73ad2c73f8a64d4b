"""The `mars/` columns: a comparison's metrics, logged to its classifier runs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile

import numpy as np
import pandas as pd
from mlflow.entities import Run
from mlflow.exceptions import MlflowException

from mars_mlflow.comparison.result import Comparison
from mars_mlflow.tracking import schema
from mars_mlflow.tracking.classifier_runs import CLASSIFIER_FILTER, ClassifierRun
from mars_mlflow.tracking.connection.errors import is_deleted, is_denied
from mars_mlflow.tracking.store import Store, get_timestamp_ms
from mars_mlflow.tracking.ui.cohort_view import ComparisonReference, save_cohort_view
from mars_mlflow.tracking.ui.stale_views import remove_stale_views

_SCORES = ["shinethrough", "occlusion", "shinethrough_equal_alerts", "occlusion_equal_alerts"]
# A run logs these itself, but possibly for another positive class or other rows.
_STANDARD_METRICS = ["accuracy", "precision", "recall", "f1", "roc_auc"]
_TEST_SET_PARAMS = [
    *("target", "sheet", "drop", "split.kind", "split.column", "split.path", "split.folds"),
    *("split.test_size", "split.seed"),
]
_MAX_TRAIT_LENGTH = 40


@contextmanager
def write_columns_in_background(
    store: Store, comparison_run: Run, comparison: Comparison, runs: Sequence[ClassifierRun]
) -> Iterator[Callable[[], ComparisonReference]]:
    """Log each classifier's metrics to its run during the block. Call the result after it."""
    comparison_id, home_id = comparison_run.info.run_id, comparison_run.info.experiment_id
    timestamp_ms = get_timestamp_ms()
    metrics_by_run = _build_column_metrics(comparison).to_dict("records")
    store.log_batch(comparison_id, tags={schema.STAMP: str(timestamp_ms)})

    def write_metrics(index: int) -> bool:
        """Return whether the run counts toward the view. A deleted run does, to mark it stale."""
        # An undefined metric is written as NaN, to overwrite the previous cohort's value.
        run, metrics = runs[index], metrics_by_run[index]
        stored_values = [run.metrics.get(key, np.inf) for key in metrics]
        is_same = np.array_equal(stored_values, list(metrics.values()), equal_nan=True)
        if is_same and run.comparison_id == comparison_id:
            return True
        tags = {schema.COMPARISON: comparison_id, schema.COMPARED_AS: comparison.names[index]}
        try:
            store.log_batch(run.run_id, metrics=metrics, tags=tags, timestamp_ms=timestamp_ms)
        except MlflowException as error:
            if not is_deleted(error) and not is_denied(error):
                raise
            return is_deleted(error)
        return True

    experiment_ids = sorted({run.experiment_id for run in runs}, key=home_id.__eq__)
    with store.write_in_background(write_metrics, range(len(runs))) as is_in_view:
        yield lambda: ComparisonReference(
            comparison_id, home_id, experiment_ids, sum(is_in_view), timestamp_ms
        )


def save_column_views(
    store: Store,
    reference: ComparisonReference,
    comparison: Comparison,
    runs: Sequence[ClassifierRun],
    title: str,
) -> str | None:
    """Save a view of the columns that were written, and return its link."""
    link = None
    traits, columns = _describe_test_set(comparison, runs), _list_view_columns(comparison, runs)
    for experiment_id in reference.experiment_ids:
        with store.suppress_denied_writes():
            link = save_cohort_view(
                store, experiment_id, reference, runs, title=title, traits=traits, columns=columns
            )
    with store.suppress_denied_writes():
        _resolve_concurrent_writes(store, reference)
    return link


def _describe_test_set(comparison: Comparison, runs: Sequence[ClassifierRun]) -> dict[str, str]:
    """Return the traits that can distinguish two views of one title, the most informative first."""
    traits: dict[str, object] = {}
    for key in _TEST_SET_PARAMS:
        if len(values := {run.params[key] for run in runs if key in run.params}) == 1:
            traits[key] = values.pop()
    traits |= {"rows": comparison.instances, "positives": comparison.positives}
    if (ids := comparison.predictions.test_set.ids).dtype.kind == "i":
        traits["ids"] = f"{ids.min()}..{ids.max()}"
    return {key: str(value)[-_MAX_TRAIT_LENGTH:] for key, value in traits.items()}


def _build_column_metrics(comparison: Comparison) -> pd.DataFrame:
    """Return one column per metric key. Multiclass standard metrics are macro averages."""
    summary = comparison.summary
    standard_metrics = [f"{x}_macro" if f"{x}_macro" in summary else x for x in _STANDARD_METRICS]
    scores = _SCORES + ["coverage"] * bool(comparison.predictions.abstentions.any())
    keys = [f"mars/{name}" for name in scores + _STANDARD_METRICS]
    return summary.reindex(columns=scores + standard_metrics).set_axis(keys, axis="columns")


def _list_view_columns(comparison: Comparison, runs: Sequence[ClassifierRun]) -> list[str]:
    is_defined = _build_column_metrics(comparison).notna().any()
    is_defined.iloc[:2] = True
    columns = [f"metrics.`{key}`" for key in is_defined.index[is_defined]]
    if tuple(run.run_name for run in runs) == comparison.names:
        return columns
    return [f"tags.`{schema.COMPARED_AS}`", *columns]


def _resolve_concurrent_writes(store: Store, reference: ComparisonReference) -> None:
    """Point the runs' comparison tag to a later, concurrent comparison that also wrote them.

    MLflow shows the metric with the latest timestamp but the tag written last, so after overlapping
    comparisons the two can come from different cohorts.
    """
    experiment_ids, comparison_id = reference.experiment_ids, reference.comparison_id
    if not (later := _find_later_comparisons(store, reference)):
        return

    def reassign_run(run: Run) -> None:
        history = store.client.get_metric_history(run.info.run_id, "mars/shinethrough")
        if latest_id := later.get(max(metric.timestamp for metric in history)):
            store.log_batch(run.info.run_id, tags={schema.COMPARISON: latest_id})

    run_filter = f"{CLASSIFIER_FILTER} AND tags.{schema.COMPARISON} = '{comparison_id}'"
    store.write_concurrently(reassign_run, list(store.search_runs(experiment_ids, run_filter)))
    for experiment_id in experiment_ids:
        remove_stale_views(store, experiment_id)


def _find_later_comparisons(store: Store, reference: ComparisonReference) -> dict[int, str]:
    """Map timestamp to run id. The page size is 1, as a run can have thousands of metrics."""
    others = f"tags.{schema.STAMP} != '' AND run_id != '{reference.comparison_id}'"
    order_by = [f"tags.{schema.STAMP} DESC"]
    matches = store.search_runs(reference.experiment_ids, others, order_by=order_by, max_results=1)
    timestamps = ((int(run.data.tags[schema.STAMP]), run.info.run_id) for run in matches)
    return dict(takewhile(lambda pair: pair[0] > reference.stamp, timestamps))
