"""Pair search for one positive class: maximize the true positives among the top k rows."""

from functools import cached_property

import numpy as np
import scipy

from mars_mlflow.data.id_lookup import Indices
from mars_mlflow.data.predictions import Mask, Predictions
from mars_mlflow.data.weights import Weights
from mars_mlflow.metrics.bitsets import Bits, Counts, pack_bits
from mars_mlflow.metrics.counting import RowCounter, count_within_budget
from mars_mlflow.metrics.ordering import (
    Ranks,
    argsort_rows,
    compute_ordinal_ranks,
    to_sortable_bits,
)
from mars_mlflow.metrics.pairing.candidates import Candidates, iterate_blocks
from mars_mlflow.metrics.pairing.pair_search import PairSearch, PairSearchResult
from mars_mlflow.metrics.ranks import Rankings, find_cutoffs
from mars_mlflow.runtime.ensemble.pair_rules import COARSE_RULES, MaxRule, Veto, WeightedSum
from mars_mlflow.threads import map_in_threads

_INFORMATIVE_BUDGET_MULTIPLE = 3
_RADIX_BITS = 13


class TopKPairSearch(PairSearch):
    """Each candidate selects its top rows, of total weight `budget`. Row order breaks ties."""

    symmetric = tuple(rule.is_symmetric for rule in COARSE_RULES)
    is_top_k = True

    def __init__(self, rankings: Rankings, budget: float, predictions: Predictions) -> None:
        self.counter = RowCounter.from_rows(predictions).take(rankings.rows)
        self.rankings, self.rows, self.budget = rankings, rankings.rows, budget
        self.names, self.is_positive = rankings.names, rankings.is_positive
        self._normal_scores = rankings.compute_normal_scores(self.counter.weights)
        # The number of rows that each classifier selects, shape (classifiers, 1).
        self._cutoffs = find_cutoffs(rankings, self.counter, [budget])
        self._max_row_count = max(1, int(self._cutoffs.max()))

    def count_single_found(self) -> Counts:
        is_found = self.rankings.positive_ranks < self._cutoffs
        return self.counter.take(self.is_positive).count(is_found)

    def select_single(self, member: int) -> Mask:
        return self.rankings.get_ordinal_ranks(member) < self._cutoffs[member]

    def select_pairs(self, candidates: Candidates, sample: Indices | None = None) -> Bits:
        normal_scores, counter, k = self._normal_scores, self.counter, self._max_row_count
        if sample is not None:
            normal_scores, counter = normal_scores.take(sample, axis=1), counter.take(sample)
            k = max(1, round(k * len(sample) / len(self._informative_rows)))
        budget = self.budget if sample is None else self.budget * k / self._max_row_count

        def select_block(block: tuple[Indices, Indices, int]) -> Bits:
            first, second, rule = block
            scores = COARSE_RULES[rule].combine_scores(normal_scores[first], normal_scores[second])
            return pack_bits(select_top_scores(scores, counter, budget))

        row_count = normal_scores.shape[1]
        return np.concatenate(
            map_in_threads(select_block, iterate_blocks(candidates, row_count), row_count=row_count)
        )

    def get_informative_rows(self) -> Indices:
        return self._informative_rows

    @cached_property
    def _informative_rows(self) -> Indices:
        # If k is small, a uniform sample would contain few rows that any candidate selects.
        return np.flatnonzero(
            self.rankings.dense_ranks.min(axis=0)
            < _INFORMATIVE_BUDGET_MULTIPLE * self._max_row_count
        )

    def rank_rows(self, result: PairSearchResult) -> list[tuple[Ranks, Mask]]:
        single_ranks = self.rankings.get_ordinal_ranks(result.single)
        pair_ranks = compute_ordinal_ranks(-self._combine_scores(result))
        return [(single_ranks, self.is_positive), (pair_ranks, self.is_positive)]

    def describe_rule(self, result: PairSearchResult, first: str, second: str) -> str:
        match COARSE_RULES[result.rule]:
            case MaxRule(offset) if offset:
                scores = self._combine_scores(result)
                ranks = compute_ordinal_ranks(-scores)
                threshold = scores[self.counter.select_top(ranks, self.budget) | (ranks == 0)].min()
                ratio = scipy.special.ndtr(-threshold) / scipy.special.ndtr(-threshold - offset)
                return f"{first} and {second} are interleaved, about {ratio:.2g} to 1"
            case Veto(share):
                return f"{first} ranks the rows, and {second} vetoes its lowest {share:.0%}"
            case WeightedSum() as blend:
                return f"weighted mean of normal scores, {blend.describe(first, second)}"
        return f"{first} and {second} are interleaved equally"

    def _combine_scores(self, result: PairSearchResult) -> np.ndarray:
        return COARSE_RULES[result.rule].combine_scores(
            *self._normal_scores[[result.first, result.second]]
        )


def select_top_k(scores: np.ndarray, k: int) -> Mask:
    """Return a mask of the `k` highest `scores` along axis 1. Ties go to the lower index.

    >>> select_top_k(np.array([[1, 3, 1, 0]]), 2).tolist()
    [[True, True, False, False]]
    """
    thresholds = np.partition(scores, -k, axis=1)[:, -k]
    selected_mask = scores >= thresholds[:, None]
    excess = selected_mask.sum(axis=1, dtype=np.int32) - k
    for index in np.flatnonzero(excess):
        tied = np.flatnonzero(scores[index] == thresholds[index])
        selected_mask[index, tied[-excess[index] :]] = False
    return selected_mask


def select_top_scores(scores: np.ndarray, counter: RowCounter, budget: float) -> Mask:
    """Apply `counter.select_top` to each ranking of `scores`, without sorting all of its rows."""
    if counter.weights is None:
        return select_top_k(scores, round(budget))
    return np.stack([_select_top_weight(x, counter.weights, budget) for x in scores])


def _select_top_weight(scores: np.ndarray, weights: Weights, budget: float) -> Mask:
    """Select by one radix pass: only the bucket in which `budget` is reached is sorted."""
    keys = to_sortable_bits(-scores)
    buckets = (keys >> (32 - _RADIX_BITS)).astype(np.intp) + (1 << (_RADIX_BITS - 1))
    totals = np.bincount(buckets, weights)
    boundary = count_within_budget(totals, budget)
    selected_mask, rows = buckets < boundary, np.flatnonzero(buckets == boundary)
    rows = rows[argsort_rows(keys[rows])]
    count = count_within_budget(np.append(totals[:boundary].sum(), weights[rows]), budget)
    selected_mask[rows[: max(0, count - 1)]] = True
    return selected_mask
