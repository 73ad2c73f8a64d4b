"""Validate per-row weights, counts and costs."""

import math

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mars_mlflow.errors import MarsError

type Weights = NDArray[np.float64] | NDArray[np.int64]

MAX_TOTAL_COUNT = 2**50
_SIGNIFICANT_BITS = 50
"""Leaves 3 of a float's 53 bits for sums that count a row several times."""
_TOTAL_WEIGHT_RANGE = 1e-50, 1e50
"""Within it, the fourth power of a sum, as in the MCC, is a finite, nonzero float."""


def validate_weights(values: pd.Series, ids: pd.Index, parameter: str) -> NDArray[np.float64]:
    """Convert `values`, in the order of `ids`, to floats.

    Raises:
        MarsError: If a value is not a finite number of 0 or more, or if all are 0.
    """
    is_numeric = pd.api.types.is_numeric_dtype(values)
    numbers = values if is_numeric else pd.to_numeric(values.astype(object), errors="coerce")
    weights = numbers.to_numpy(np.float64, na_value=np.nan)
    is_valid = np.isfinite(weights) & (weights >= 0)
    _validate_rows(values, ids, parameter, is_valid, "a finite number of 0 or more")
    low, high = _TOTAL_WEIGHT_RANGE
    if not low <= (total := weights.sum()) <= high:
        problem = f"sums to {total:g}. Rescale it to a sum in [{low:g}, {high:g}]"
        problem = problem if total else "is 0 in every row. At least one value must be positive"
        raise MarsError(f"{_describe_source(values, parameter)} {problem}.")
    return weights


def validate_counts(values: pd.Series, ids: pd.Index, parameter: str) -> NDArray[np.int64]:
    """Like `validate_weights`, for integers."""
    counts = validate_weights(values, ids, parameter)
    requirement = "an integer (fractions are sample weights)"
    _validate_rows(values, ids, parameter, counts == counts.round(), requirement)
    if (total := counts.sum()) > MAX_TOTAL_COUNT:
        raise MarsError(
            f"{_describe_source(values, parameter)} must sum to at most {MAX_TOTAL_COUNT:,}; "
            f"got {total:g}."
        )
    return counts.astype(np.int64)


def quantize_weights(weights: Weights) -> Weights:
    """Round to multiples of a power of 2, about 1e-15 of the total, so that all sums are exact.

    A sum then does not depend on the row order, and the difference of equal sums is exactly 0.

    >>> a, b, c = quantize_weights(np.array([0.1, 0.2, 0.3]))
    >>> bool((a + b) + c == a + (b + c))
    True
    """
    if weights.dtype.kind != "f":
        return weights
    step = math.ldexp(1, math.frexp(weights.sum())[1] - _SIGNIFICANT_BITS)
    return np.rint(weights / step) * step


def _describe_source(values: pd.Series, parameter: str) -> str:
    return parameter if values.name in (None, parameter) else f'{parameter} ("{values.name}")'


def _validate_rows(
    values: pd.Series, ids: pd.Index, parameter: str, is_valid: np.ndarray, requirement: str
) -> None:
    if not is_valid.all():
        index = int(is_valid.argmin())
        value = values.iloc[index]
        description = "a missing value" if pd.isna(value) is True else f'"{value}"'
        raise MarsError(
            f"{_describe_source(values, parameter)} must be {requirement}; got {description} at "
            f"id {ids[index]} ({np.count_nonzero(~is_valid):,} of {len(ids):,} rows are invalid). "
            "Correct or remove those rows."
        )
