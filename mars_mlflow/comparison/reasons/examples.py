"""Individual rows with their metadata and predictions, and the detection of label errors."""

from typing import Any

import numpy as np
import pandas as pd

from mars_mlflow.comparison.metrics import ComparisonMetrics
from mars_mlflow.data.id_lookup import IdLookup
from mars_mlflow.data.ids import encode_ids
from mars_mlflow.data.predictions import Mask, Scores
from mars_mlflow.data.testset import TestSet
from mars_mlflow.errors import MarsError


def build_examples_frame(result: ComparisonMetrics, ids: Any) -> pd.DataFrame:
    """Build the result of `Comparison.examples`."""
    rows = np.arange(result.instances) if ids is None else _locate_ids(result, ids)
    return _build_rows_frame(result, rows, {})


def build_suspect_frame(result: ComparisonMetrics, confidence: float) -> pd.DataFrame:
    """Build the result of `Comparison.suspect_labels`."""
    rows, error_probability = find_suspect_rows(result, confidence)
    suggested = _decode_labels(result, _compute_mode(result.predictions.y_pred[:, rows]))
    return _build_rows_frame(
        result, rows, {"suggested_label": suggested, "confidence": error_probability}
    )


def find_suspect_rows(
    result: ComparisonMetrics, confidence: float = 0.8
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of likely label errors, and the mean confidence against each label."""
    if not 0 <= confidence <= 1:
        raise MarsError(f"confidence must be in [0, 1], such as 0.8; got {confidence}.")
    predictions = result.predictions
    if not result.task.is_exclusive:
        return np.empty(0, np.intp), np.empty(0)
    is_class = np.array([*predictions.class_sizes.values(), 0]) > 0
    weights = predictions.test_set.weights
    rows = np.arange(result.instances) if weights is None else np.flatnonzero(weights)
    for y_pred in predictions.y_pred:
        rows = rows[(y_pred[rows] != predictions.y_true[rows]) & is_class[y_pred[rows]]]

    error_probabilities = []
    for name in result.names:
        label_probability = _get_true_label_probability(result, name, rows)
        if label_probability is not None:
            error_probabilities.append(1 - label_probability)
    is_confident = np.ones(len(rows), bool)
    for error_probability in error_probabilities:
        is_confident &= error_probability >= confidence - 1e-9
    for index in () if error_probabilities else range(len(result.names)):
        is_confident &= _has_clear_margin(result, index, rows)
    mean = (
        np.mean(error_probabilities, axis=0)[is_confident]
        if error_probabilities
        else np.full(is_confident.sum(), np.nan)
    )
    order = np.argsort(-mean, kind="stable")
    return rows[is_confident][order], mean[order]


def _locate_ids(result: ComparisonMetrics, ids: Any) -> np.ndarray:
    requested_ids = encode_ids(list(ids) if pd.api.types.is_list_like(ids) else [ids])
    rows = IdLookup(result.predictions.ids).locate(requested_ids)
    if (rows < 0).any():
        raise MarsError(
            f"No test row has the id {requested_ids[rows.argmin()]}. Give ids of this comparison, "
            "such as `result.missed_ids`."
        )
    return rows


def _build_rows_frame(
    result: ComparisonMetrics, rows: np.ndarray, extra_columns: dict[str, Any]
) -> pd.DataFrame:
    predictions = result.predictions
    columns = {
        "true_label": _to_strings(predictions.decode_labels(predictions.y_true)[rows]),
        **extra_columns,
    }

    def add_column(name: str, values: Any) -> None:
        while name in columns:  # As when a feature has a classifier's name.
            name += "_"
        columns[name] = values

    for member, y_pred in enumerate(predictions.y_pred):
        add_column(
            result.names[member], _to_strings(predictions.decode_labels(y_pred, member)[rows])
        )
    for name, scores in predictions.scores.items():
        if result.positive is not None and result.positive in scores:
            add_column(f"{name}_score", scores[result.positive][rows])
    if predictions.test_set.metadata is not None:
        for column_name, values in predictions.test_set.metadata.items():
            add_column(str(column_name), values.array[rows])
    return pd.DataFrame(columns, index=predictions.ids[rows].rename("instance_id"))


def _to_strings(labels: pd.Categorical) -> Any:
    return pd.array(labels.categories.tolist(), dtype="str").take(labels.codes, allow_fill=True)


def _decode_labels(result: ComparisonMetrics, codes: np.ndarray) -> Any:
    return pd.array(result.predictions.classes, dtype="str").take(codes, allow_fill=True)


def _compute_mode(y_pred: np.ndarray) -> np.ndarray:
    """Return the mode along axis 0 of shape (classifiers, rows). Ties go to the lowest code."""
    mode = y_pred[0].copy()
    for row in np.flatnonzero((y_pred != y_pred[0]).any(axis=0)):
        mode[row] = np.bincount(y_pred[:, row]).argmax()
    return mode


def _get_true_label_probability(
    result: ComparisonMetrics, name: str, rows: np.ndarray
) -> Scores | None:
    """Return the probability of each row's true label; None if the scores are not probabilities."""
    predictions = result.predictions
    scores = predictions.scores.get(name, {})
    if result.score_cache.get_unusable_reason(name, None) or any(
        column.min() < 0 or column.max() > 1 for column in scores.values()
    ):
        return None
    y_true, probability = predictions.y_true[rows], np.empty(len(rows))
    for code in np.unique(y_true):
        label, is_label = predictions.classes[code], y_true == code
        column = result.score_cache.get_scores(name, label)[rows[is_label]]
        probability[is_label] = (
            column if label in scores else 1 + column
        )  # The other class's, negated.
    return probability


def _has_clear_margin(result: ComparisonMetrics, index: int, rows: np.ndarray) -> Mask:
    """Test whether each decision value reaches the first quartile of its predicted class."""
    name, y_pred = result.names[index], result.predictions.y_pred[index]
    has_margin = np.ones(len(rows), bool)
    for code in (
        () if result.score_cache.get_unusable_reason(name, None) else np.unique(y_pred[rows])
    ):
        column = result.score_cache.get_scores(name, result.predictions.classes[code])
        quartile = _compute_first_quartile(column, y_pred == code, result.predictions.test_set)
        has_margin &= (y_pred[rows] != code) | (column[rows] >= quartile)
    return has_margin


def _compute_first_quartile(values: Scores, mask: Mask, test_set: TestSet) -> float:
    """Return the weighted first quartile of `values[mask]`, without interpolation."""
    weights = None if test_set.weights is None else test_set.weights[mask]
    return float(np.quantile(values[mask], 0.25, method="inverted_cdf", weights=weights))
