"""Calendar periods: days, ISO weeks and months of timestamps in UTC."""

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

type Dates = NDArray[np.datetime64]

_UNITS = {"day": "D", "week": "W", "month": "M", "year": "Y"}
_LABEL_FORMATS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m", "year": "%Y"}
_MONDAY_TO_THURSDAY = np.timedelta64(3, "D")
"""NumPy's weeks start on Thursday, like the epoch."""


def to_naive_utc(times: pd.Series) -> pd.Series:
    """Convert dates or timestamps to `datetime64[us]`. Those without a time zone are in UTC."""
    values = pa.array(times).cast(pa.timestamp("us"), safe=False).to_numpy(zero_copy_only=False)
    return pd.Series(values, times.index, name=times.name)


def compute_period_ordinals(times: Dates, period: str) -> NDArray[np.int64]:
    """Return the number of periods between the epoch and each of `times`, which has no NaT."""
    shifted = times + _MONDAY_TO_THURSDAY if period == "week" else times
    return shifted.astype(f"datetime64[{_UNITS[period]}]").astype(np.int64)


def encode_periods(times: pd.Series, period: str) -> tuple[NDArray[np.intp], pd.DatetimeIndex]:
    """Return each row's code, -1 if its time is missing, and the ascending start of each period.

    Times with a time zone are converted to UTC. Periods without rows have no code.

    >>> times = pd.to_datetime(pd.Series(["2026-01-05", None, "2026-01-04"]))
    >>> codes, starts = encode_periods(times, "week")
    >>> codes.tolist(), format_periods(starts, "week")
    ([1, -1, 0], ['2026-W01', '2026-W02'])
    """
    values = to_naive_utc(times).to_numpy()
    codes, is_present = np.full(len(values), -1), ~np.isnat(values)
    ordinals = compute_period_ordinals(values[is_present], period)
    codes[is_present], distinct = pd.factorize(ordinals, sort=True)
    starts = distinct.astype(f"datetime64[{_UNITS[period]}]").astype("datetime64[s]")
    return codes, pd.DatetimeIndex(starts - _MONDAY_TO_THURSDAY if period == "week" else starts)


def format_periods(starts: pd.DatetimeIndex, period: str) -> list[str]:
    """Return the ISO 8601 name of each period: `2026-01-05`, `2026-W02` or `2026-01`."""
    return starts.strftime(_LABEL_FORMATS[period]).tolist()
