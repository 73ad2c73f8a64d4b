"""Detect duplicate rows by hashing their parsed values."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

# A row whose count exceeds both limits is a frequent value, not an accidental duplicate.
MAX_DUPLICATE_COUNT = 10
MAX_DUPLICATE_FRACTION = 0.01
_IGNORED_BITS = 16  # Parsers disagree on a number's last digits; this keeps about eleven.


def hash_rows(features: pd.DataFrame) -> NDArray[np.uint64]:
    """Return a 64-bit hash of each row, independent of the column order."""
    columns = {name: _quantize_floats(features[name]) for name in sorted(features)}
    return pd.util.hash_pandas_object(pd.DataFrame(columns), index=False).to_numpy()


def is_frequent(counts: NDArray[np.integer]) -> NDArray[np.bool_]:
    """Return which of the distinct rows' `counts` exceed both duplicate limits."""
    return np.asarray(counts > max(MAX_DUPLICATE_COUNT, MAX_DUPLICATE_FRACTION * counts.sum()))


def _quantize_floats(column: pd.Series) -> pd.Series:
    if column.dtype.kind != "f":
        return column
    numbers = column.to_numpy()
    bits = np.where(np.isnan(numbers), np.nan, numbers + 0.0).view(np.int64)  # One 0, one NaN.
    return pd.Series((bits + (1 << _IGNORED_BITS - 1)) >> _IGNORED_BITS, index=column.index)
