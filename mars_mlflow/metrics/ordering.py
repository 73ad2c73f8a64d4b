"""Fast argsorts of scores. One sort gives both the ranks and the curves."""

import numpy as np
from numpy.typing import NDArray

from mars_mlflow.data.id_lookup import Indices
from mars_mlflow.data.predictions import Mask, Scores
from mars_mlflow.data.weights import Weights

Ranks = NDArray[np.int32]


class ScoreOrder:
    """Row indices by descending score. The order of tied rows is unspecified.

    `initial_order` is a nearly correct order, if one is known.

    >>> ScoreOrder(np.array([0.2, 0.9, 0.2, 0.1])).compute_dense_ranks().tolist()
    [1, 0, 1, 2]
    """

    def __init__(self, scores: Scores, initial_order: Indices | None = None) -> None:
        rows = _argsort_approximately(scores) if initial_order is None else initial_order
        sorted_scores = scores.take(rows)
        if (sorted_scores[1:] > sorted_scores[:-1]).any():
            correction = (-sorted_scores).argsort(kind="stable")  # Almost linear if nearly sorted.
            rows, sorted_scores = rows.take(correction), sorted_scores.take(correction)
        self.rows = rows
        self._is_new = np.concatenate([[True], sorted_scores[1:] != sorted_scores[:-1], [True]])
        self._sorted_ranks = self._is_new[:-1].cumsum(dtype=np.int32)
        self._sorted_ranks -= 1

    def compute_dense_ranks(self) -> Ranks:
        """Return the dense rank of each row: 0 for the highest score. Ties have equal ranks."""
        ranks = np.empty_like(self._sorted_ranks)
        ranks[self.rows] = self._sorted_ranks
        return ranks

    def count_at_thresholds(
        self, is_positive: Mask, weights: Weights | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the count arguments of `build_curve`, for the positives in `is_positive`."""
        is_positive = is_positive.take(self.rows)
        positive_ranks = self._sorted_ranks.compress(is_positive)
        starts = np.flatnonzero(
            np.concatenate([[True], positive_ranks[1:] != positive_ranks[:-1], [True]])
        )
        distinct = positive_ranks.take(starts[:-1]).astype(np.intp)
        bounds = np.flatnonzero(self._is_new)
        above, at_or_above = bounds.take(distinct), bounds[1:].take(distinct)
        if weights is None:
            return np.diff(starts), above, at_or_above
        weights = weights.take(self.rows)
        totals = np.cumulative_sum(weights, include_initial=True)
        tied = np.add.reduceat(weights.compress(is_positive), starts[:-1])
        return tied, totals.take(above), totals.take(at_or_above)


def compute_ordinal_ranks(keys: np.ndarray) -> Ranks:
    """Return each row's ordinal rank by ascending key. Ties are broken by row index.

    >>> compute_ordinal_ranks(np.array([1, -2, 1, 2], np.float32)).tolist()
    [1, 0, 2, 3]
    """
    integer_keys = to_sortable_bits(keys) if keys.dtype.kind == "f" else keys
    ranks = np.empty(len(keys), np.int32)
    ranks[argsort_rows(integer_keys)] = np.arange(len(keys), dtype=np.int32)
    return ranks


def argsort_rows(keys: NDArray[np.signedinteger]) -> Indices:
    """Argsort 32-bit integer `keys` stably along the last axis."""
    return _argsort_leading_bits(keys.astype(np.int64) << 32)


def to_sortable_bits(numbers: np.ndarray, byte_count: int = 4) -> NDArray[np.signedinteger]:
    """Map `numbers`, as floats of `byte_count` bytes, to integers with the same order."""
    bits = np.add(numbers, 0, dtype=f"f{byte_count}").view(
        f"i{byte_count}"
    )  # Adding 0 normalizes -0.0.
    signs = bits >> (8 * byte_count - 1)
    signs &= np.iinfo(bits.dtype).max
    bits ^= signs
    return bits


def _argsort_approximately(scores: Scores) -> Indices:
    keys: np.ndarray = to_sortable_bits(scores, 8)
    return _argsort_leading_bits(np.invert(keys, out=keys))


def _argsort_leading_bits(keys: NDArray[np.int64]) -> Indices:
    """Argsort stably and in place, ignoring the low bits that are needed to store a row index.

    Sorting (key, row) packed into one word is several times faster than `np.argsort`.
    """
    row_bits = (1 << keys.shape[-1].bit_length()) - 1
    keys &= ~row_bits
    keys |= np.arange(keys.shape[-1])
    keys.sort()
    keys &= row_bits
    return keys
