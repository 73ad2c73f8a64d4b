"""ShineThrough and Occlusion as `extra_metrics` of `mlflow.models.evaluate`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from mlflow.metrics import MetricValue
from mlflow.models import EvaluationMetric, make_metric

from mars_mlflow.data.labels import quote_names
from mars_mlflow.errors import MarsError
from mars_mlflow.workflows.integrations.reference_classifiers import (
    CANDIDATE,
    compare_with_references,
    predict_references,
    validate_references,
)


def make_mlflow_metrics(
    references: Mapping[str, Any] | pd.DataFrame,
    *,
    data: Any,
    targets: Any,
    positive: object = None,
) -> list[EvaluationMetric]:
    """Create the metrics `shinethrough` and `occlusion`, for `mlflow.models.evaluate`.

    They score the evaluated model in a cohort with `references`, as `compare` does, and apply
    `sample_weights` of `evaluator_config`. An undefined score is not logged.

    Args:
        references: Name to a fitted or pyfunc model, or to a Series of its predictions, which is
            aligned by the index of `data`.
        data: The DataFrame or array that is evaluated. MLflow does not pass it to a metric.
        targets: The column of true labels in `data`, or else the labels.
        positive: The positive class. Defaults to `pos_label` of `evaluator_config`, or else to the
            choice of `compare`.

    Returns:
        The list for `extra_metrics`.

    >>> table = pd.DataFrame({"label": [1, 1, 0], "old": [1, 0, 0]})
    >>> [x.name for x in make_mlflow_metrics(table[["old"]], data=table, targets="label")]
    ['shinethrough', 'occlusion']
    """
    if isinstance(targets, str):
        if targets not in (columns := list(getattr(data, "columns", ()))):
            raise MarsError(
                f"targets={targets!r} not found in data; available columns: "
                f"{quote_names(map(str, columns), 30) or 'none'}."
            )
        data, targets = data.drop(columns=targets), data[targets]
    y_true = np.asarray(targets)
    reference_predictions = predict_references(validate_references(references), data, targets)

    def build_metric(name: str) -> EvaluationMetric:
        # MLflow fills these parameters by name, the last two from `evaluator_config`.
        def compute_score(
            predictions: pd.Series,
            targets: pd.Series,
            pos_label: object = None,
            sample_weights: Any = None,
        ) -> MetricValue:
            if len(targets) == 1 < len(y_true):  # MLflow first tests a metric on one row.
                return MetricValue()
            if not np.array_equal(targets, y_true):
                raise MarsError(
                    f"The {len(targets):,} evaluated targets differ from the {len(y_true):,} given "
                    "to make_mlflow_metrics. Pass both functions the same data, in the same order."
                )
            comparison = compare_with_references(
                y_true,
                predictions,
                reference_predictions,
                positive=pos_label if positive is None else positive,
                sample_weight=sample_weights,
            )
            value = getattr(comparison.group(CANDIDATE), name)
            # NaN would pass a `MetricThreshold`, whereas a missing metric fails it.
            return MetricValue(aggregate_results={} if np.isnan(value) else {name: float(value)})

        is_greater_better = name == "shinethrough"
        return make_metric(eval_fn=compute_score, greater_is_better=is_greater_better, name=name)

    return [build_metric("shinethrough"), build_metric("occlusion")]
