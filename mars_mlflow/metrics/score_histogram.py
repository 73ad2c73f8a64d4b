"""Curves from a histogram of scores, with a bound on the error of their areas."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from mars_mlflow.metrics.binomial import Floats, safe_divide
from mars_mlflow.metrics.curves import Curve, build_curve


class ScoreHistogram(NamedTuple):
    """Arrays of shape (bins,), in descending order of score. The counts may be sums of weights."""

    positives: np.ndarray
    negatives: np.ndarray
    is_tie: np.ndarray
    """Whether the bin has one distinct score, so that it adds no error."""

    def swap_classes(self) -> Self:
        """Return the histogram of the negated scores, with the two classes swapped."""
        return type(self)(self.negatives[::-1], self.positives[::-1], self.is_tie[::-1])

    def append_tie(self, positives: float, negatives: float) -> Self:
        """Add rows that are tied below all others."""
        return type(self)(*map(np.append, self, (positives, negatives, True), strict=True))

    def compute_errors(self) -> Floats:
        """Shape (2, bins): the most that each bin's order can change AUC and average precision."""
        positives, negatives = self.positives.astype(float), self.negatives.astype(float)
        positive_total, negative_total = positives.sum(), negatives.sum()
        tp, fp = positives.cumsum(), negatives.cumsum()
        # The precision at any score in a bin is between these two extreme orders.
        highest = safe_divide(tp, tp + fp - negatives)
        lowest = 1 - np.nan_to_num(safe_divide(fp, tp + fp - positives))
        precision = safe_divide(tp, tp + fp)
        errors = [
            safe_divide(positives * negatives / 2, positive_total * negative_total),
            safe_divide(
                positives * np.maximum(highest - precision, precision - lowest), positive_total
            ),
        ]
        return np.nan_to_num(errors) * ~self.is_tie

    def to_curve(self) -> Curve:
        """Build the curves as if the scores in each bin were tied.

        >>> histogram = ScoreHistogram(np.array([1, 1]), np.array([0, 2]), np.array([True, False]))
        >>> curve = histogram.to_curve()
        >>> curve.roc_auc, curve.error_bound
        (0.75, 0.25)
        """
        sizes = self.positives + self.negatives
        totals = sizes.cumsum()
        curve = build_curve(self.positives, totals - sizes, totals, totals[-1].item())
        return replace(curve, error_bound=float(self.compute_errors().sum(axis=1).max()))
