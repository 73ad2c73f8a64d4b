"""The counts at each stop of the top-k slider, over all rows, embedded or not."""

import math
from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np

from mars_mlflow.comparison.result import Comparison
from mars_mlflow.metrics.bitsets import compute_union, find_in_exactly, pack_bits
from mars_mlflow.metrics.counting import RowCounter
from mars_mlflow.metrics.ordering import Ranks
from mars_mlflow.metrics.ranks import Rankings, find_cutoffs

_MAX_STOPS, _MIN_STOPS = 60, 12
_MAX_TOTAL_OPERATIONS = 50_000_000  # Each stop takes a pass over positives x classifiers.


def compute_slider_stops(comparison: Comparison) -> list[float]:
    """Return round values of k, including `comparison.alerts`; empty without rankings."""
    if not (comparison.rankings and (rankings := comparison.expanded.rankings)):
        return []
    max_top_k = min(comparison.total_weight, max(3 * comparison.alerts, comparison.positives))
    stop_limit = _MAX_TOTAL_OPERATIONS // rankings.positive_ranks.size
    min_step = max_top_k / np.clip(stop_limit, _MIN_STOPS, _MAX_STOPS)
    is_count = comparison.predictions.test_set.sample_weight is None
    powers = count(0 if is_count else math.floor(math.log10(min_step)))
    steps = (digit * 10**power for power in powers for digit in (1, 2, 5))
    step = next(step for step in steps if step >= min_step)
    stops = (step * multiple for multiple in range(1, int(max_top_k // step) + 1))
    alerts = comparison.alerts
    return sorted([alerts, *(x for x in stops if not math.isclose(x, alerts))])


def find_first_stops(ranks: Ranks, cutoffs: np.ndarray) -> np.ndarray:
    """Return the index of the first of `cutoffs` that is above each rank, or `len(cutoffs)`."""
    widths = np.diff([0, *cutoffs, cutoffs[-1] + 1])
    return np.arange(len(widths), dtype=np.uint8).repeat(widths).take(ranks, mode="clip")


def locate_stops(
    comparison: Comparison, stops: Sequence[float]
) -> tuple[Rankings, RowCounter, np.ndarray]:
    """Return the rankings of the expanded rows, their counter and the `find_cutoffs` of `stops`."""
    rankings = comparison.expanded.rankings
    assert rankings
    counter = comparison.expanded.found_sets.counter.take(rankings.rows)
    return rankings, counter, find_cutoffs(rankings, counter, stops)


def count_tied_rows(comparison: Comparison, stops: Sequence[float]) -> dict[str, list[int]]:
    """Return, by classifier, the size of the tie that each top k in `stops` splits, or 0.

    Classifiers without any such tie are omitted.
    """
    if not comparison.rankings:
        return {}
    rankings, _, all_cutoffs = locate_stops(comparison, stops)
    tie_sizes = {}
    for name, levels, cutoffs in zip(
        rankings.names, rankings.dense_ranks, all_cutoffs, strict=True
    ):
        if levels.max() == len(levels) - 1:
            continue
        level_sizes = np.bincount(levels)
        ends = level_sizes.cumsum()
        boundary_levels = ends.searchsorted(cutoffs)
        is_split = (ends[boundary_levels] > cutoffs) & (cutoffs > 0)
        if is_split.any():
            tie_sizes[name] = np.where(is_split, level_sizes[boundary_levels], 0).tolist()
    return tie_sizes


def compute_slider_counts(
    comparison: Comparison, stops: Sequence[float], charted: set[str]
) -> dict[str, Any]:
    """Return counts by stop, keyed like `3` for a classifier and `3,5` for a charted pair."""
    rankings, counter, cutoffs = locate_stops(comparison, stops)
    count_bits = counter.take(rankings.is_positive).count_bits
    stop_indices = np.stack(
        list(map(find_first_stops, rankings.positive_ranks, cutoffs, strict=True))
    )
    found = np.stack([pack_bits(stop_indices <= stop) for stop in range(len(stops))], axis=1)
    concatenated = found.reshape(len(found), -1)  # So that one pass serves every stop.
    by_one, by_two = (find_in_exactly(n, concatenated).reshape(found.shape[1:]) for n in (1, 2))
    exclusive_counts = count_bits(found & by_one)

    index_by_name = {name: index for index, name in enumerate(comparison.names)}
    keys = [str(index_by_name[name]) for name in rankings.names]
    counts = {
        "found": dict(zip(keys, count_bits(found).tolist(), strict=True)),
        "alone": dict(zip(keys, exclusive_counts.tolist(), strict=True)),
        "tieSizes": {
            str(index_by_name[x]): n for x, n in count_tied_rows(comparison, stops).items()
        },
    }
    if counter.weights is not None:  # Whole rows may weigh less than the stop.
        counts["selected"] = {}
        for member, key in enumerate(keys):
            first_stops = find_first_stops(rankings.get_ordinal_ranks(member), cutoffs[member])
            totals = np.bincount(first_stops, counter.weights, len(stops) + 1)
            counts["selected"][key] = totals[:-1].cumsum().tolist()
    members = [member for member, name in enumerate(rankings.names) if name in charted]
    for index, one in enumerate(members):
        for other in members[:index]:
            key = f"{keys[one]},{keys[other]}"
            shared = count_bits(found[one] & found[other] & by_two)
            counts["found"][key] = count_bits(found[one] | found[other]).tolist()
            counts["alone"][key] = (
                exclusive_counts[one] + exclusive_counts[other] + shared
            ).tolist()
    return {"stops": list(stops), "total": count_bits(compute_union(found)).tolist(), **counts}
