"""Call an estimator on a matrix, which is densified only if the estimator requires it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.naive_bayes import GaussianNB

# By name, so that a model imports only its own. A user's estimator always gets a dense matrix.
_SPARSE_ESTIMATORS = (
    "DecisionTreeClassifier",
    "LGBMClassifier",
    "LinearSVC",
    "LogisticRegression",
    "MLPClassifier",
    "RandomForestClassifier",
    "SVC",
    "XGBClassifier",  # It reads an implicit zero as missing, in training and in prediction alike.
)
_SPARSE_LIBRARIES = ("sklearn.", "lightgbm.", "xgboost.")
_MAX_BATCH_VALUES = 2_000_000


def fit_estimator(estimator: Any, X: Any, y: NDArray[np.integer], **options: Any) -> None:
    """Fit `estimator` on copies of `X` and `y`, since it may mutate them."""
    if issparse(X) and type(estimator) is GaussianNB and set(options) <= {"sample_weight"}:
        _fit_in_batches(estimator, X, y, **options)
    else:
        estimator.fit(
            X.toarray() if _is_dense_required(estimator, X) else X.copy(), y.copy(), **options
        )


def call_estimator(estimator: Any, method: str, X: Any) -> NDArray[Any]:
    """Call `method` of `estimator`, such as "predict", on a copy of `X`."""
    predict = getattr(estimator, method)
    if _is_dense_required(estimator, X):
        return np.concatenate([predict(X[rows].toarray()) for rows in _make_batch_slices(X)])
    return np.asarray(predict(X.copy()))


def _is_dense_required(estimator: Any, X: Any) -> bool:
    estimator_type = type(estimator)
    accepts_sparse = (
        estimator_type.__module__.startswith(_SPARSE_LIBRARIES)
        and estimator_type.__name__ in _SPARSE_ESTIMATORS
    )
    return issparse(X) and not accepts_sparse


def _make_batch_slices(X: Any) -> list[slice]:
    batch_size = max(1, _MAX_BATCH_VALUES // X.shape[1])
    return [slice(start, start + batch_size) for start in range(0, X.shape[0], batch_size)]


def _fit_in_batches(
    estimator: GaussianNB, X: Any, y: NDArray[np.integer], sample_weight: Any = None
) -> None:
    """Reproduce `fit`. Smoothing is added last, because `partial_fit` computes it per batch."""
    smoothing, estimator.var_smoothing = estimator.var_smoothing, 0
    for rows in _make_batch_slices(X):
        weights = None if sample_weight is None else np.asarray(sample_weight)[rows]
        if weights is None or weights.any():
            estimator.partial_fit(X[rows].toarray(), y[rows], np.unique(y), weights)
    variances = np.ravel(X.power(2).mean(axis=0)) - np.ravel(X.mean(axis=0)) ** 2
    estimator.var_smoothing, estimator.epsilon_ = smoothing, smoothing * variances.max()
    estimator.var_ += estimator.epsilon_
