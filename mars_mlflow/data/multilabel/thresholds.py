"""Predict label sets by thresholding one score per label."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mars_mlflow.data.multilabel.sets import build_sets_from_indicators
from mars_mlflow.data.multilabel.text import to_json_lists
from mars_mlflow.data.predictions import Scores
from mars_mlflow.errors import Fix, MarsError, Placeholder


def resolve_threshold(scores: Any, threshold: float | None, input_name: str) -> tuple[float, str]:
    """Return the threshold for dense or sparse `scores` without abstentions, and the rule."""
    low, high = (scores.min(), scores.max()) if scores.shape[0] else (0, 1)
    if np.isnan(low):
        raise MarsError(
            f"Some rows of {input_name} have missing values. Fill them in, or leave whole rows "
            "empty."
        )
    if threshold is None and (low < 0 or high > 1):
        raise MarsError(
            f"The values of {input_name} are neither 0 and 1 nor probabilities: they range from "
            f"{low:g} to {high:g}. For decision values, ",
            Fix(threshold=Placeholder("T")),
            ".",
        )
    threshold = 0.5 if threshold is None else threshold
    return threshold, f"each label whose score is at least {threshold:g}"


def predict_label_lists(
    name: str, scores: Mapping[str | None, Scores], threshold: float | None
) -> tuple[pd.Categorical, str]:
    """Return each row's label list (NaN if it has no scores), and a description of the rule."""
    if None in scores:
        raise MarsError(f'A score of "{name}" names no label. Name each column score_<label>.')
    table = np.column_stack(list(scores.values()))
    is_missing = np.isnan(table).all(axis=1)
    threshold, rule = resolve_threshold(table[~is_missing], threshold, f'the scores of "{name}"')
    lists = to_json_lists(build_sets_from_indicators(table >= threshold, list(map(str, scores))))
    lists[is_missing] = None
    return lists, rule
