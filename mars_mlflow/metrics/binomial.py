"""Proportions, design effects, Clopper-Pearson intervals and exact McNemar tests."""

import numpy as np
import pandas as pd
import scipy  # Imports `special` lazily, which keeps the CLI's startup short.
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

_TAIL_PROBABILITY = 0.025


def safe_divide(count: ArrayLike, total: ArrayLike) -> Floats:
    """Return `count / total`, with NaN where `total` is not positive."""
    return np.asarray(count) / np.where(np.asarray(total) > 0, total, np.nan)


def compute_clopper_pearson(
    counts: np.ndarray, total: float, design_effect: float = 1
) -> tuple[Floats, Floats]:
    """Return the exact 95% interval of each `count / total`; NaN when `total` is 0.

    Both are first divided by `design_effect` (Korn and Graubard, 1998).

    >>> np.round(compute_clopper_pearson(np.array([0, 5]), 200), 4).T
    array([[0.    , 0.0183],
           [0.0082, 0.0574]])
    """
    if not total:
        return np.full(counts.shape, np.nan), np.full(counts.shape, np.nan)
    inverse, unique_counts = pd.factorize(counts.ravel())  # A million pairs share few counts.
    inverse = inverse.reshape(counts.shape)
    quantile = scipy.special.betaincinv
    successes, failures = unique_counts / design_effect, (total - unique_counts) / design_effect
    low = np.where(successes > 0, quantile(successes, failures + 1, _TAIL_PROBABILITY), 0)
    high = np.where(failures > 0, quantile(successes + 1, failures, 1 - _TAIL_PROBABILITY), 1)
    return low[inverse], high[inverse]


def compute_mcnemar_p_values(
    worse_counts: NDArray[np.integer], better_counts: NDArray[np.integer], weights: Floats
) -> Floats:
    """Return one-sided exact McNemar p-values, adjusted for multiplicity. All shapes are (tests,).

    The adjustment is the discrete Bonferroni method, a refinement of Tarone's correction: it sums
    only the p-values that each test can attain. A test on three rows cannot reach 0.001, so it
    costs the others no power at that level. `weights` allocate the family-wise error rate.

    >>> compute_mcnemar_p_values(np.array([10, 2]), np.array([0, 1]), np.ones(2)).round(4)
    array([0.001, 0.877])
    """
    discordant_counts = worse_counts + better_counts
    starts = np.cumsum(discordant_counts + 1) - discordant_counts - 1
    test_indices = np.repeat(np.arange(len(discordant_counts)), discordant_counts + 1)
    outcomes = np.arange(len(test_indices)) - starts[test_indices]
    tail = scipy.special.bdtrc(
        outcomes - 1, discordant_counts[test_indices], 0.5
    )  # For each outcome of each test.
    pmf = tail - np.where(outcomes < discordant_counts[test_indices], np.roll(tail, -1), 0)
    weighted_tail = tail / weights[test_indices]
    order = np.argsort(weighted_tail)
    extreme_counts = np.searchsorted(
        weighted_tail[order], weighted_tail[starts + worse_counts], side="right"
    )
    return np.minimum(np.cumsum(pmf[order])[extreme_counts - 1], 1)
