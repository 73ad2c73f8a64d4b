"""Quantile bin edges for numbers and dates: round values that disclose no rare value."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

MIN_ROWS = 10
"""The minimum support of a rule or segment. Values in fewer rows are private."""

# In seconds, since nanoseconds end in the year 2262.
_EPOCH = pd.Timestamp(0).as_unit("s")
_DAY = pd.Timedelta(np.timedelta64(1, "D")).as_unit("s")


@dataclass(frozen=True)
class BinEdge:
    value: float
    text: str


def to_numeric(column: pd.Series) -> np.ndarray:
    """Return numbers, or dates as days since the epoch, with NaN for missing values."""
    if column.dtype.kind == "M":
        column = (column.dt.tz_localize(None) - _EPOCH) / _DAY
    # Cast to float64, a float32 2.3 would be below an edge at 2.3.
    return column.to_numpy(np.float32 if column.dtype == np.float32 else float, na_value=np.nan)


def find_bin_edges(
    column: pd.Series, bin_count: int, *, tolerance: float = 0.025, rows: np.ndarray | None = None
) -> list[BinEdge]:
    """Return ascending edges that split `rows` into about equal bins, closed on the left.

    Rounding may move an edge past the fraction `tolerance` of the rows.

    >>> [edge.text for edge in find_bin_edges(pd.Series(np.arange(1000) + 0.37), 4)]
    ['250', '500', '750']
    """
    all_values = to_numeric(column)
    values = all_values if rows is None else all_values[rows]
    values = np.sort(values[np.isfinite(values)])
    if len(values) < 2 * MIN_ROWS:
        return []
    max_shift = max(MIN_ROWS // 2, int(tolerance * len(values)))
    sorted_values = np.sort(all_values)
    edges = {
        _round_edge(*window, sorted_values)
        for window in _generate_edge_ranges(values, bin_count, max_shift)
    }
    return [
        BinEdge(edge, _format_edge(edge, column))
        for edge in sorted(x for x in edges if x is not None)
    ]


def _generate_edge_ranges(
    values: np.ndarray, bin_count: int, max_shift: int
) -> Iterator[tuple[float, float, float]]:
    """Yield (exclusive minimum, quantile, inclusive maximum) for each edge."""
    for bin_index in range(1, bin_count):
        index = len(values) * bin_index // bin_count
        low, quantile, high = values.take(
            [index - max_shift, index, index + max_shift], mode="clip"
        )
        past_low = values.take(values.searchsorted(low, "right") + MIN_ROWS // 2, mode="clip")
        if low < past_low:
            yield low, quantile, max(high, past_low)
        # A frequent value, such as 0, also gets an edge on its other side.
        if low == high and low > values[0]:
            yield values[values.searchsorted(low) - 1], low, low


def _round_edge(
    low: float, quantile: float, high: float, sorted_values: np.ndarray
) -> float | None:
    """Return the edge in (low, high] with the fewest digits, and of those the nearest."""
    for step, digits in _generate_steps(max(abs(low), abs(high))):
        below = math.floor(float(quantile) / step)
        multiples = [round(n * step, digits) for n in range(below, below + 3)]
        if candidates := [edge for edge in multiples if low < edge <= high]:
            return _avoid_rare_value(
                min(candidates, key=lambda edge: abs(edge - quantile)), step, sorted_values
            )
    return None


def _avoid_rare_value(edge: float, size: float, sorted_values: np.ndarray) -> float | None:
    """Return `edge`; if it equals a rare value, a lower edge that gives the same partition."""
    value = sorted_values.dtype.type(edge)
    first, end = sorted_values.searchsorted(value), sorted_values.searchsorted(value, "right")
    if not 0 < end - first < MIN_ROWS:
        return edge
    previous = sorted_values[first - 1]
    lower = (round(edge - step, digits) for step, digits in _generate_steps(size / 10))
    return next((x for x in lower if previous < x < edge), None)


def _generate_steps(size: float) -> Iterator[tuple[float, int]]:
    """Yield rounding steps (10, 5, 1, 0.5...) from about `size` down, with their decimal places."""
    coarsest = min(math.ceil(math.log10(size)), 300)
    for power in range(coarsest, max(coarsest - 14, -300), -1):
        yield 10.0**power, -power
        yield 10.0**power / 2, 1 - power


def _format_edge(edge: float, column: pd.Series) -> str:
    if column.dtype.kind == "M":
        timestamp = np.datetime64(round(edge * _DAY.total_seconds()), "s")
        return str(timestamp).replace("T", " ").removesuffix(" 00:00:00")
    return f"{edge:.15g}"
