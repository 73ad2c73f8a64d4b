"""Calibration curves (reliability diagrams) over probability bins of equal width."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mars_mlflow.metrics.binomial import Floats, safe_divide


class CalibrationCurve(NamedTuple):
    """Arrays of shape (bins,). An empty bin has a `support` of 0 and NaN means."""

    mean_probability: Floats
    observed_frequency: Floats
    support: np.ndarray


def compute_calibration_curve(
    y_true: np.ndarray,
    y_prob: np.ndarray,
    *,
    bin_count: int = 10,
    sample_weight: np.ndarray | None = None,
) -> CalibrationCurve:
    """Average `y_prob` and `y_true` in each bin. Bins include their upper edge.

    Args:
        y_true: Shape (rows,): whether the event occurred.
        y_prob: Shape (rows,): its predicted probability, in [0, 1].
        bin_count: Number of bins.
        sample_weight: Shape (rows,). If given, means are weighted and `support` sums the weights.

    >>> curve = compute_calibration_curve(np.array([0, 1]), np.array([0.6, 0.9]), bin_count=2)
    >>> np.array(curve)[:, 1].tolist()
    [0.75, 0.5, 2.0]
    """
    # One comparison with the nearest edge is exact, and several times as fast as a binary search.
    bins = np.rint(np.multiply(y_prob, bin_count, dtype=float)).astype(np.intp)
    bins -= y_prob <= np.linspace(0, 1, bin_count + 1).take(bins, mode="clip")
    bins.clip(0, bin_count - 1, out=bins)
    support = np.bincount(bins, sample_weight, bin_count)
    support = support if sample_weight is None else support.astype(sample_weight.dtype)
    weighted = (x if sample_weight is None else x * sample_weight for x in (y_prob, y_true))
    probability, frequency = (
        safe_divide(np.bincount(bins, x, bin_count), support) for x in weighted
    )
    return CalibrationCurve(probability, frequency, support)


def pool_calibration_curves(curves: Iterable[CalibrationCurve]) -> CalibrationCurve:
    """Return the curve of all the rows of `curves`, which must have the same bins."""
    probabilities, frequencies, supports = map(np.array, zip(*curves, strict=True))
    support = supports.sum(axis=0)
    probability, frequency = (
        safe_divide(np.nansum(means * supports, axis=0), support)
        for means in (probabilities, frequencies)
    )
    return CalibrationCurve(probability, frequency, support)
