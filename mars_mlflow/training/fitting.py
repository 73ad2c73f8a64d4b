"""Fit classifiers on a problem's folds and predict its test rows."""

import io
import sys
import time
import traceback
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone
from threadpoolctl import ThreadpoolController

from mars_mlflow.data.labels import find_label
from mars_mlflow.data.predictions import ClassifierPredictions
from mars_mlflow.errors import MarsError
from mars_mlflow.runtime.classifier.credentials import find_secrets, redact_secrets
from mars_mlflow.runtime.classifier.preprocessing import make_preprocessor
from mars_mlflow.runtime.classifier.sparse_input import call_estimator, fit_estimator
from mars_mlflow.runtime.classifier.table_classifier import TableClassifier
from mars_mlflow.runtime.classifier.training_rows import TrainingRowHashes
from mars_mlflow.serialization.pickling import dump_model
from mars_mlflow.training.classifier import Classifier
from mars_mlflow.training.estimators import list_components, set_global_seeds
from mars_mlflow.training.parallelism import is_fast, is_multithreaded, override_n_jobs, run_fits
from mars_mlflow.training.problem import Problem
from mars_mlflow.training.sample_weights import find_weight_parameter
from mars_mlflow.training.splits import Fold


@dataclass(frozen=True)
class TrainingResult:
    classifier: Classifier
    model: TableClassifier
    rows: ClassifierPredictions
    seconds: float
    warnings: tuple[str, ...]
    """Their messages may quote the rows, so only `warning_types` is stored."""
    warning_types: tuple[str, ...]


@dataclass(frozen=True)
class TrainingFailure:
    classifier: Classifier
    error_type: str
    error: str
    """The type and the message. The message may quote the rows, so it is never stored."""
    traceback: str
    """Without the message."""


@dataclass(frozen=True)
class _FoldInputs:
    """The preprocessed rows of one fold, shared by all estimators."""

    X_train: Any
    X_test: Any
    class_codes: NDArray[np.integer]
    """The classes that occur in the training rows. `y_train` indexes this array."""
    y_train: NDArray[np.integer]
    sample_weight: NDArray[np.float64] | None

    @property
    def test_row_count(self) -> int:
        return int(self.X_test.shape[0])


@dataclass
class _FoldResult:
    estimator: Any = None
    predicted: NDArray[np.integer] = field(default_factory=lambda: np.empty(0, int))
    scores: NDArray[np.floating] | None = None
    seconds: float = 0
    warnings: tuple[str, ...] = ()
    warning_types: tuple[str, ...] = ()
    failure: tuple[str, str, str] | None = None


def check_class_weights(problem: Problem, classifier: Classifier) -> None:
    try:
        _find_class_weights(classifier.estimator, list(problem.labels.categories))
    except MarsError as error:
        raise MarsError(f"models.{classifier.options.code}.class_weight: {error}") from None


def train_classifiers(
    problem: Problem, classifiers: Sequence[Classifier]
) -> Iterator[TrainingResult | TrainingFailure]:
    """Yield each classifier as it finishes. One that raises does not stop the others."""
    folds = list(problem.folds)
    if len(folds) > 1:  # After cross-validation, the stored model is refitted on all rows.
        folds.append(Fold(np.arange(len(problem.labels)), np.empty(0, np.intp)))
    prepare = cache(partial(_prepare_fold, problem))
    training_rows = TrainingRowHashes(problem.features.iloc[folds[-1].train])
    classes = list(problem.labels.categories)
    fits = {}
    for classifier_index, classifier in enumerate(classifiers):
        for fold_index, fold in enumerate(folds):
            _, inputs = prepare(fold, classifier.preprocess)
            fit_fold = partial(
                _run_fold, classifier, inputs, classes, keep_estimator=fold is folds[-1]
            )
            fits[classifier_index, fold_index] = fit_fold
    threaded = {key for key in fits if is_multithreaded(classifiers[key[0]])}
    fast = {key for key in fits if is_fast(classifiers[key[0]])}

    finished: dict[int, dict[int, _FoldResult]] = defaultdict(dict)
    results = run_fits(fits, threaded, fast, value_count=problem.features.size)
    for (classifier_index, fold_index), fit in results:
        finished[classifier_index][fold_index] = fit
        if len(finished[classifier_index]) == len(folds):
            classifier = classifiers[classifier_index]
            fold_results = [fit for _, fit in sorted(finished.pop(classifier_index).items())]
            preprocessor, last_inputs = prepare(folds[-1], classifier.preprocess)
            estimator = fold_results[-1].estimator
            model = TableClassifier(problem.dataset.formats, preprocessor, estimator)
            model.set_fitted([classes[code] for code in last_inputs.class_codes], training_rows)
            yield _merge_folds(problem, classifier, fold_results, model)


def _prepare_fold(problem: Problem, fold: Fold, preprocess: bool) -> tuple[Any, _FoldInputs]:
    """Return the fitted preprocessor, or None, and the transformed rows of `fold`."""
    class_codes, y_train = np.unique(problem.labels.codes[fold.train], return_inverse=True)
    train, test = problem.features.iloc[fold.train], problem.features.iloc[fold.test]
    weights = problem.compute_fit_weights(fold.train)
    if not preprocess:
        return None, _FoldInputs(train, test, class_codes, y_train, weights)
    preprocessor = make_preprocessor(problem.dataset.formats, len(train))
    with warnings.catch_warnings(action="ignore"), _limit_blas_threads():
        X_train = preprocessor.fit_transform(train)
        X_test = preprocessor.transform(test) if len(test) else X_train[:0]
    return preprocessor, _FoldInputs(X_train, X_test, class_codes, y_train, weights)


def _run_fold(
    classifier: Classifier, inputs: _FoldInputs, classes: list[str], keep_estimator: bool
) -> _FoldResult:
    start = time.perf_counter()
    fit, config = _FoldResult(), classifier.options.config
    try:
        with warnings.catch_warnings(record=True) as caught, _limit_blas_threads():
            # Under `-W error` too, a fit that does not converge is a warning, not a failure.
            warnings.simplefilter("default", UserWarning)
            estimator = _fit_clone(classifier, inputs, classes)
            if inputs.test_row_count:
                fit.predicted = _predict_codes(estimator, inputs)
                fit.scores = _predict_scores(estimator, inputs, len(classes))
            if keep_estimator and not classifier.provenance.is_sklearn_only:
                # An unpicklable model fails here, without affecting the other classifiers.
                _register_user_modules(classifier)
                dump_model(estimator, io.BytesIO(), find_secrets(config))
    except Exception as error:
        error_type = type(error).__name__
        frames = "".join(traceback.format_tb(error.__traceback__))
        message = redact_secrets(f"{error_type}: {error}", config)
        trace = redact_secrets(
            f"Traceback (most recent call last):\n{frames}{error_type}\n", config
        )
        return _FoldResult(failure=(error_type, message, trace))
    fit.estimator = estimator if keep_estimator else None
    messages = (redact_secrets(warning.message, config) for warning in caught)
    fit.warnings = tuple(message.strip().partition("\n")[0].rstrip(":") for message in messages)
    fit.warning_types = tuple(warning.category.__name__ for warning in caught)
    fit.seconds = time.perf_counter() - start
    return fit


def _fit_clone(classifier: Classifier, inputs: _FoldInputs, classes: list[str]) -> Any:
    estimator = clone(classifier.estimator, safe=False)
    set_global_seeds(classifier.seed)
    for component, weights in _find_class_weights(estimator, classes):
        component.class_weight = {
            n: weights.get(classes[code], 1) for n, code in enumerate(inputs.class_codes)
        }
    options = {}
    if inputs.sample_weight is not None and (parameter := find_weight_parameter(estimator)):
        options[parameter] = inputs.sample_weight.copy()  # An estimator may mutate it.
    with override_n_jobs(estimator):
        fit_estimator(estimator, inputs.X_train, inputs.y_train, **options)
    return estimator


def _find_class_weights(estimator: Any, classes: list[str]) -> list[tuple[Any, dict[str, float]]]:
    """Return each component that has a `class_weight` dict, with its weights keyed by label."""
    return [
        (component, {find_label(label, classes): weight for label, weight in weights.items()})
        for component in list_components(estimator)
        if isinstance(weights := getattr(component, "class_weight", None), dict)
    ]


def _predict_codes(estimator: Any, inputs: _FoldInputs) -> NDArray[np.integer]:
    predicted = np.ravel(call_estimator(estimator, "predict", inputs.X_test))
    valid = np.arange(len(inputs.class_codes))
    if len(predicted) != inputs.test_row_count or not np.isin(predicted, valid).all():
        raise ValueError("predict must return one of the labels that fit was given, for each row")
    return inputs.class_codes[predicted.astype(int)]


def _predict_scores(
    estimator: Any, inputs: _FoldInputs, class_count: int
) -> NDArray[np.floating] | None:
    """Return shape (rows, classes). A class absent from training gets the lowest score."""
    if hasattr(estimator, "predict_proba"):
        raw, lowest = call_estimator(estimator, "predict_proba", inputs.X_test), 0.0
    elif hasattr(estimator, "decision_function"):
        raw = call_estimator(estimator, "decision_function", inputs.X_test)
        is_one_vs_one = getattr(estimator, "decision_function_shape", None) == "ovo"
        if is_one_vs_one and len(inputs.class_codes) > 2:
            return None  # One-vs-one columns are not per-class scores.
        raw = np.column_stack([-raw, raw]) if raw.size == len(raw) else raw
        lowest = raw.min()
    else:
        return None
    if raw.shape != (inputs.test_row_count, len(inputs.class_codes)):
        raise ValueError(f"Scores need a column for each class, but have shape {raw.shape}")
    scores = np.full((len(raw), class_count), lowest, dtype=float)
    scores[:, inputs.class_codes] = raw
    return scores


def _merge_folds(
    problem: Problem, classifier: Classifier, fits: list[_FoldResult], model: TableClassifier
) -> TrainingResult | TrainingFailure:
    for fit in fits:
        if fit.failure:
            return TrainingFailure(classifier, *fit.failure)
    classes = problem.labels.categories
    scores = [fit.scores for fit in fits if fit.scores is not None]
    rows = ClassifierPredictions(
        name=classifier.name,
        family=classifier.options.code,
        ids=problem.test_ids,
        y_true=problem.labels[problem.test_indices],
        y_pred=pd.Categorical.from_codes(np.concatenate([f.predicted for f in fits]), classes),
        scores=dict(zip(classes, np.concatenate(scores).T, strict=True)) if scores else {},
    )
    _register_user_modules(classifier)
    warning_messages = tuple(dict.fromkeys(message for fit in fits for message in fit.warnings))
    warning_types = tuple(dict.fromkeys(name for fit in fits for name in fit.warning_types))
    seconds = sum(fit.seconds for fit in fits)
    return TrainingResult(classifier, model, rows, seconds, warning_messages, warning_types)


def _register_user_modules(classifier: Classifier) -> None:
    """Have the user's modules pickled by value, since the model's loader will not have them."""
    for name in sys.modules.keys() & classifier.provenance.user_modules:
        cloudpickle.register_pickle_by_value(sys.modules[name])


_get_thread_controller = cache(ThreadpoolController)


def _limit_blas_threads() -> Any:
    """Limit BLAS to one thread, since its rounding depends on the launcher's thread count."""
    return _get_thread_controller().limit(limits=1, user_api="blas")
