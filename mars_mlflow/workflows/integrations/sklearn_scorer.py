"""A scikit-learn scorer for ShineThrough and Occlusion against fixed reference models."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.exceptions import NotFittedError
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.validation import check_is_fitted

from mars_mlflow.data.labels import encode_labels, find_label, quote_names
from mars_mlflow.data.task import find_conventional_positive
from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.runtime.labels import match_labels
from mars_mlflow.workflows.integrations.reference_classifiers import (
    CANDIDATE,
    OUT_OF_FOLD_HINT,
    compare_with_references,
    predict_references,
    validate_references,
)

type ScoreName = Literal["shinethrough", "neg_occlusion"]


def make_scorer(
    score: ScoreName,
    references: Mapping[str, Any] | pd.DataFrame,
    *,
    positive: object = None,
    zero_division: float = 0.0,
) -> ReferenceScorer:
    """Create a scorer for `scoring=` in `GridSearchCV`, `cross_validate` and the like.

    It scores an estimator in a cohort with `references`, as `compare` does. Predicting every row
    as positive maximizes both scores, so use them together with a metric such as precision.

    Args:
        score: "shinethrough", or "neg_occlusion": Occlusion negated, so that greater is better.
        references: Name to a model that was fitted on other rows than those scored, or to a
            Series of held-out predictions, which is aligned by the index of `X`, or else of `y`.
        positive: The positive class. Required for two classes other than 0/1, false/true or
            no/yes. With more classes, the default is the micro average.
        zero_division: The score of a fold in which no classifier has a true positive.

    Returns:
        A callable `scorer(estimator, X, y, sample_weight=None)` that requests routed weights.

    >>> from sklearn.dummy import DummyClassifier
    >>> y = pd.Series([1, 1, 1, 1, 0])
    >>> scorer = make_scorer("shinethrough", {"rules": pd.Series([1, 1, 1, 0, 0])})
    >>> scorer(DummyClassifier().fit(y, y), y.to_frame(), y)
    0.25
    """
    if score not in ("shinethrough", "neg_occlusion"):
        raise MarsError(
            'score must be "shinethrough" or "neg_occlusion", which is negated because '
            f"scikit-learn maximizes scores; got {score!r}."
        )
    scorer = ReferenceScorer(score, validate_references(references), positive, zero_division)
    # scikit-learn turns a scorer's error into NaN, so validate what is known before any fit.
    for name, model in scorer.references.items():
        if hasattr(model, "__sklearn_tags__"):
            try:
                check_is_fitted(model)
            except NotFittedError:
                raise MarsError(f"references[{name!r}] is not fitted. {OUT_OF_FOLD_HINT}") from None
    return scorer


@dataclass(eq=False, repr=False)
class ReferenceScorer:
    """See `make_scorer`."""

    score_name: ScoreName
    references: dict[str, Any]
    positive: object
    zero_division: float
    weight_request: bool | str | None = True

    def __call__(self, estimator: Any, X: Any, y_true: Any, *, sample_weight: Any = None) -> float:
        positive, y_values = self.positive, np.asarray(y_true)
        if is_single_label := y_values.size == len(y_values):
            y_values = y_values.ravel()
            fold_classes = _list_classes(y_values)
            positive = self._resolve_positive(estimator, y_values)
            if positive is not None and not match_labels([positive], fold_classes):
                return self.zero_division
        scores = compare_with_references(
            y_values,
            estimator.predict(X),
            predict_references(self.references, X, y_true),
            positive=positive,
            is_multiclass=is_single_label and positive is None,
            sample_weight=sample_weight,
        ).group(CANDIDATE)
        value = scores.shinethrough if self.score_name == "shinethrough" else 0 - scores.occlusion
        return self.zero_division if np.isnan(value) else float(value)

    def _resolve_positive(self, estimator: Any, y_true: np.ndarray) -> str | None:
        """Choose from the classes of both folds, and never by frequency, which varies by fold."""
        classes = _list_classes([*getattr(estimator, "classes_", ()), *pd.unique(y_true)])
        if self.positive is not None:
            return find_label(self.positive, classes)
        if len(classes) > 2:
            return None
        if positive := find_conventional_positive(classes):
            return positive
        raise MarsError(
            f"The positive class of {quote_names(classes)} is ambiguous. In make_scorer, ",
            Fix(positive=Placeholder("LABEL")),
            ".",
        )

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Set whether metadata routing passes `sample_weight`, or else under which alias."""
        self.weight_request = sample_weight
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner=self)
        request.score.add_request(param="sample_weight", alias=self.weight_request)
        return request

    def _accept_sample_weight(self) -> bool:
        """Without metadata routing, a search calls this on every scorer of a `scoring` dict."""
        return True

    def __repr__(self) -> str:
        return f"make_scorer({self.score_name!r}, references={list(self.references)})"


def _list_classes(labels: Any) -> list[str]:
    return encode_labels(pd.Series(labels)).categories.tolist()
