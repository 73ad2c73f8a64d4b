"""A gate over the rounds of a sample: each round's error rate, and the size of the next one."""

import math
from collections.abc import Mapping

import numpy as np
import scipy

from mars_mlflow.comparison.gates.noninferiority import ALPHA, get_sign, round_up_count
from mars_mlflow.comparison.gates.status import ERROR_RATE
from mars_mlflow.data.sampling.design import SampleDesign
from mars_mlflow.metrics.binomial import Floats
from mars_mlflow.metrics.paired_intervals import Change
from mars_mlflow.metrics.sampling_error import SamplingError

_FIRST_ROUND_FRACTION = 0.7
_POWER = 0.8
_Z_SCORES = np.linspace(-2, 2, 41)
"""The plausible true changes, in standard errors from a round's estimates."""
_FAIL_TEST_FRACTION = 0.2
"""The part of the error rate that the gate's weakest overall test gets."""
_FAIL_Z_FACTOR = 1.2
"""The exact test on effective counts needs about this multiple of a normal test's z-score."""
_MIN_FACTOR, _FACTOR_STEP = 1.5, 1.1
"""A smaller extension would gain less precision than the next round's lower alpha takes."""


def compute_spent_fraction(design: SampleDesign | None, further_rounds: int = 0) -> float:
    """Return the fraction of each error rate that a round may use: 70%, 21%, 6.3% and so on.

    The fractions sum to 1, so no number of rounds inflates an error rate (alpha spending).
    """
    if design is None:
        return 1.0
    earlier_round_count = design.round_count + further_rounds - 1
    return _FIRST_ROUND_FRACTION * (1 - _FIRST_ROUND_FRACTION) ** earlier_round_count


def estimate_required_labels(
    design: SampleDesign, changes: Mapping[str, Change], margin: float
) -> int | None:
    """Return the total of labels at which the next round has 80% power to pass or fail `changes`.

    That holds for every plausible true change that labels can decide. Return None if even the
    labels of all rows would probably leave the gate inconclusive.
    """
    labeled_count, fraction = design.labeled_count, compute_spent_fraction(design, 1)
    available = sum(design.stratum_sizes[: None if design.covers_unflagged_rows else -1])
    if labeled_count >= available:
        return None
    # If this round's changes were decisive, then a limit or a lack of rows left it open.
    if not _predict_decision(changes, margin, compute_spent_fraction(design), 1).mean() < 0.5:
        return min(available, 2 * labeled_count)
    is_decidable = _predict_decision(changes, margin, fraction, math.inf) > 0.5
    if np.average(is_decidable, weights=np.exp(-(_Z_SCORES**2) / 2)) < 0.5:
        return None
    factor = _MIN_FACTOR
    while factor * labeled_count < available and np.any(
        _predict_decision(changes, margin, fraction, factor)[is_decidable] < _POWER
    ):
        factor *= _FACTOR_STEP
    return min(available, labeled_count + round_up_count((factor - 1) * labeled_count))


def _predict_decision(
    changes: Mapping[str, Change], margin: float, spent_fraction: float, factor: float
) -> Floats:
    """Return the probability that a sample `factor` times as large passes or fails, by true change.

    The further labels remove a part of this sample's error, and add noise of their own.
    """
    pass_z_score = -scipy.special.ndtri(spent_fraction * ALPHA)
    fail_z_score = -scipy.special.ndtri(spent_fraction * ERROR_RATE * _FAIL_TEST_FRACTION)
    fail_z_score *= _FAIL_Z_FACTOR
    all_pass, none_fails = np.ones((2, len(_Z_SCORES)))
    for name, change in changes.items():
        current, variance = change.sampling_error, change.variance + change.prior_variance
        if name == "roc_auc":  # Its variance is not split into two parts.
            current, variance = SamplingError(variance, variance), 0
        error, sign = current.rescale(factor), get_sign(name)
        current_error = max(float(current.compute_margin(1)), 1e-12)
        remaining_fraction = min(1, float(error.compute_margin(1)) / current_error) ** 2
        values = change.value + sign * _Z_SCORES * current_error * (1 - remaining_fraction)
        worst, best = (
            sign * (values + error.compute_margin(sign * z, variance))
            for z in (-pass_z_score, fail_z_score)
        )
        deviation = current_error * math.sqrt(remaining_fraction * (1 - remaining_fraction)) + 1e-12
        all_pass *= scipy.special.ndtr(np.minimum(worst + margin, best) / deviation)
        none_fails *= scipy.special.ndtr(best / deviation)
    return 1 - none_fails + all_pass
