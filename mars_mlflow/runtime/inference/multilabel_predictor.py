"""Run a multilabel model on raw rows."""

import json
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from .model_columns import IncompatibleModelError
from .outputs import ModelOutput
from .predictor import Predictor

_SEQUENCE_TYPES = (list, tuple, set, frozenset, np.ndarray)
_LABELS_COLUMN = "\0labels"  # Cannot collide with a label.


class MultilabelPredictor(Predictor):
    """Predict a JSON list of labels, or the model's text, per row. Unnamed labels count from 0.

    >>> from sklearn.tree import DecisionTreeClassifier
    >>> rows = pd.DataFrame({"size": [1, 9]})
    >>> tree = DecisionTreeClassifier().fit(rows, [[1, 1], [0, 0]])
    >>> MultilabelPredictor(tree).predict(rows).labels.tolist()
    ['["0", "1"]', '[]']
    """

    def _predict_frame(self, rows: Any) -> pd.DataFrame:
        is_estimator = hasattr(self._raw, "classes_")
        predict = self._raw.predict if is_estimator else partial(self._call_model, multilabel=True)
        output = predict(rows)
        table = _to_score_frame(output)
        if table is None:
            values = output.iloc[:, 0] if isinstance(output, pd.DataFrame) else output
            return pd.Series(map(_encode_label_list, values), dtype=object).to_frame(_LABELS_COLUMN)
        scores = _predict_scores(self._raw, rows, table.shape) if is_estimator else None
        if scores is None:
            return table
        lists = _to_label_lists(table == 1)
        return pd.DataFrame(scores, columns=table.columns).assign(**{_LABELS_COLUMN: lists})

    def _apply_served_labels(self, rows: Any, output: pd.DataFrame) -> pd.DataFrame:
        return output  # The labels come from `predict`, which the pyfunc calls too.

    def _interpret_output(self, output: pd.DataFrame) -> ModelOutput:
        table = output.drop(columns=_LABELS_COLUMN, errors="ignore")
        scores: dict[str | None, np.ndarray] = {str(x): table[x].to_numpy() for x in table}
        if _LABELS_COLUMN in output:
            return ModelOutput(output[_LABELS_COLUMN].to_numpy(), scores)
        if ((table < 0) | (table > 1)).any(axis=None):
            raise IncompatibleModelError(
                "it returns numbers that are neither 0 and 1 nor probabilities"
            )
        is_indicator = (table.isin([0, 1]) | table.isna()).all(axis=None)
        lists = _to_label_lists(table == 1 if is_indicator else table > self._threshold)
        lists[table.isna().any(axis=1).to_numpy()] = None
        return ModelOutput(lists) if is_indicator else ModelOutput(lists, scores, self._threshold)


def _to_score_frame(output: Any) -> pd.DataFrame | None:
    """Return one numeric column per label, or None if `output` is label lists or text."""
    if isinstance(output, dict):
        output = pd.DataFrame(output)
    if hasattr(output, "toarray"):
        output = output.toarray()
    if isinstance(output, (list, pd.Series)):
        values = list(output)
        is_mapped = all(isinstance(x, dict) for x in values)
        if not (is_mapped or all(map(_is_probability_vector, values))):
            return None
        output = pd.DataFrame(values)
    table = pd.DataFrame(output)
    if table.shape[1] == 1:
        is_nested = all(map(_is_probability_vector, table.iloc[:, 0]))
        return _to_score_frame(table.iloc[:, 0]) if is_nested else None
    try:
        return table.astype(float).reset_index(drop=True)
    except (TypeError, ValueError):
        raise IncompatibleModelError(
            "it returns columns that are not a number for each label"
        ) from None


def _is_probability_vector(value: Any) -> bool:
    if not isinstance(value, (list, tuple, np.ndarray)) or len(value) < 2:
        return False
    values = np.asarray(value)
    return values.dtype.kind in "biuf" and not ((values < 0) | (values > 1)).any()


def _predict_scores(estimator: Any, rows: Any, shape: tuple[int, int]) -> np.ndarray | None:
    method = getattr(estimator, "predict_proba", getattr(estimator, "decision_function", None))
    scores = method(rows) if method else None
    if isinstance(scores, list):  # Shape (rows, classes) for each label, which may lack a class.
        pairs = zip(scores, estimator.classes_, strict=False)
        scores = np.column_stack([x[:, np.asarray(y) == 1].sum(axis=1) for x, y in pairs])
    return scores if getattr(scores, "shape", None) == shape else None


def _to_label_lists(indicators: pd.DataFrame) -> np.ndarray:
    labels = np.array(indicators.columns, object)
    return np.array([_encode_label_list(labels[row]) for row in indicators.to_numpy()], object)


def _encode_label_list(value: Any) -> Any:
    return json.dumps(list(map(str, value))) if isinstance(value, _SEQUENCE_TYPES) else value
