"""Sets of rows as bitsets, so that one machine instruction intersects or counts 64 rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mars_mlflow.data.predictions import Mask
from mars_mlflow.data.weights import Weights

Bits = NDArray[np.uint64]
"""Shape (words,) for one set, (sets, words) for several. The padding bits are zero."""
Counts = NDArray[Any]
"""Integers, or floats if they are sums of sample weights."""

_SUM_BATCH_SIZE, _PRODUCT_BATCH_SIZE = 1 << 17, 1 << 14
"""Both fit the CPU cache. A product of this size starts no BLAS threads."""


def pack_bits(mask: Mask) -> Bits:
    """Convert a mask of shape (..., rows) to bitsets of shape (..., words)."""
    packed = np.packbits(mask, axis=-1)
    padded = np.zeros((*packed.shape[:-1], -(-packed.shape[-1] // 8) * 8), np.uint8)
    padded[..., : packed.shape[-1]] = packed
    return padded.view(np.uint64)


def unpack_bits(bits: Bits, row_count: int) -> Mask:
    """Invert `pack_bits`."""
    return np.unpackbits(bits.view(np.uint8), axis=-1, count=row_count).view(np.bool_)


def count_bits(bits: Bits, weights: Weights | None = None) -> Counts:
    """Count the rows in each set, or sum their `weights`.

    >>> count_bits(pack_bits(np.array([[True, False, True], [False, False, True]])))
    array([2, 1])
    """
    if weights is not None:
        return _sum_weights(bits, weights)
    return np.bitwise_count(bits).sum(axis=-1, dtype=np.uint32).astype(np.int64)


def compute_union(sets: Bits) -> Bits:
    """Return the rows in any of `sets`."""
    return np.bitwise_or.reduce(sets, axis=0)


def find_in_exactly(count: int, sets: Bits) -> Bits:
    """Return the rows that belong to exactly `count` of `sets`. `count` must be at least 1."""
    in_more_than = np.zeros((count + 1, sets.shape[1]), np.uint64)
    for bits in sets:
        in_more_than[1:] |= in_more_than[:-1] & bits
        in_more_than[0] |= bits
    return in_more_than[-2] & ~in_more_than[-1]


def count_overlaps(sets: Bits, weights: Weights | None = None) -> Counts:
    """Return the size of each pairwise intersection, shape (sets, sets)."""
    if weights is not None:
        totals = np.zeros((len(sets), len(sets)))
        for masks, batch_weights in _iterate_batches(sets, weights, _PRODUCT_BATCH_SIZE):
            indicators = masks.astype(float)
            totals += (indicators * batch_weights) @ indicators.T
        return totals.astype(weights.dtype)
    counts = np.empty((len(sets), len(sets)), np.int64)
    for index, bits in enumerate(sets):
        counts[index, index:] = counts[index:, index] = count_bits(sets[index:] & bits)
    return counts


def _sum_weights(bits: Bits, weights: Weights) -> Any:
    """Return a scalar for one set, and an array for several."""
    totals = np.zeros(bits.shape[:-1])
    for masks, batch_weights in _iterate_batches(bits, weights, _SUM_BATCH_SIZE):
        totals += np.einsum("...i,i", masks.view(np.uint8), batch_weights)  # No BLAS threads.
    return totals.astype(weights.dtype)[()]


def _iterate_batches(bits: Bits, weights: Weights, size: int) -> Iterator[tuple[Mask, Weights]]:
    """Yield about `size` unpacked bits at a time, shape (..., rows), with the rows' weights."""
    word_count = max(8, size * bits.shape[-1] // (64 * bits.size + 1))
    for start in range(0, bits.shape[-1], word_count):
        batch_weights = weights[64 * start : 64 * (start + word_count)]
        batch = np.ascontiguousarray(bits[..., start : start + word_count])
        yield unpack_bits(batch, len(batch_weights)), batch_weights
