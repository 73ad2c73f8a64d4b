"""Predict labels for classifiers that have only scores."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from mars_mlflow.data.abstentions import mask_abstain_values, normalize_abstain_values
from mars_mlflow.data.labels import is_fraction
from mars_mlflow.data.predictions import Scores
from mars_mlflow.data.python_input.array_likes import (
    ArrayInputs,
    Vector,
    split_scores_by_class,
    to_floats,
)
from mars_mlflow.data.scores.conversion import infer_score_class, predict_labels
from mars_mlflow.data.scores.thresholds import SharedThreshold, get_threshold
from mars_mlflow.errors import MarsError

type _Scores = tuple[dict[str | None, Scores], pd.Categorical, pd.Index | None]
"""Scores by class, the true labels in their order, and their index if they have one."""


def are_scores(y_pred: Any, y_true: pd.Categorical) -> bool:
    """Check whether `y_pred` holds scores: it has non-integer values, and `y_true` has none."""
    if isinstance(y_pred, Mapping) or any(map(is_fraction, map(str, y_true.categories))):
        return False
    try:
        values = np.asarray(y_pred)
    except ValueError:
        return False
    has_each_class = len(y_true.categories) <= 2 or (values.ndim == 2 and values.shape[1] > 1)
    if values.dtype.kind != "f" or not values.ndim or not has_each_class:
        return False
    return bool((np.abs(values - values.round()) > 0).any())


class ScorePredictor:
    """Derives predicted labels for the classifiers of a cohort that have scores only."""

    def __init__(
        self,
        y_true: Vector,
        labels: pd.Categorical,
        classifiers: Iterable[tuple[str, Any, Any]],
        options: ArrayInputs,
    ) -> None:
        """`classifiers` are (name, y_pred, scores); `labels` encodes `y_true`."""
        self.threshold, self.positive = options.threshold, options.positive
        self._shared_threshold = SharedThreshold(self.threshold)
        self._scores: dict[str, _Scores] = {}
        for name, y_pred, scores in classifiers:
            if scores is None and are_scores(y_pred, labels):
                abstain = normalize_abstain_values(options.abstain)
                y_pred, scores = None, mask_abstain_values(y_pred, abstain)
            if y_pred is None and scores is not None:
                self._scores[name] = _read_scores(name, scores, y_true, labels)
        unlabeled = [(x[None], true) for x, true, _ in self._scores.values() if list(x) == [None]]
        self._score_class = infer_score_class(unlabeled, self.positive)

    def predict(self, name: str) -> tuple[Vector, dict[str | None, Vector], str] | None:
        """Return labels, scores by class and the rule's description; None if `name` has labels."""
        if name not in self._scores:
            return None
        scores, labels, index = self._scores.pop(name)
        y_pred, by_class, rule = predict_labels(
            name,
            scores,
            labels,
            threshold=get_threshold(self.threshold, name),
            positive=self.positive,
            score_class=self._score_class,
            shared_threshold=self._shared_threshold,
        )

        def add_index(values: np.ndarray) -> Vector:
            return values if index is None else pd.Series(values, index)

        indexed_scores = {label: add_index(x) for label, x in by_class.items()}
        return add_index(np.asarray(y_pred)), indexed_scores, str(rule)


def _read_scores(name: str, scores: Any, y_true: Vector, labels: pd.Categorical) -> _Scores:
    columns = split_scores_by_class(name, scores, y_true, y_true)
    indexes = [x.index for x in columns.values() if isinstance(x, pd.Series)]
    if len(set(map(len, columns.values()))) != 1 or not all(x.equals(indexes[0]) for x in indexes):
        raise MarsError(
            f'The scores of "{name}" are not for the same rows. Give each a value per row.'
        )
    numbers = {label: to_floats(x, f'scores of "{name}"') for label, x in columns.items()}
    if indexes and isinstance(y_true, pd.Series) and y_true.index.is_unique:
        labels = labels.take(y_true.index.get_indexer(indexes[0]), allow_fill=True)
    if len(labels) != len(next(iter(numbers.values()))) or labels.isna().all():
        raise MarsError(
            f'The scores of "{name}" are not for the rows of y_true. Give both the same length or '
            "index."
        )
    return numbers, labels, indexes[0] if indexes else None
