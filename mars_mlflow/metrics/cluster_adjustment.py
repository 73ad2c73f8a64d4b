"""Adjustments of a rule's log-likelihood ratio for clustered rows, such as a patient's visits."""

import math

import numpy as np
import pandas as pd

from mars_mlflow.data.groups import MAX_GROUP_FRACTION, MIN_GROUPS
from mars_mlflow.data.predictions import Mask

_TILTS = np.geomspace(1e-4, 20, 60)[:, None]


def compute_chernoff_exponent(is_covered: Mask, is_hit: Mask, groups: np.ndarray) -> float:
    """Return the Chernoff exponent of a rule's excess hits, under random group effects.

    Under the null, each group's hit rate is drawn from the rates of all groups. The exponent is on
    the scale of a log-likelihood ratio. Within-group contrasts count per row and between-group
    contrasts per group, so it holds for any number of groups. Arguments are those of
    `estimate_variance_inflation`.

    >>> patients, visits = np.divmod(np.arange(400), 100)
    >>> rules = patients < 2, visits < 50
    >>> [round(compute_chernoff_exponent(x, x, patients)) for x in rules]
    [2, 270]
    """
    singleton_codes = groups.max() + 1 + np.arange(len(groups))
    groups = pd.factorize(np.where(groups < 0, singleton_codes, groups))[0]
    counts = np.column_stack([np.bincount(groups, x) for x in (None, is_covered, is_hit)])
    shape = (int(counts.max()) + 1,) * 3  # Flat indices sort faster than rows.
    keys = np.ravel_multi_index(counts.T.astype(int), shape)
    unique_keys, multiplicities = np.unique(keys, return_counts=True)
    sizes, covered, hits = np.unravel_index(unique_keys, shape)
    rate, coverage = hits / sizes, covered / sizes

    # Bessel's correction: estimating a group's rate uses one degree of freedom.
    tilts = _TILTS * np.sqrt(sizes / np.maximum(sizes - 1, 1))
    within = covered * np.log1p(rate * np.expm1(tilts * (1 - coverage)))
    within += (sizes - covered) * np.log1p(rate * np.expm1(-tilts * coverage))

    # Rates are resampled as z-scores, since those of small groups vary more.
    deviation = rate - is_hit.mean()
    noise = multiplicities @ (hits * (1 - rate)) / max(1, len(groups) - len(counts))
    variance = max(0, multiplicities @ (sizes * deviation**2 - noise) / len(groups))
    std = np.sqrt(variance + noise / sizes)
    z_scores = deviation / std - np.average(deviation / std, weights=multiplicities)
    z_scores = (z_scores * math.sqrt(len(counts) / max(1, len(counts) - 1))).round(2)
    z_scores, inverse = np.unique(z_scores, return_inverse=True)
    probabilities = np.bincount(inverse, multiplicities) / len(counts)
    coefficients = _TILTS * sizes * (coverage - is_covered.mean()) * std
    peak = np.maximum(coefficients * z_scores[0], coefficients * z_scores[-1])  # For log-sum-exp.
    exponents = coefficients[..., None] * z_scores - peak[..., None]
    between = peak + np.log(np.exp(exponents) @ probabilities)

    excess_hits = is_hit[is_covered].sum() - is_covered.sum() * is_hit.mean()
    return float(max(0, (_TILTS[:, 0] * excess_hits - (within + between) @ multiplicities).max()))


def estimate_variance_inflation(is_covered: Mask, is_hit: Mask, groups: np.ndarray) -> float:
    """Estimate a rule's design effect from the intraclass correlation; 1 if that is insignificant.

    The between-group variance comes from successive differences (von Neumann's estimator). So if
    `groups` are a column's sorted values, a trend or step in it is not taken for a group effect.

    Args:
        is_covered: Shape (rows,): the rows that satisfy the rule; some, but not all.
        is_hit: Shape (rows,).
        groups: Shape (rows,): group codes from 0, or -1 for a row in no group.

    >>> patients = np.arange(1000) // 5
    >>> round(estimate_variance_inflation(patients < 50, patients % 2 == 0, patients))
    5
    >>> estimate_variance_inflation(patients < 50, np.arange(1000) % 5 == 0, patients)
    1.0
    """
    residuals = is_hit - np.where(is_covered, is_hit[is_covered].mean(), is_hit[~is_covered].mean())
    sizes = np.bincount(groups + 1)
    is_group = (sizes > 0) & (sizes <= MAX_GROUP_FRACTION * len(groups))
    is_group[0] = False
    sizes = sizes[is_group]
    if len(sizes) < MIN_GROUPS or not residuals.any():
        return 1.0

    def sum_by_group(values: np.ndarray) -> np.ndarray:
        return np.bincount(groups + 1, values)[is_group]

    variance = sum_by_group(residuals**2).sum() / sizes.sum()
    weights = 1 / (1 / sizes[1:] + 1 / sizes[:-1])
    between_variance = np.mean(weights * np.diff(sum_by_group(residuals) / sizes) ** 2)
    relative_error = math.sqrt(3 / len(sizes))  # Of the variance ratio, for independent rows.
    if between_variance <= variance * (1 + 2 * relative_error) or weights.mean() <= 0.5:
        return 1.0
    # Conservative by one standard error, since few groups estimate their variance poorly.
    correlation = (between_variance * (1 + relative_error) / variance - 1) / (
        2 * weights.mean() - 1
    )
    centred = is_covered - is_covered.mean()
    cross_products = (sum_by_group(centred) ** 2 - sum_by_group(centred**2)).sum() / (
        centred**2
    ).sum()
    return float(max(1, 1 + min(1, correlation) * cross_products))
