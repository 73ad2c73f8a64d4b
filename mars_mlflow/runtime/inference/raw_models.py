"""Class scores from the library objects that an MLflow pyfunc wraps."""

import inspect
import json
import re
from contextlib import suppress
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from ..labels import normalize_label
from .model_columns import IncompatibleModelError
from .outputs import restore_row_order, to_probabilities

# These predict the argmax of their scores, so one pass gives both labels and scores.
_ARGMAX_CLASSIFIERS = re.compile(
    r"(sklearn|xgboost|lightgbm)\..*\."
    r"(RandomForest|ExtraTrees|(Hist)?GradientBoosting|KNeighbors|MLP|XGB|LGBM)Classifier"
)


def has_scores(model: Any) -> bool:
    """Return whether `model` is a classifier, a booster or a Keras network."""
    attributes = ("classes_", "inplace_predict", "num_trees", "input_shape")
    return any(hasattr(model, name) for name in attributes)


def has_logit_output(model: Any) -> bool | None:
    """Return whether `model.predict` gives logits, or None if the model does not record it."""
    if hasattr(model, "inplace_predict"):  # A custom objective is saved as reg:squarederror.
        objective = _get_xgboost_config(model)["objective"]["name"]
        return None if objective == "reg:squarederror" else objective == "binary:logitraw"
    booster = getattr(model, "booster_", model)
    if hasattr(booster, "pandas_categorical"):  # LightGBM.
        return booster.params.get("objective") in ("custom", "none")
    if getattr(getattr(model, "loss", None), "from_logits", False):
        return True
    with suppress(AttributeError):
        return False if model.__sklearn_tags__().estimator_type == "regressor" else None
    return None


def describe_early_stopping(model: Any) -> list[str]:
    """Return a note if `model` is an XGBoost booster with rounds after its `best_iteration`."""
    if not hasattr(model, "inplace_predict") or not hasattr(model, "best_iteration"):
        return []
    best, total = model.best_iteration, model.num_boosted_rounds()
    if best + 1 >= total or _get_xgboost_config(model)["gradient_booster"]["name"] == "gblinear":
        return []
    return [
        f"Predicted with all {total:,} boosting rounds, as MLflow serves it, which ignores "
        f"best_iteration={best}. To stop there, save booster[:{best + 1}]."
    ]


def predict_raw(model: Any, rows: Any, *, multilabel: bool = False) -> Any:
    """Return the output of `model` for `rows`, with class scores if it has any."""
    if hasattr(model, "classes_"):
        return _predict_with_classes(model, rows)
    is_logit = has_logit_output(model)
    if hasattr(model, "inplace_predict"):
        config = _get_xgboost_config(model)
        is_logit = is_logit or config["objective"]["name"] == "multi:softmax"
        if config["gradient_booster"]["name"] == "gblinear":  # It has no in-place prediction.
            matrix = import_module("xgboost").DMatrix(rows)
            output = model.predict(matrix, output_margin=bool(is_logit))
        else:
            output = model.inplace_predict(rows, predict_type="margin" if is_logit else "value")
    elif hasattr(model, "input_shape"):  # Keras.
        output = model.predict(np.asarray(rows), batch_size=1024, verbose=0)
    else:
        output = restore_row_order(model.predict(rows))
    return to_probabilities(output, multilabel=multilabel) if is_logit else output


def predict_wrapper_scores(model: Any, context: Any, rows: Any, labels: pd.Series) -> pd.DataFrame:
    """Call `predict_proba` of a user's wrapper, and name each column after its class.

    Args:
        model: A `PythonModel` or a similar object.
        context: Passed first if the method has a parameter of that name.
        rows: The model's input.
        labels: Its predictions for `rows`, which must be among the classes.
    """
    takes_context = "context" in inspect.signature(model.predict_proba).parameters
    output = model.predict_proba(context, rows) if takes_context else model.predict_proba(rows)
    scores = pd.DataFrame(restore_row_order(output)).astype(float).set_axis(labels.index)
    if all(isinstance(name, str) for name in scores) and scores.shape[1] > 1:
        return scores
    class_count = scores.shape[1]
    if class_count == 1 or (class_count == 2 and not hasattr(model, "classes_")):
        return scores.iloc[:, -1].to_frame("score")  # Its class is inferred from the labels.
    estimators = [x for x in (model, *vars(model).values()) if hasattr(x, "classes_")]
    classes = list(
        map(normalize_label, estimators[0].classes_ if estimators else range(class_count))
    )
    if not set(map(normalize_label, labels.dropna().unique())) <= set(classes):
        raise IncompatibleModelError("the model needs a classes_ attribute that names its columns")
    return scores.set_axis([f"score_{name}" for name in classes], axis=1)


def _get_xgboost_config(booster: Any) -> dict[str, Any]:
    return dict(json.loads(booster.save_config())["learner"])


def _predict_with_classes(estimator: Any, rows: Any) -> pd.DataFrame:
    classes = np.asarray(estimator.classes_)
    method = getattr(estimator, "predict_proba", getattr(estimator, "decision_function", None))
    scores = np.asarray(method(rows)) if method else np.empty((0, 0))
    if scores.ndim == 1:
        scores = np.column_stack([-scores, scores])
    last = estimator.steps[-1][1] if hasattr(estimator, "steps") else estimator
    is_per_class = scores.shape[1:] == classes.shape
    if len(classes) > 2 and getattr(last, "decision_function_shape", None) == "ovo":
        is_per_class = hasattr(estimator, "predict_proba")  # Three classes make three pairs too.
    kind = f"{type(last).__module__}.{type(last).__name__}"
    if is_per_class and _ARGMAX_CLASSIFIERS.fullmatch(kind):
        labels = classes[scores.argmax(axis=1)]
    else:
        labels = np.ravel(estimator.predict(rows))
    columns = {f"score_{x}": scores[:, i] for i, x in enumerate(classes)} if is_per_class else {}
    return pd.DataFrame({"label": pd.Series(labels, dtype=object), **columns})
