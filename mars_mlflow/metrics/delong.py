"""DeLong's test of the difference between two AUCs measured on the same rows."""

import math

import numpy as np
import pandas as pd

from mars_mlflow.data.predictions import Mask, Predictions
from mars_mlflow.metrics.binomial import Floats, safe_divide
from mars_mlflow.metrics.counting import RowCounter
from mars_mlflow.metrics.ranks import Rankings
from mars_mlflow.threads import map_in_threads

_ROW_BATCH_SIZE = 4_096
_ROUNDING_ERROR = 1e-13
_erfc = np.vectorize(math.erfc, otypes=[float])


def compute_delong_tests(rankings: Rankings | None, predictions: Predictions) -> pd.DataFrame:
    """Return a row per pair of ranked classifiers, in cohort order, with the two-sided p-value."""
    indices = {name: i for i, name in enumerate(rankings.names)} if rankings else {}
    order = np.array([indices[name] for name in predictions.names if name in indices], np.intp)
    first, second = (order[side] for side in np.triu_indices(len(order), 1))
    difference = p_value = np.empty(0)
    if rankings:
        counter = RowCounter.from_rows(predictions).take(rankings.rows)
        difference, p_value = _compute_auc_differences(rankings, first, second, counter)
    names = pd.array(list(indices), dtype="str")
    return pd.DataFrame(
        {
            "first": names.take(first),
            "second": names.take(second),
            "difference": difference,
            "p_value": p_value,
        }
    )


def _compute_auc_differences(
    rankings: Rankings, first: np.ndarray, second: np.ndarray, counter: RowCounter
) -> tuple[Floats, Floats]:
    class_masks = rankings.is_positive, ~rankings.is_positive
    placements = [compute_placements(rankings.dense_ranks, x, counter) for x in class_masks]
    counters = [counter.take(x) for x in class_masks]
    sizes = [counter.count(x) for x in class_masks]
    if counter.weights is None:
        totals = [x.sum(axis=1, dtype=np.int64) for x in placements]
    else:
        totals = [x.count(y) for x, y in zip(counters, placements, strict=True)]
    means = [total / size for total, size in zip(totals, sizes, strict=True)]
    sides = zip(placements, means, counters, strict=True)
    if not counter.has_groups:
        positive_part, negative_part = (_compute_sum_covariance(*side) for side in sides)
        covariance = positive_part + negative_part
    else:
        # Obuchowski (1997): the sampling unit is a group, with all its rows of both classes.
        positive_totals, negative_totals = (
            np.stack([side_counter.sum_by_group(x - y) for x, y in zip(side, mean, strict=True)])
            for side, mean, side_counter in sides
        )
        residuals = negative_totals - positive_totals
        group_count = counter.count_units(np.ones_like(rankings.is_positive))
        covariance = safe_divide(group_count * (residuals @ residuals.T), group_count - 1)
    variance = covariance[first, first] + covariance[second, second] - 2 * covariance[first, second]
    denominator = 2 * sizes[0] * sizes[1]
    difference = (totals[1][first] - totals[1][second]) / float(denominator)
    if counter.has_sample_weight:
        difference[np.abs(difference) < _ROUNDING_ERROR] = 0
    z = safe_divide(np.abs(difference), np.sqrt(np.maximum(variance, 0)) / float(denominator))
    with np.errstate(invalid="ignore"):
        return difference, np.where(difference == 0, 1.0, _erfc(z / math.sqrt(2)))


def compute_placements(dense_ranks: np.ndarray, is_class: Mask, counter: RowCounter) -> np.ndarray:
    """Return doubled placement values, shape (classifiers, rows in `is_class`).

    A placement is the weight of the other class that ranks higher; a tie counts one half.
    `dense_ranks` has shape (classifiers, rows), and is 0 for the highest score.
    """
    class_rows, other_rows = np.flatnonzero(is_class), np.flatnonzero(~is_class)
    weights = None if counter.weights is None else counter.weights[other_rows].astype(float)
    dtype = np.min_scalar_type(2 * len(other_rows)) if weights is None else weights.dtype
    twice_above = np.empty((len(dense_ranks), len(class_rows)), dtype)

    def fill_placements(member: int) -> None:
        tied = np.bincount(dense_ranks[member].take(other_rows), weights, len(is_class))
        tied = tied.astype(dtype, copy=False)
        by_rank = 2 * tied.cumsum(dtype=tied.dtype) - tied
        by_rank.take(dense_ranks[member].take(class_rows), out=twice_above[member], mode="clip")

    map_in_threads(fill_placements, range(len(dense_ranks)), row_count=len(is_class))
    return twice_above


def _compute_sum_covariance(samples: np.ndarray, mean: Floats, counter: RowCounter) -> Floats:
    """Estimate the covariance of the weighted row sums of `samples`, of independent columns."""
    products = np.zeros((len(samples), len(samples)))
    for start in range(0, samples.shape[1], _ROW_BATCH_SIZE):
        batch = slice(start, start + _ROW_BATCH_SIZE)
        centered = counter.take(batch).apply_weights(samples[:, batch] - mean[:, None])
        if counter.counts is not None:  # Copies are independent: their variances add.
            centered /= np.sqrt(np.maximum(counter.counts[batch], 1))
        products += centered @ centered.T
    count = counter.count_units(np.ones(samples.shape[1], bool))
    return safe_divide(count * products, count - 1)
