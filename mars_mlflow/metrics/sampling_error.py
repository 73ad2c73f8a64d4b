"""The error of a total that is estimated from a stratified sample of a finite table.

It adds to the error that the fully labeled table would have, as in two-phase sampling.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mars_mlflow.data.id_lookup import Indices
from mars_mlflow.data.sampling.design import SampleDesign
from mars_mlflow.metrics.binomial import Floats


class SamplingError(NamedTuple):
    """Each field has a value per total. All are 0 if every row of the sampled strata is labeled."""

    variance: Floats | float = 0.0
    uncorrected_variance: Floats | float = 0.0
    """Without the finite-population correction: the part that is inverse to the sample size."""
    shift_down: Floats | float = 0.0
    """How far one more labeled row could lower the total, in the stratum where it does most."""
    shift_up: Floats | float = 0.0

    def compute_margin(self, z_score: float, other_variance: float = 0) -> Floats:
        """Return the signed distance to the bound at `z_score`, which is negative for a lower one.

        The sample gets one adverse pseudo-row. As in the Clopper-Pearson interval, that allows for
        skew, and for outcomes that a stratum's sample happens to lack.
        """
        shift = self.shift_up if z_score > 0 else -self.shift_down
        return np.asarray(shift + z_score * np.sqrt(other_variance + self.variance + shift**2))

    def rescale(self, factor: float) -> SamplingError:
        """Predict the error of a sample that is `factor` times as large."""
        uncorrected = self.uncorrected_variance / factor
        variance = np.maximum(0, self.variance + uncorrected - self.uncorrected_variance)
        return SamplingError(
            variance, uncorrected, self.shift_down / factor, self.shift_up / factor
        )


def estimate_sampling_error(
    design: SampleDesign, strata: Indices, values: Floats, alternatives: Sequence[Floats]
) -> SamplingError:
    """Estimate the error of the sum of weighted `values`, shape (..., rows), on the last axis.

    Args:
        design: The design. Its labeled rows that are not in `values` count as 0.
        strata: The stratum of each row.
        values: Each row's term of the sum.
        alternatives: What `values` would be with each other true label.
    """
    if not len(strata):
        return SamplingError(*np.zeros((4, *values.shape[:-1])))
    order = strata.argsort(kind="stable")
    indices, starts = np.unique(strata[order], return_index=True)

    def reduce_by_stratum(function: np.ufunc, array: Floats) -> Floats:
        return function.reduceat(array[..., order], starts, axis=-1)

    counts = design.labeled_counts[indices]
    corrections = 1 - counts / np.take(design.stratum_sizes, indices)
    means = reduce_by_stratum(np.add, values) / counts
    squares = reduce_by_stratum(np.add, values**2)
    # One row gives no deviation from a mean, so its own square is used.
    variances = (squares - (counts > 1) * counts * means**2).clip(min=0)
    variances *= counts / np.maximum(counts - 1, 1)
    outcomes = np.broadcast_arrays(values, *alternatives)
    scales = corrections * counts / (counts + 1)
    shifts = (
        means - reduce_by_stratum(np.minimum, np.minimum.reduce(outcomes)),
        reduce_by_stratum(np.maximum, np.maximum.reduce(outcomes)) - means,
    )
    return SamplingError(
        variances @ corrections,
        variances @ (corrections > 0),
        *((scales * x).max(axis=-1, initial=0) for x in shifts),
    )
