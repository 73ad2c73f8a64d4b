"""Abstentions: predictions that are missing, or have one of the `abstain` values."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mars_mlflow.data.labels import quote_names
from mars_mlflow.data.predictions import ClassifierPredictions
from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.runtime.labels import normalize_label, to_label_key

BLANK = "(blank)"
"""The `abstain` value for empty predictions, where an empty string cannot be entered."""


def normalize_abstain_values(abstain: object) -> tuple[str, ...]:
    """Convert a scalar or list to labels. A missing value becomes the empty string.

    >>> [normalize_abstain_values(x) for x in (None, -1.0, ["unsure", None])]
    [(), ('-1',), ('unsure', '')]
    """
    if abstain is None:
        return ()
    values = list(abstain) if pd.api.types.is_list_like(abstain) else [abstain]  # type: ignore[call-overload]
    return tuple("" if pd.isna(x) or x == BLANK else normalize_label(x) for x in values)


def find_matching_labels(labels: pd.Index, values: Sequence[str]) -> list[str]:
    """Return the `labels` that equal one of `values` after normalization."""
    keys = set(map(to_label_key, values))
    return [x for x in labels.tolist() if keys and isinstance(x, str) and to_label_key(x) in keys]


def list_abstain_numbers(values: Sequence[str]) -> list[float]:
    return [float(value) for value in values if value.removeprefix("-").isdecimal()]


def mask_abstain_values(scores: Any, values: Sequence[str]) -> Any:
    """Replace the numeric abstain `values` in an array or Series with NaN."""
    numbers = list_abstain_numbers(values)
    return scores + np.where(np.isin(scores, numbers), np.nan, 0) if numbers else scores


def mark_abstentions(
    classifier: ClassifierPredictions, values: Sequence[str]
) -> ClassifierPredictions:
    """Mark missing predictions, and those in `values`, as abstentions."""
    if not values:
        return classifier
    _validate_abstain_values(classifier.y_true.categories, values)
    y_pred = classifier.y_pred.copy()
    y_pred[y_pred.isin(find_matching_labels(y_pred.categories, values))] = None
    return replace(classifier, y_pred=y_pred, may_abstain=True)


def mark_multilabel_abstentions(
    classifier: ClassifierPredictions, values: Sequence[str]
) -> ClassifierPredictions:
    """Mark label lists that contain only `values`, such as `["unsure"]`, as abstentions."""
    markers = [value for value in values if value]
    if not markers or not classifier.label_sets:
        return classifier
    true, predicted = classifier.label_sets
    _validate_abstain_values(pd.Index(true.labels), markers)
    is_marker = np.isin(predicted.labels, find_matching_labels(pd.Index(predicted.labels), markers))
    sizes = np.diff(predicted.starts)
    counts = np.bincount(
        predicted.get_set_indices()[is_marker[predicted.members]], minlength=len(sizes)
    )
    y_pred = classifier.y_pred.copy()
    y_pred[np.isin(y_pred.codes, np.flatnonzero((counts == sizes) & (sizes > 0)))] = None
    # In a list with other labels, the marker is dropped.
    labels = tuple(
        "" if is_removed else x for x, is_removed in zip(predicted.labels, is_marker, strict=True)
    )
    return replace(classifier, y_pred=y_pred, label_sets=(true, replace(predicted, labels=labels)))


def _validate_abstain_values(labels: pd.Index, values: Sequence[str]) -> None:
    if classes := find_matching_labels(labels, values):
        raise MarsError(
            f"The abstain value {quote_names(classes)} is a true label, so it cannot mark an "
            "abstention. To mark only empty predictions, ",
            Fix(abstain=BLANK),
            "; to mark another value, ",
            Fix(abstain=Placeholder("VALUE")),
            ".",
        )


def mask_abstained_scores(classifier: ClassifierPredictions) -> ClassifierPredictions:
    """Set the scores of abstained rows to NaN."""
    if not (classifier.may_abstain and classifier.scores):
        return classifier
    if not (is_missing := classifier.y_pred.isna()).any():
        return classifier
    scores = {label: np.where(is_missing, np.nan, x) for label, x in classifier.scores.items()}
    return replace(classifier, scores=scores)
