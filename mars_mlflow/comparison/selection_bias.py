"""Recognize a table that holds only one classifier's predicted positives, or only disagreements.

With the other rows absent, the predictions are the only evidence.
"""

from collections.abc import Sequence

import numpy as np

from mars_mlflow.data.predictions import Predictions
from mars_mlflow.data.task import Task

_MIN_ROWS = 50
_MIN_ACCURACY = 0.2
"""Below it, a classifier that always disagrees more likely has inverted or shifted labels."""


def describe_selection(predictions: Predictions, task: Task, names: Sequence[str]) -> str | None:
    """Return how the predictions of `names` evidently selected the rows, if they did."""
    if not _is_testable(predictions, task):
        return None
    for name in names:
        if is_always_positive(predictions, task, name) and has_varying_scores(predictions, name):
            return (
                f'"{name}" predicts "{task.positive}" for every row although its scores vary, so '
                "the table has only the rows that it flagged"
            )
    if len(names) != 2:
        return None
    y_pred = [predictions.y_pred[predictions.names.index(x)] for x in names]
    if (y_pred[0] == y_pred[1]).any():
        return None
    if any(np.ptp(x) == 0 or np.mean(x == predictions.y_true) < _MIN_ACCURACY for x in y_pred):
        return None
    return '"{}" and "{}" disagree on every row, so the table has only those rows'.format(*names)


def is_always_positive(predictions: Predictions, task: Task, name: str) -> bool:
    """Check whether `name` flags every row: a constant classifier, or the one that chose them."""
    if task.positive not in predictions.classes or not _is_testable(predictions, task):
        return False
    y_pred = predictions.y_pred[predictions.names.index(name)]
    code = predictions.classes.index(task.positive)
    return bool(y_pred[0] == code and (y_pred == code).all())


def has_varying_scores(predictions: Predictions, name: str) -> bool:
    columns = predictions.scores.get(name, {}).values()
    return any(np.fmin.reduce(x) < np.fmax.reduce(x) for x in columns)


def _is_testable(predictions: Predictions, task: Task) -> bool:
    return (
        task.is_exclusive
        and predictions.test_set.design is None
        and not predictions.provenance.is_trained
        and len(predictions.ids) >= _MIN_ROWS
        and len(predictions.true_classes) > 1
    )
