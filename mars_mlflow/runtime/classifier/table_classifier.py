"""The model that a run stores, which maps raw rows to the data set's labels."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, Self

import cloudpickle
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ..parsing.values import ColumnFormat
from .input_parsing import parse_rows
from .sparse_input import call_estimator, fit_estimator
from .training_rows import TrainingRowHashes

# A user may log a loaded classifier again, as in a pipeline, in a model without this source.
if __name__.startswith("mars_runtime_"):
    cloudpickle.register_pickle_by_value(sys.modules[__name__.partition(".")[0]])


class TableClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier that parses values as in training, preprocesses and predicts.

    Columns are taken by name; others, such as the target or an id, are ignored.
    """

    def __init__(
        self, formats: Mapping[str, ColumnFormat], preprocessor: Any, estimator: Any
    ) -> None:
        self.formats = formats
        self.preprocessor = preprocessor
        self.estimator = estimator

    def __sklearn_clone__(self) -> Self:
        parts = clone([self.preprocessor, self.estimator], safe=False)  # Allows duck typing.
        return type(self)(self.formats, *parts)

    def set_fitted(self, labels: Sequence[str], training_rows: TrainingRowHashes) -> Self:
        """Mark the components as already fitted, on class codes that index `labels`."""
        self.preprocessor_, self.estimator_ = self.preprocessor, self.estimator
        return self._set_labels(infer_label_types(labels), training_rows)

    def fit(self, X: Any, y: Any, **options: Any) -> Self:
        rows = parse_rows(X, self.formats)
        labels, codes = np.unique(y, return_inverse=True)
        preprocessor, estimator = clone([self.preprocessor, self.estimator], safe=False)
        prepared = rows if preprocessor is None else preprocessor.fit_transform(rows)
        fit_estimator(estimator, prepared, codes, **options)
        self.preprocessor_, self.estimator_ = preprocessor, estimator
        return self._set_labels(labels, TrainingRowHashes(rows))

    def predict(self, X: Any) -> NDArray[Any]:
        codes = np.ravel(self._call_estimator("predict", X)).astype(int)
        return self.labels_[codes]

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, X: Any) -> NDArray[Any]:
        return self._call_estimator("predict_proba", X)[:, self.labels_.argsort()]

    @available_if(lambda self: hasattr(self.estimator, "decision_function"))
    def decision_function(self, X: Any) -> NDArray[Any]:
        values, order = self._call_estimator("decision_function", X), self.labels_.argsort()
        if values.shape[1:] == order.shape:
            return values[:, order]
        return -values if order.tolist() == [1, 0] else values

    def was_trained_on(self, X: Any) -> NDArray[np.bool_]:
        """Return a mask of the rows of `X` that are training rows, exact or rounded.

        Rows that were frequent in training are excluded, since new data contains them too.
        """
        check_is_fitted(self)
        return self.training_rows_.contains(parse_rows(X, self.formats))

    def _set_labels(self, labels: NDArray[Any], training_rows: TrainingRowHashes) -> Self:
        self.training_rows_ = training_rows
        # The estimator's codes follow `labels_`; scikit-learn's scorers need `classes_` sorted.
        self.labels_, self.classes_ = labels, np.sort(labels)
        return self

    def _call_estimator(self, method: str, X: Any) -> NDArray[Any]:
        check_is_fitted(self)
        rows: pd.DataFrame = parse_rows(X, self.formats)
        prepared = rows if self.preprocessor_ is None else self.preprocessor_.transform(rows)
        return call_estimator(self.estimator_, method, prepared)


def infer_label_types(labels: Sequence[str]) -> NDArray[Any]:
    """Type `labels` as `pandas.read_csv` does, so that predictions compare equal to its column."""
    if {label.lower() for label in labels} == {"false", "true"}:
        return np.array([label.lower() == "true" for label in labels])
    if all(label.removeprefix("-").isdecimal() and str(int(label)) == label for label in labels):
        return np.array([int(label) for label in labels])
    return np.array(labels, dtype=object)
