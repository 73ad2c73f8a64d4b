"""Infer the class of a score from its agreement with the classifier's predictions."""

from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mars_mlflow.data.predictions import Codes, Mask, Scores

_SAMPLE_SIZE = 2_000
_CONFIDENCE_RANGES = [(0.5, 1), (50, 100), (np.log(0.5), 0)]
"""Where max(p, 1 - p) lies as a probability, a percentage and a logarithm."""


def select_sample_rows(y_pred: Codes) -> NDArray[np.intp]:
    """Return evenly spaced rows with a prediction, and as many without the most frequent one."""
    if y_pred.min() < 0:
        predicted_rows = np.flatnonzero(y_pred >= 0)
        return predicted_rows[select_sample_rows(y_pred[predicted_rows])]
    evenly_spaced = np.arange(0, len(y_pred), len(y_pred) // _SAMPLE_SIZE + 1)
    others = np.flatnonzero(y_pred != np.bincount(y_pred[evenly_spaced]).argmax())
    return np.union1d(evenly_spaced, others[:: len(others) // _SAMPLE_SIZE + 1])


class ScoreOverlap(NamedTuple):
    """The overlap between the scores of two predicted classes. Thresholding produces none."""

    is_heavy: bool = False
    """Over a fifth of the untied row pairs are discordant."""
    in_confidence_range: bool = False
    """They overlap, and both lie in a confidence range. With a rare class, the only evidence."""


def get_class_masks(y_pred: Codes, first: int, second: int) -> list[Mask]:
    """Return the rows predicted as each class. One that is never predicted gets all the others."""
    masks = [y_pred == first, y_pred == second]
    return [mask if mask.any() else ~other for mask, other in (masks, masks[::-1])]


def measure_overlap(
    column: Scores, y_pred: Codes, first: int, second: int, score_class: int | None
) -> ScoreOverlap:
    """Measure the evidence that `column`, declared to be for `score_class`, is a confidence."""
    rows = select_sample_rows(y_pred)
    rows = rows[np.isfinite(column[rows])]
    low, high = (column[rows[mask]] for mask in get_class_masks(y_pred[rows], first, second))
    above, below = _count_ordered_pairs(high, low)
    if score_class == first or (score_class is None and below > above):
        low, high, above, below = high, low, below, above
    for start, end in _CONFIDENCE_RANGES:
        inside = [x[(x >= start) & (x <= end)] for x in (high, low)]
        if len(inside[0]) > 0.9 * len(high) and len(inside[1]) > 0.9 * len(low):
            return ScoreOverlap(below * 4 > above, bool(inside[1].max() > inside[0].min()))
    return ScoreOverlap(below * 4 > above)


def find_swapped_class(columns: Mapping[int, Scores], y_pred: Codes) -> tuple[int, int] | None:
    """Return a class whose scores are highest where another is predicted, and that other class."""
    rows = select_sample_rows(y_pred)
    y_pred = y_pred[rows]
    top = reduce(np.fmax, (column[rows] for column in columns.values()))
    for code, column in columns.items():
        is_predicted = y_pred == code
        wins = np.count_nonzero(column[rows[is_predicted]] >= top[is_predicted])
        predicted_count = np.count_nonzero(is_predicted)
        if not predicted_count or (len(columns) > 1 and wins * 2 > predicted_count):
            continue
        scores = column[rows]
        is_valid = np.isfinite(scores)
        top_class = _find_top_class(scores[is_valid], y_pred[is_valid])
        if top_class is not None and top_class != code:
            return code, top_class
    return None


def _find_top_class(scores: Scores, y_pred: Codes) -> int | None:
    """Return the predicted class whose rows score significantly highest (Mann-Whitney U test)."""
    sizes = np.bincount(y_pred)
    # Among many classes, a singleton class is likely to rank first by chance.
    is_eligible = sizes > (np.count_nonzero(sizes) > 2)
    if not is_eligible.any():
        return None
    means = np.bincount(y_pred, scores) / np.maximum(sizes, 1)
    code = int(np.where(is_eligible, means, -np.inf).argmax())
    class_scores, other_scores = scores[y_pred == code], scores[y_pred != code]
    above, below = _count_ordered_pairs(class_scores, other_scores)
    pairs = len(class_scores) * len(other_scores)
    standard_error = np.sqrt(pairs * (len(scores) + 1) / 3)  # Of above - below.
    is_clear = above > 3 * below and above - below > 4 * standard_error
    return code if is_clear or above == pairs > 0 else None


def _count_ordered_pairs(first: Scores, second: Scores) -> tuple[int, int]:
    """Count the pairs in which `first` is higher, and lower: the Mann-Whitney U statistics."""
    second = np.sort(second)
    above, not_below = (int(second.searchsorted(first, mask).sum()) for mask in ("left", "right"))
    return above, len(first) * len(second) - not_below


def infer_binary_classes(
    unlabeled: dict[str, tuple[Scores, Codes]], first: int, second: int
) -> dict[str, int | None]:
    """Return for each score the class whose predicted rows score higher; None if undetermined."""
    inferred = {name: _find_higher_class(*x, first, second) for name, x in unlabeled.items()}
    cohort_classes = set(inferred.values()) - {None}
    score_classes: dict[str, int | None] = {}
    for name, (column, y_pred) in unlabeled.items():
        if inferred[name] is not None:
            score_classes[name] = inferred[name]
        elif np.nanmin(column) == np.nanmax(column):  # A constant score fits either class.
            score_classes[name] = next(iter(cohort_classes)) if len(cohort_classes) == 1 else second
        else:
            hints = _infer_class_from_threshold(column, y_pred, first, second)
            if len(cohort_classes) == 1:
                hints |= cohort_classes
            score_classes[name] = hints.pop() if len(hints) == 1 else None
    return score_classes


def infer_multiclass_class(column: Scores, y_pred: Codes) -> int | None:
    """Return the class that `column` separates from the rest; None for a top-class confidence."""
    top = int(y_pred[np.nanargmax(column)])
    is_valid = ~np.isnan(column)
    class_scores = column[is_valid & (y_pred == top)]
    other_scores = column[is_valid & (y_pred != top)]
    if not len(other_scores):
        return None
    is_probability = (
        other_scores.min() >= 0
        and other_scores.max() <= 0.5 < class_scores.mean()
        and class_scores.max() <= 1
    )
    return top if is_probability or class_scores.min() > other_scores.max() else None


def _find_higher_class(column: Scores, y_pred: Codes, first: int, second: int) -> int | None:
    finite = np.isfinite(column)
    column, y_pred = (column, y_pred) if finite.all() else (column[finite], y_pred[finite])
    masks = get_class_masks(y_pred, first, second)
    if not all(mask.any() for mask in masks) or column.min() == column.max():
        return None
    means = [np.einsum("i,i", column, mask, dtype=float) / np.count_nonzero(mask) for mask in masks]
    if means[0] == means[1]:
        return None
    return second if means[1] > means[0] else first


def _infer_class_from_threshold(
    column: Scores, y_pred: Codes, first: int, second: int
) -> set[int | None]:
    """If only one class is predicted, compare all scores with the default threshold."""
    predicted = [code for code in (first, second) if (y_pred == code).any()]
    if len(predicted) != 1:
        return set()
    low, high = np.nanmin(column), np.nanmax(column)
    threshold = 0.5 if low >= 0 and high <= 1 else 0
    if high <= threshold:
        return {first + second - predicted[0]}
    # Positive numbers on an unknown scale, such as percentages, have no usual threshold.
    return {predicted[0]} if low >= threshold > 0 else set()
