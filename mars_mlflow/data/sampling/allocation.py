"""From a table of patterns to strata and their sample sizes. Nothing here reads rows."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mars_mlflow.data.id_lookup import Indices
from mars_mlflow.data.sampling.stratum_tokens import StrataOptions

_MIN_PATTERN_SAMPLE_SIZE = 10
"""A pattern that would get fewer labels is merged with the other small ones of its tier."""
_MIN_BIN_SAMPLE_SIZE = 20
_MIN_STRATUM_SAMPLE_SIZE = 6
"""If a third of the labels are left blank, 1 such stratum in 729 has none."""
_COHORT_AGREEMENT_FRACTION, _GATE_AGREEMENT_FRACTION = 0.2, 0.12
"""The most of a sample that agreeing rows get. They enter only the denominators."""


class Tier(IntEnum):
    """The role of a pattern of predictions. Only patterns of one tier are merged."""

    EXCLUSIVE = 0
    """One classifier flags the row, or a gate's two classifiers disagree, or multiclass ones do."""
    SHARED = 1
    """Several classifiers flag the row, but not all."""
    UNANIMOUS = 2
    IRRELEVANT = 3
    """Only classifiers outside the gate flag the row."""


_RELATIVE_RATES = np.array([1, 0.5, 0.25, 0.1])
"""By tier: about the standard deviation of a row's influence on the scores (Neyman allocation)."""


class StrataPlan(NamedTuple):
    """Patterns are merged into blocks, and each block is split by score into equal strata."""

    blocks: Indices
    """Shape (patterns,)."""
    bin_counts: Indices
    """Shape (blocks,)."""
    sizes: Indices
    """Shape (strata,), in the order of the blocks and then of ascending score. Likewise `rates`."""
    rates: NDArray[np.float64]


def plan_strata(tiers: Indices, sizes: Indices, options: StrataOptions) -> StrataPlan:
    """Merge and split the patterns of flagged rows, given each one's `Tier` and row count."""
    rates = _RELATIVE_RATES[tiers]
    is_agreement = tiers >= Tier.UNANIMOUS
    disagreement, agreement = np.bincount(is_agreement, rates * sizes, 2)
    if disagreement and agreement:
        fraction = _GATE_AGREEMENT_FRACTION if options.pair else _COHORT_AGREEMENT_FRACTION
        limit = disagreement * fraction / (1 - fraction)
        rates[is_agreement] *= min(1, limit / agreement)
    expected_sizes = options.size * rates * sizes / (rates * sizes).sum()
    is_large = expected_sizes >= _MIN_PATTERN_SAMPLE_SIZE
    keys = np.where(is_large, len(Tier) + np.arange(len(tiers)), tiers)
    _, first_patterns, blocks = np.unique(keys, return_index=True, return_inverse=True)
    block_sizes = np.bincount(blocks, sizes).astype(np.int64)
    sample_sizes = np.minimum(np.bincount(blocks, expected_sizes), block_sizes)
    bin_counts = (sample_sizes // _MIN_BIN_SAMPLE_SIZE).astype(int).clip(1, options.max_bin_count)
    stratum_sizes = [
        np.diff(np.arange(bin_count + 1) * size // bin_count)
        for size, bin_count in zip(block_sizes, bin_counts, strict=True)
    ]
    return StrataPlan(
        blocks, bin_counts, np.concatenate(stratum_sizes), rates[first_patterns].repeat(bin_counts)
    )


def allocate_sample(
    size: int, priorities: NDArray[np.float64], drawn_counts: Indices, stratum_sizes: Indices
) -> Indices:
    """Divide `size` further rows so that each stratum's total is proportional to its priority.

    A stratum gets a minimum first, and never more than it has.

    >>> allocate_sample(50, np.array([1.0, 9, 90]), np.zeros(3, int), np.array([99, 99, 20]))
    array([ 6, 24, 20])
    """
    total = drawn_counts.sum() + size
    if total >= stratum_sizes.sum():
        return stratum_sizes - drawn_counts
    minimum = 0 if drawn_counts.any() else min(_MIN_STRATUM_SAMPLE_SIZE, size // len(priorities))
    lower = np.maximum(drawn_counts, minimum).clip(max=stratum_sizes)
    priorities = np.maximum(priorities, 1e-9 * priorities.max() or 1)
    # The total is piecewise linear in the scale of the priorities.
    scales = np.unique(np.concatenate([lower / priorities, stratum_sizes / priorities]))
    totals = np.outer(scales, priorities).clip(lower, stratum_sizes).sum(axis=1)
    shares = (np.interp(total, totals, scales) * priorities).clip(lower, stratum_sizes)
    counts = shares.astype(np.int64)
    counts[(counts - shares).argsort(kind="stable")[: total - counts.sum()]] += 1
    return counts - drawn_counts
