"""ROC and precision-recall curves, and the areas under them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mars_mlflow.data.predictions import Scores
from mars_mlflow.data.scores.score_table import ScoreTable
from mars_mlflow.data.weights import Weights
from mars_mlflow.metrics.binomial import Floats
from mars_mlflow.metrics.ordering import ScoreOrder
from mars_mlflow.threads import map_in_threads

_MAX_THRESHOLDS = 200
"""The maximum number of thresholds that a curve keeps for plotting."""
_SCORE_BATCH_SIZE = 1 << 20
_MAX_TASKS = 4


@dataclass(frozen=True, eq=False)
class Curve:
    """The areas under the ROC and precision-recall curves, and downsampled points of both."""

    roc_auc: float
    average_precision: float
    false_positive_rate: Floats
    true_positive_rate: Floats
    recall: Floats
    precision: Floats
    """`precision[i]` holds from `recall[i - 1]` to `recall[i]`."""
    error_bound: float = 0.0
    """Of both areas. They are exact, unless they come from a histogram."""


def compute_curve(
    positive_scores: Scores,
    all_scores: ScoreTable,
    positive_weights: Weights | None = None,
    row_weights: Weights | None = None,
) -> Curve:
    """Compute both curves from `positive_scores` and `all_scores`.

    The curves change direction only at the score of a positive, so it suffices to count the scores
    at and above each of those. Counts are additive, so a micro average is sorted in chunks.
    Pass both or neither of the weights: one per positive score, and one per row of `all_scores`.

    >>> scores = np.array([0.1, 0.4, 0.4, 0.8])
    >>> compute_curve(scores[[2, 3]], ScoreTable([scores])).roc_auc
    0.875
    """
    thresholds, tied = np.unique(positive_scores, return_counts=True)
    row_count, column_count = all_scores.shape
    size = row_count * column_count
    total: float = size
    if positive_weights is not None and row_weights is not None:
        sorted_weights = positive_weights[positive_scores.argsort()]
        tied = np.add.reduceat(sorted_weights, tied.cumsum() - tied)
        total = row_weights.sum().item() * column_count
    chunk_size = max(_SCORE_BATCH_SIZE, 4 * len(positive_scores)) // column_count + 1

    def count_scores_below(starts: range) -> np.ndarray:
        runs = np.zeros((2, len(thresholds)), tied.dtype)
        for rows in (slice(start, start + chunk_size) for start in starts):
            if row_weights is None:
                chunk = all_scores.take(rows).flatten("K")
                chunk.sort()
                runs += _find_run_bounds(chunk, thresholds)
            else:
                chunk = all_scores.take(rows).ravel()
                order = ScoreOrder(chunk).rows[::-1]
                weights = row_weights[rows][order // column_count]
                totals = np.cumulative_sum(weights, include_initial=True)
                runs += totals.take(_find_run_bounds(chunk[order], thresholds))
        return runs

    starts = range(0, row_count, chunk_size)
    task_starts = [starts[first::_MAX_TASKS] for first in range(min(_MAX_TASKS, len(starts)))]
    below = np.sum(map_in_threads(count_scores_below, task_starts, row_count=size), axis=0)
    above, at_or_above = total - below[::-1, ::-1]
    return build_curve(tied[::-1], above, at_or_above, total)


def build_curve(
    tie_counts: NDArray, above: NDArray, at_or_above: NDArray, row_count: float
) -> Curve:
    """Build the curves from counts at each distinct score of a positive, in descending order.

    Args:
        tie_counts: The positives with that score.
        above: All rows with a higher score.
        at_or_above: All rows with that score or a higher one.
        row_count: The number of rows. Like the other counts, it may be a sum of weights.
    """
    if not (has_weight := tie_counts > 0).all():
        tie_counts, above, at_or_above = (x[has_weight] for x in (tie_counts, above, at_or_above))
    tp = tie_counts.cumsum()
    positives = tp[-1].item()
    negatives = row_count - positives
    fp, fp_before = at_or_above - tp, above - tp
    fp_before += tie_counts
    twice_discordant = float(np.einsum("i,i", tie_counts, fp + fp_before, dtype=float))
    precision = tp / at_or_above

    indices = _downsample_indices(tp, fp)
    fpr = np.column_stack([fp_before[indices], fp[indices]]).ravel() / negatives
    tpr = np.column_stack([tp[indices] - tie_counts[indices], tp[indices]]).ravel() / positives
    return Curve(
        1 - twice_discordant / (2 * positives * negatives),
        float((tie_counts * precision).sum() / positives),
        *_drop_repeated_points(np.concatenate([[0], fpr, [1]]), np.concatenate([[0], tpr, [1]])),
        recall=np.append([0], tp[indices] / positives),
        precision=np.append(precision[0], precision[indices]),
    )


def compute_macro_average(curves: Sequence[Curve]) -> Curve:
    """Average curves vertically, so that each area is the mean of theirs."""
    rates = _build_common_grid([curve.false_positive_rate for curve in curves])
    recall = _build_common_grid([curve.recall for curve in curves])
    ends = np.mean([_interpolate_roc_bounds(curve, rates) for curve in curves], axis=0)
    return Curve(
        float(np.mean([curve.roc_auc for curve in curves])),
        float(np.mean([curve.average_precision for curve in curves])),
        *_drop_repeated_points(rates.repeat(2), ends.ravel()),
        recall=recall,
        precision=np.mean([c.precision[c.recall.searchsorted(recall)] for c in curves], axis=0),
        error_bound=float(np.mean([curve.error_bound for curve in curves])),
    )


def _find_run_bounds(
    sorted_scores: Scores, values: Scores
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the start and stop index of each value. Only ties need a second binary search."""
    start = sorted_scores.searchsorted(values)
    stop = start + (sorted_scores.take(start, mode="clip") == values)
    is_tied = sorted_scores.take(stop, mode="clip") == values
    stop[is_tied] = sorted_scores.searchsorted(values[is_tied], "right")
    return start, stop


def _interpolate_roc_bounds(curve: Curve, rates: Floats) -> Floats:
    """Return the lowest and highest true-positive rate at each of `rates`, shape (rates, 2)."""
    fpr, tpr = curve.false_positive_rate, curve.true_positive_rate
    first, last = fpr.searchsorted(rates, "left"), fpr.searchsorted(rates, "right") - 1
    on_point = (first <= last)[:, None]
    between = np.interp(rates, fpr, tpr)[:, None]
    return np.where(on_point, np.column_stack([tpr[first], tpr[last]]), between)


def _build_common_grid(axes: Sequence[Floats]) -> Floats:
    grid = np.unique(np.concatenate(axes))
    return grid[_downsample_indices(np.arange(len(grid)), grid)]


def _downsample_indices(*axes: NDArray) -> NDArray[np.intp]:
    """Return indices evenly spaced along each ascending axis, including both ends."""
    if len(axes[0]) <= _MAX_THRESHOLDS:
        return np.arange(len(axes[0]))
    point_count = _MAX_THRESHOLDS // len(axes)
    indices = [a.searchsorted(np.linspace(a[0], a[-1], point_count).astype(a.dtype)) for a in axes]
    return np.unique(np.concatenate(indices))


def _drop_repeated_points(fpr: Floats, tpr: Floats) -> tuple[Floats, Floats]:
    is_new = np.append([True], (fpr[1:] != fpr[:-1]) | (tpr[1:] != tpr[:-1]))
    return fpr[is_new], tpr[is_new]
