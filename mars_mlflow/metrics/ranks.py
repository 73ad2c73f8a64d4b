"""Ranks and normal scores of every classifier, invariant to row order and classifier names."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import scipy
from numpy.typing import NDArray

from mars_mlflow.data.predictions import Mask
from mars_mlflow.metrics.counting import RowCounter
from mars_mlflow.metrics.ordering import Ranks, compute_ordinal_ranks
from mars_mlflow.metrics.score_cache import ScoreCache
from mars_mlflow.threads import map_in_threads

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_DIGEST_SEED = 71
"""Any value is as fair. This one breaks the ties of the documented wine example as 0.2.0 did."""


@dataclass(frozen=True, eq=False)
class Rankings:
    """Each classifier's ranks, with rows in the order of `compute_canonical_permutation`."""

    names: tuple[str, ...]
    """In the order of `argsort_classifiers`."""
    dense_ranks: Ranks
    """Shape (classifiers, rows): 0 for the highest score. Ties have equal ranks."""
    is_positive: Mask
    rows: NDArray[np.intp]
    """The index of each row in the predictions."""

    def get_ordinal_ranks(self, member: int) -> Ranks:
        """Return the ordinal rank of each row, from 0. Ties are broken by row index."""
        dense_ranks = self.dense_ranks[member]
        return (
            dense_ranks
            if dense_ranks.max() == len(dense_ranks) - 1
            else compute_ordinal_ranks(dense_ranks)
        )

    @cached_property
    def positive_ranks(self) -> Ranks:
        """Ordinal ranks, shape (classifiers, positives). Those below k are the top k's hits."""
        positives = np.flatnonzero(self.is_positive)
        ranks = np.empty((len(self.names), len(positives)), np.int32)
        self.run_per_classifier(
            lambda x: self.get_ordinal_ranks(x).take(positives, out=ranks[x], mode="clip")
        )
        return ranks

    def run_per_classifier(self, function: Callable[[int], object]) -> None:
        """Call `function` with each classifier's index, in threads."""
        map_in_threads(function, range(len(self.names)), row_count=len(self.rows))

    def compute_normal_scores(self, weights: np.ndarray | None = None) -> NDArray[np.float32]:
        """Return the normal scores (rankits), shape (classifiers, rows). Ties get their midrank."""
        row_count = len(self.rows)
        upper_half = -scipy.special.ndtri(np.arange(row_count + 1) / (2 * row_count)).astype(
            np.float32
        )
        by_half_rank = np.concatenate([upper_half, -upper_half[-2::-1]])
        untied, normal_scores = (
            by_half_rank[1::2].copy(),
            np.empty(self.dense_ranks.shape, np.float32),
        )

        def fill_normal_scores(member: int) -> None:
            dense_ranks, by_rank = self.dense_ranks[member], untied
            if weights is not None:
                totals = np.bincount(dense_ranks, weights)
                quantiles = (totals.cumsum() - totals / 2) / totals.sum()
                by_rank = -scipy.special.ndtri(quantiles.clip(1e-15, 1 - 1e-15)).astype(np.float32)
            elif dense_ranks.max() < row_count - 1:
                tied = np.bincount(dense_ranks)
                by_rank = by_half_rank[2 * tied.cumsum() - tied]
            by_rank.take(dense_ranks, out=normal_scores[member], mode="clip")

        self.run_per_classifier(fill_normal_scores)
        return normal_scores


def build_rankings(
    score_cache: ScoreCache, names: Sequence[str], positive: str, is_positive: Mask
) -> Rankings:
    """Rank the rows by each of these classifiers' scores for the positive class."""
    names = sorted(names)
    members, row_count = range(len(names)), len(is_positive)
    dense_ranks = np.empty((len(names), row_count), np.int32)
    map_in_threads(
        lambda x: np.copyto(dense_ranks[x], score_cache.compute_dense_ranks(names[x], positive)),
        members,
        row_count=row_count,
    )
    indices = argsort_classifiers(is_positive, list(dense_ranks), score_cache.predictions.ids)
    order = compute_canonical_permutation(
        is_positive, (dense_ranks[x] for x in indices), score_cache.predictions.ids
    )
    shuffled = np.empty_like(dense_ranks)
    map_in_threads(
        lambda x: dense_ranks[indices[x]].take(order, out=shuffled[x], mode="clip"),
        members,
        row_count=row_count,
    )
    return Rankings(tuple(names[x] for x in indices), shuffled, is_positive[order], order)


def find_cutoffs(rankings: Rankings, counter: RowCounter, budgets: Sequence[float]) -> np.ndarray:
    """Shape (classifiers, budgets): how many top rows fit in each budget, a total weight.

    `counter` is in the row order of `rankings`.
    """
    members = range(len(rankings.names))
    if counter.weights is None:
        return np.tile(np.array(budgets, np.int32), (len(members), 1))
    return np.array(
        map_in_threads(
            lambda member: counter.count_top_rows(rankings.get_ordinal_ranks(member), budgets),
            members,
            row_count=len(rankings.rows),
        )
    )


def argsort_classifiers(
    labels: np.ndarray, columns: Sequence[np.ndarray], ids: pd.Index
) -> list[int]:
    """Return an order of the classifiers that depends on their outputs alone, never on names.

    This order breaks ties between classifiers, and orders the columns of the canonical permutation.
    Each classifier is keyed by a digest of its (label, value) pairs. Equal digests are resolved by
    the other classifiers' values in the same rows, and then by `ids`.

    Args:
        labels: Shape (rows,): the true class codes.
        columns: For each classifier, shape (rows,): 32-bit integers that stand for its outputs.
        ids: The row ids.
    """

    def compute_digests(row_keys: np.ndarray) -> list[int]:
        salts = _mix_bits(row_keys.astype(np.uint64) + np.uint64(_DIGEST_SEED))
        return map_in_threads(
            lambda column: int(_mix_bits(salts + column.view(np.uint32)).sum()),
            columns,
            row_count=len(ids),
        )

    keys = [compute_digests(labels)]
    if len(set(keys[0])) < len(columns):
        row_keys = labels.astype(np.uint64)
        for digest, column in zip(keys[0], columns, strict=True):
            row_keys += _mix_bits(np.uint64(digest) + column.view(np.uint32))
        keys += [compute_digests(row_keys), compute_digests(ids.argsort().argsort())]
    return sorted(range(len(columns)), key=lambda index: [key[index] for key in keys])


def hash_rows(columns: Iterable[np.ndarray], seeds: np.ndarray) -> NDArray[np.uint64]:
    """Return a hash of each row of `seeds` and the 32-bit `columns`."""
    hashes = seeds.astype(np.uint64)
    for column in columns:
        hashes *= _HASH_MULTIPLIER
        hashes ^= hashes >> np.uint64(29)
        hashes += column.view(np.uint32)
    return hashes


def _mix_bits(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Scramble `values` in place, so that a sum of them identifies their multiset."""
    for shift in (29, 32):
        values *= _HASH_MULTIPLIER
        values ^= values >> np.uint64(shift)
    return values


def compute_canonical_permutation(
    labels: np.ndarray, columns: Iterable[np.ndarray], ids: pd.Index
) -> NDArray[np.intp]:
    """Return a seeded random row order for tie-breaking, independent of the input order.

    Rows are sorted by a hash of their content, then shuffled. `ids` may be row numbers, so they
    only order rows with equal content. The hash includes the label, but a uniform shuffle of any
    fixed order is uniform, so no row is favoured.
    """
    hashes = hash_rows(columns, labels)
    order = hashes.argsort()
    if not np.diff(hashes.take(order)).all():
        by_id = ids.argsort()
        order = by_id[hashes[by_id].argsort(kind="stable")]
    return order[np.random.default_rng(0).permutation(len(hashes))]
