"""Parse the column that `time_column` names, and add it to the metadata."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from mars_mlflow.data.labels import quote_names
from mars_mlflow.data.periods import to_naive_utc
from mars_mlflow.data.testset import RowColumns
from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.io.datasets.columns import ParsedColumn
from mars_mlflow.io.datasets.time_column import read_times
from mars_mlflow.io.formats.column_formats import read_column
from mars_mlflow.io.formats.column_names import find_column_name
from mars_mlflow.option_fields import Options, get_values
from mars_mlflow.options import DEFAULT_PERIOD, PERIODS, TimeOptions
from mars_mlflow.runtime.parsing.text_columns import is_full_match
from mars_mlflow.runtime.parsing.values import (
    clean_text,
    map_distinct_values,
    normalize_column_name,
)

_SAMPLE_SIZE = 200
_COMPACT_FORMATS = {
    6: "%Y%m",
    8: "%Y%m%d",
    10: "%Y%m%d%H",
    12: "%Y%m%d%H%M",
    14: "%Y%m%d%H%M%S",
}
"""By the number of digits."""
_MIN_EPOCH_SECONDS, _MAX_EPOCH_SECONDS = 631_152_000, 4_102_444_800
"""The years 1990 to 2099. In this range, the magnitude of a Unix time determines its unit."""


def resolve_period(options: Options) -> str:
    """Return the validated `period` of `options`, or its default."""
    values = get_values(options, TimeOptions)
    period = values.get("period", DEFAULT_PERIOD)
    if period not in PERIODS:
        raise MarsError(
            f"period must be one of {quote_names(PERIODS)}; got {period!r}. To correct it, ",
            Fix(period=DEFAULT_PERIOD),
            ".",
        )
    if "period" in values and "time_column" not in values:
        raise MarsError(
            f"period={period!r} requires a column of dates or timestamps. To name it, ",
            Fix(time_column=Placeholder("COLUMN")),
            ".",
        )
    return str(period)


def assign_time_role(columns: RowColumns, options: Options) -> RowColumns:
    """Put the parsed time column in the metadata. `columns.times` takes precedence over it."""
    period, requested = resolve_period(options), getattr(options, "time_column", None)
    if requested is None:
        return columns
    metadata, times = columns.metadata, columns.times
    names = [] if metadata is None else list(metadata)
    key = normalize_column_name(requested)
    name = requested if requested in names else find_column_name(names, [key])
    if times is None:
        if metadata is None or name is None:
            raise MarsError(
                f"time_column={requested!r} not found; available metadata columns: "
                f"{quote_names(names, 30) or 'none'}. For a table that has it, ",
                Fix(data=Placeholder("TABLE")),
                ".",
            )
        times = parse_times(metadata[name])
    name = name or str(times.name)
    note = describe_periods(name, period, times.isna().sum(), len(times))
    metadata = pd.DataFrame() if metadata is None else metadata.copy(deep=False)
    metadata[name] = times.array
    notes = (*columns.notes, note)
    return replace(columns, metadata=metadata, time_column=name, period=period, notes=notes)


def describe_periods(time_column: str, period: str, missing_count: int, row_count: int) -> str:
    note = f'Periods are calendar {period}s of "{time_column}", in UTC.'
    if missing_count:
        note += f" {missing_count:,} of the {row_count:,} rows have no valid time and no period."
    return note


def parse_times(values: pd.Series) -> pd.Series:
    """Parse dates, timestamps, ISO weeks or Unix times as naive timestamps in UTC.

    Raises:
        MarsError: If `values` are not times, or have more than one interpretation.

    >>> [str(parse_times(pd.Series([x]))[0]) for x in ("2026-01-05T00:30+01:00", 1767571200)]
    ['2026-01-04 23:30:00', '2026-01-05 00:00:00']
    """
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.start_time
    times = values if values.dtype.kind == "M" else _parse_iso_times(values)
    if times is None:
        times = map_distinct_values(values, lambda x: _parse_distinct_times(x.rename(values.name)))
    if times.dtype.kind != "M" or not times.count():
        # An invalid value among valid ones tends to sort first or last.
        extremes = values.dropna().astype("str").agg(["min", "max"]).dropna().unique()
        example = " to ".join(f'"{x[:40]}"' for x in extremes) or "no value"
        raise MarsError(
            f'time_column="{values.name}" must hold dates, timestamps or Unix times; got '
            f"{example}. Save them as YYYY-MM-DD; or to use the values as segments, unset "
            "time_column and ",
            Fix(by=str(values.name)),
            ".",
        )
    return to_naive_utc(times)


def _parse_iso_times(values: pd.Series) -> pd.Series | None:
    """Cast ISO 8601 text with Arrow, which is much faster than inferring a format; else None."""
    for zone in (None, "UTC") if isinstance(values.dtype, pd.StringDtype) else ():
        with suppress(ValueError):
            dtype = pd.ArrowDtype(pa.timestamp("us", zone))
            for part in (values.head(_SAMPLE_SIZE), values):  # A failing cast of all is slow.
                times = pa.array(clean_text(part)).cast(dtype.pyarrow_dtype)
            return pd.Series(times, values.index, dtype, values.name)
    return None


def _parse_distinct_times(values: pd.Series) -> pd.Series:
    """Return timestamps, or else values of another dtype."""
    is_numeric = values.dtype.kind in "iuf"
    present = values if is_numeric else clean_text(values).dropna()
    if present.empty:
        return values
    if not is_numeric and is_full_match(present, r"\d{4}-?W\d\d").all():
        mondays = present.str.replace("-", "") + "1"
        return pd.to_datetime(mondays, format="%GW%V%u", errors="coerce").reindex(values.index)
    column = ParsedColumn(present, *read_column(present, "."))
    # Only short numbers can be dates with the year last, and testing them as text is slow.
    is_long_number = column.format.kind == "number" and column.parsed.min() >= 1e8
    times = column.parsed if is_long_number else read_times(column)
    if times.dtype.kind == "f" and times.count():
        times = _parse_numeric_times(times.dropna())
    return times.reindex(values.index)


def _parse_numeric_times(numbers: pd.Series) -> pd.Series:
    """Parse compact dates such as 20260105, or Unix times. Return other `numbers` unchanged."""
    low, high = numbers.min(), numbers.max()
    candidates = [
        (numbers / scale).floordiv(1).astype(np.int64).astype("datetime64[s]")
        for scale in (1, 10**3, 10**6, 10**9)
        if _MIN_EPOCH_SECONDS * scale <= low and high < _MAX_EPOCH_SECONDS * scale
    ]
    digits = f"{low:.0f}"
    is_compact = digits[:2] in ("19", "20") and len(digits) == len(f"{high:.0f}")
    if is_compact and len(digits) in _COMPACT_FORMATS and (numbers % 1 == 0).all():
        with suppress(ValueError):
            text = numbers.astype(np.int64).astype("str")
            candidates.append(pd.to_datetime(text, format=_COMPACT_FORMATS[len(digits)]))
    if len(candidates) > 1:
        raise MarsError(
            f'In time_column="{numbers.name}", {digits} may be a Unix time or YYYYMMDDHH. Save the '
            "times as YYYY-MM-DD HH:MM."
        )
    return candidates[0] if candidates else numbers
