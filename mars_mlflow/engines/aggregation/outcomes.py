"""The counterpart of `Task` for a log: true and false positives as expressions."""

from collections.abc import Iterable
from functools import cached_property

import narwhals as nw

from mars_mlflow.data.task import Task
from mars_mlflow.engines.backends.engine import Frame
from mars_mlflow.engines.prediction_log import TRUE, PredictionLog

FINDERS = "finders"
"""The column of `OutcomeMasks.frame` with the number of classifiers that find the row."""
_ABSENT_CODE = -2


class OutcomeMasks:
    """Row masks for one task. `found` and `false_positives` have one per classifier."""

    def __init__(self, log: PredictionLog, task: Task) -> None:
        self._log, self._task = log, task
        self._y_pred = [nw.col(x) for x in log.prediction_columns]
        y_true = nw.col(TRUE)
        if task.positive is None:
            self.is_positive = y_true >= 0
            self.found = [x == y_true for x in self._y_pred]
            self.false_positives = [(x != y_true) & (x >= 0) for x in self._y_pred]
        else:
            code = get_class_code(log, task.positive)
            self.is_positive = y_true == code
            self.found = [(x == code) & self.is_positive for x in self._y_pred]
            self.false_positives = [(x == code) & ~self.is_positive for x in self._y_pred]
        self.is_found = nw.col(FINDERS) > 0
        self.exclusive = [x & (nw.col(FINDERS) == 1) for x in self.found]

    @cached_property
    def frame(self) -> Frame:
        """The log's frame with `FINDERS`, which `is_found` and `exclusive` need."""
        finders = nw.sum_horizontal(x.cast(nw.Int32) for x in self.found)
        return self._log.frame.with_columns(finders.alias(FINDERS))

    def get_shared_false_positives(self, first: int, second: int) -> nw.Expr:
        """Return the false positives of `first` that `second` also has, with the same class."""
        if self._task.has_negatives:
            return self.false_positives[first] & self.false_positives[second]
        return self.false_positives[first] & (self._y_pred[first] == self._y_pred[second])


def get_class_code(log: PredictionLog, label: str) -> int:
    """Return the code of `label`, or one that no row has."""
    return log.classes.index(label) if label in log.classes else _ABSENT_CODE


def build_union(masks: Iterable[nw.Expr]) -> nw.Expr:
    """Return the OR of `masks`, which is false if there are none."""
    return nw.any_horizontal(nw.col(TRUE).is_null(), *masks, ignore_nulls=False)
