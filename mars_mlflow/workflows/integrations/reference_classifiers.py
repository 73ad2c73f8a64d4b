"""Score one candidate's predictions against fixed reference classifiers."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mars_mlflow.comparison.result import Comparison
from mars_mlflow.data.task import Multiclass
from mars_mlflow.errors import MarsError
from mars_mlflow.workflows.comparing.arrays import compare

CANDIDATE = "(candidate)"
OUT_OF_FOLD_HINT = (
    "Fit it on other rows, or pass its out-of-fold predictions: "
    "pd.Series(cross_val_predict(model, X, y), index=X.index)."
)

_MAX_TRAINING_FRACTION = 0.5
"""A smaller fraction of matching rows may be duplicates, which held-out data has too."""
_MIN_CANDIDATE_ERRORS = 10


def validate_references(references: Mapping[str, Any] | pd.DataFrame) -> dict[str, Any]:
    """Return the references by name: each a model with `predict`, or a Series of predictions."""
    if not isinstance(references, Mapping | pd.DataFrame) or not len(references.keys()):
        raise MarsError(
            "references must be a nonempty dict of name to fitted model or Series, or a DataFrame "
            f"with a column of predictions per model; got {type(references).__name__}."
        )
    by_name = {str(name): reference for name, reference in references.items()}
    for name, reference in by_name.items():
        if not isinstance(reference, pd.Series):
            if not hasattr(reference, "predict"):
                raise MarsError(
                    f"references[{name!r}] must be a fitted model, or a Series indexed like the "
                    f"rows; got {type(reference).__name__}. Use pd.Series(values, index=X.index)."
                )
        elif not reference.index.is_unique:
            raise MarsError(f"The index of references[{name!r}] has duplicates. Make it unique.")
    return by_name


def predict_references(references: Mapping[str, Any], X: Any, y: Any) -> dict[str, np.ndarray]:
    """Return each reference's predictions in the order of `X`."""
    index = next((x.index for x in (X, y) if isinstance(x, pd.Series | pd.DataFrame)), None)
    return {
        name: _select_predictions(name, reference, index)
        if isinstance(reference, pd.Series)
        else _predict_rows(name, reference, X)
        for name, reference in references.items()
    }


def _select_predictions(name: str, predictions: pd.Series, index: pd.Index | None) -> np.ndarray:
    if index is None:
        raise MarsError(
            f"references[{name!r}] is aligned by index, but the rows have none. Pass the features "
            "as a DataFrame or the labels as a Series."
        )
    rows = predictions.index.get_indexer(index)
    if (is_absent := rows < 0).any():
        raise MarsError(
            f"references[{name!r}] lacks {is_absent.sum():,} of the {len(rows):,} rows (first: "
            f"index {index[is_absent.argmax()]}). Give it a prediction for every row."
        )
    return predictions.to_numpy()[rows]


def _predict_rows(name: str, model: Any, X: Any) -> np.ndarray:
    if isinstance(X, pd.DataFrame) and hasattr(model, "feature_names_in_"):
        # A reference may use only some of the columns. LightGBM reports names that it rewrote.
        feature_names = list(model.feature_names_in_)
        X = X[feature_names] if set(feature_names) <= set(X.columns) else X
    is_training_row = model.was_trained_on(X) if hasattr(model, "was_trained_on") else None
    if is_training_row is not None and is_training_row.mean() > _MAX_TRAINING_FRACTION:
        raise MarsError(
            f"references[{name!r}] was fitted on {is_training_row.sum():,} of the "
            f"{len(is_training_row):,} scored rows. {OUT_OF_FOLD_HINT}"
        )
    return np.asarray(model.predict(X))


def compare_with_references(
    y_true: Any,
    y_pred: Any,
    reference_predictions: Mapping[str, np.ndarray],
    *,
    positive: object = None,
    is_multiclass: bool = False,
    sample_weight: Any = None,
) -> Comparison:
    """Compare `y_pred`, named `CANDIDATE`, with the references. All are matched by order.

    `is_multiclass` keeps the micro average for rows that have only two of the classes.
    """
    comparison = compare(
        np.asarray(y_true),
        {**reference_predictions, CANDIDATE: np.asarray(y_pred)},
        positive=positive,
        sample_weight=None if sample_weight is None else np.asarray(sample_weight),
    )
    if is_multiclass and not comparison.task.pools_classes:
        comparison = replace(comparison, task=Multiclass())
    predictions = comparison.predictions
    *error_counts, candidate_error_count = (predictions.y_pred != predictions.y_true).sum(axis=1)
    for name, error_count in zip(reference_predictions, error_counts, strict=True):
        if not error_count and candidate_error_count >= _MIN_CANDIDATE_ERRORS:
            warnings.warn(
                f"references[{name!r}] is correct on every scored row, so ShineThrough is 0. It "
                f"may have been fitted on these rows. {OUT_OF_FOLD_HINT}",
                stacklevel=2,
            )
    return comparison
