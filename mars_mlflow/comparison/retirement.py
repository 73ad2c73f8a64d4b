"""Which classifiers can be removed together from the cohort's union, and at what loss."""

import numpy as np
import pandas as pd

from mars_mlflow.comparison.frames import insert_bounds
from mars_mlflow.metrics.binomial import safe_divide
from mars_mlflow.metrics.found_sets import FoundSets
from mars_mlflow.metrics.sample_intervals import estimate_loss_intervals


def build_retirement_path(sets: FoundSets, last: set[int]) -> pd.DataFrame:
    """Run greedy backward elimination. See `Comparison.retirement_path`."""
    order, losses = _eliminate_backward(sets, last)
    # A false positive disappears with the last classifier that has it.
    false_counts = sets.count_added_false_positives(order[::-1])[::-1]
    lost, removed = losses[:-1].cumsum(), false_counts[:-1].cumsum()
    true, false = sets.total_found - lost, false_counts.sum() - removed
    path = pd.DataFrame(
        {
            "classifier": sets.names[order[:-1]],
            "lost_true_positives": lost,
            "removed_false_positives": removed,
            "precision": safe_divide(true, true + false),
            "recall": safe_divide(true, sets.positives),
        }
    )
    if design := sets.predictions.test_set.design:
        insert_bounds(path, {"lost_true_positives": estimate_loss_intervals(sets, design, order)})
    return path


def _eliminate_backward(sets: FoundSets, last: set[int]) -> tuple[list[int], np.ndarray]:
    """Return all classifiers in order of removal, and the true positives that each step loses.

    Each step removes the one with the fewest exclusive true positives among those that remain.
    Ties go to the most false positives, and the indices in `last` wait for all others. The time is
    linear in the size of `sets.found`.
    """
    entries = np.flatnonzero(sets.to_mask(sets.found_by_any))
    counter, classifier_count = sets.counter.take(entries), len(sets.found)
    # Where one finder remains, the sum of the finders' indices identifies it.
    finder_counts, index_sums = np.zeros((2, len(entries)), np.int32)

    def get_found_mask(index: int) -> np.ndarray:
        return sets.to_mask(sets.found[index]).take(entries)

    for index in range(classifier_count):
        finder_counts += (is_found := get_found_mask(index))
        index_sums += is_found * np.int32(index)
    remaining = sorted(sets.indices_by_name, key=lambda x: -sets.false_positives[x])
    order, losses = [], sets.shinethrough.copy()
    while remaining:
        eligible = [x for x in remaining if x not in last] or remaining
        order.append(index := eligible[int(losses[eligible].argmin())])
        remaining.remove(index)
        finder_counts -= (is_found := get_found_mask(index))
        index_sums -= is_found * np.int32(index)
        losses += counter.count_by_code(index_sums, is_found & (finder_counts == 1), len(losses))
    return order, losses[order]
