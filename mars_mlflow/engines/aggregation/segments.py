"""Assign a log's rows to the segments of a metadata column, or to calendar periods.

The driver applies the rules of `build_segments` to the column's distinct values, and the engine
looks each row up. A column with too many distinct numbers is cut at the quartiles of a sample.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from mars_mlflow.comparison.reasons.bin_edges import MIN_ROWS, to_numeric
from mars_mlflow.comparison.reasons.segments import (
    MAX_CATEGORIES,
    MISSING,
    OTHER,
    build_segments,
    find_segment_edges,
)
from mars_mlflow.data.periods import encode_periods, format_periods
from mars_mlflow.data.predictions import Predictions
from mars_mlflow.data.testset import TestSet
from mars_mlflow.engines.aggregation.log_queries import LogQueries
from mars_mlflow.engines.backends.engine import Frame
from mars_mlflow.engines.prediction_log import ID
from mars_mlflow.io.metadata_types import convert_metadata_types

_KEY = "segment_key"
_SECONDS_PER_DAY = 86_400.0
_MAX_COPIES = 400_000
"""With `MIN_ROWS` copies of each distinct value, still below `MAX_EXPANDED_ROWS`."""

type _AddKey = Callable[[Frame], Frame]
"""Adds the column `_KEY`, the value that determines a row's segment."""


@dataclass(frozen=True, eq=False)
class Segmentation:
    conditions: Sequence[str]
    """The end of each segment's name, such as `=F` or `<30`."""
    add_codes: Callable[[Frame, str], Frame]
    """Adds a column of this name: an index into `conditions`, or -1 for no segment."""


@dataclass(frozen=True, eq=False)
class ColumnValues:
    """The most frequent keys of a metadata column, with their row counts."""

    queries: LogQueries
    add_key: _AddKey
    keys: pa.ChunkedArray
    values: pd.Series
    """The parsed `keys`, under the column's name."""
    counts: np.ndarray

    @property
    def is_complete(self) -> bool:
        return len(self.counts) < self.queries.limits.segment_values

    def to_segmentation(self) -> Segmentation:
        """Return the segments that `build_segments` gives on all rows."""
        name, queries = str(self.values.name), self.queries
        if not self.is_complete and self.values.dtype.kind in "iufM":
            return self._cut_at_quartiles()
        copies = np.ceil(self.counts * min(1, _MAX_COPIES / self.counts.sum())).astype(np.int64)
        # A value that can be a segment by itself keeps enough copies for one.
        is_binned = self.values.dtype.kind in "iuf" and self.values.count() > MAX_CATEGORIES
        min_copies = self.counts.clip(max=MIN_ROWS) * (self.values.isna() | (not is_binned))
        copies = np.maximum(copies, min_copies.to_numpy())
        codes = np.full(len(copies), -1)
        test_set = TestSet(
            pd.RangeIndex(len(codes)),
            np.zeros_like(codes),
            metadata=self.values.to_frame(),
            counts=copies,
            time_column=queries.time_column,
            period=queries.period,
        )
        segments = build_segments(Predictions(test_set, (), (), (), codes[None][:0], {}), [name])
        for code, segment in enumerate(segments):
            codes[segment.rows] = code
        return self._look_up([x.name.removeprefix(name) for x in segments], codes)

    def to_periods(self) -> tuple[Segmentation, pd.DatetimeIndex]:
        """Return a segment for every calendar period, however small, and the periods' starts."""
        period = str(self.queries.period)
        codes, starts = encode_periods(self.values, period)
        return self._look_up([f"={x}" for x in format_periods(starts, period)], codes), starts

    def _look_up(self, conditions: list[str], codes: np.ndarray) -> Segmentation:
        is_null = self.keys.is_null().to_numpy()
        null_code = int(next(iter(codes[is_null]), -1))
        other_code = conditions.index(f"={OTHER}") if f"={OTHER}" in conditions else -1
        table = pa.table({_KEY: self.keys, "segment_code": codes}).filter(~is_null)
        lookup = self.queries.send(table.filter(table["segment_code"].to_numpy() != other_code))

        def add_codes(frame: Frame, name: str) -> Frame:
            frame = self.add_key(frame).join(lookup, on=_KEY, how="left")
            missing = nw.when(nw.col(_KEY).is_null()).then(nw.lit(null_code))
            code = missing.otherwise(nw.col("segment_code").fill_null(other_code))
            return frame.with_columns(code.alias(name)).drop(_KEY, "segment_code")

        return Segmentation(conditions, add_codes)

    def _cut_at_quartiles(self) -> Segmentation:
        log, size = self.queries.log, self.queries.limits.sample_rows
        frame = log.engine.add_uniform(self.add_key(log.frame), "uniform", [ID])
        frame = frame.filter(nw.col("uniform") < size / log.row_count).select(_KEY)
        column = self.queries.collect(frame, 2 * size)[_KEY]
        is_time = self.values.dtype.kind == "M"
        edges, conditions = find_segment_edges(_to_times(column) if is_time else column)
        to_float = np.float32 if column.dtype == np.float32 else float
        is_above = [(nw.col(_KEY) >= float(to_float(x.value))).cast(nw.Int32) for x in edges]
        has_missing = self.counts[self.keys.is_null().to_numpy()].sum() >= MIN_ROWS
        conditions = [*(conditions or [f"={OTHER}"]), *[f"={MISSING}"] * int(has_missing)]
        missing = nw.when(nw.col(_KEY).is_null()).then(len(conditions) - 1 if has_missing else -1)
        code = missing.otherwise(nw.sum_horizontal(nw.lit(0), *is_above))
        return Segmentation(
            conditions, lambda x, name: self.add_key(x).with_columns(code.alias(name)).drop(_KEY)
        )


def collect_column_values(queries: LogQueries, name: str) -> ColumnValues:
    """Count the values of the metadata column `name`; of a column of times, the days in UTC."""
    log, source = queries.log, queries.log.metadata_columns[name]
    dtype, key = log.frame.collect_schema()[source], nw.col(source)
    if dtype not in (nw.Datetime, nw.Date):
        key = key.cast(nw.Float64) if dtype == nw.Decimal else key
        key = key.fill_nan(None) if dtype.is_float() else key
        column = _count_keys(queries, name, lambda x: x.with_columns(key.alias(_KEY)))
        if not column.is_complete:
            return column
        return replace(column, values=convert_metadata_types(column.values.to_frame())[name])

    def add_time(frame: Frame, part: nw.Expr) -> Frame:
        return log.engine.convert_times(frame, source, _KEY).with_columns(part.alias(_KEY))

    time = nw.col(_KEY).dt
    days = _count_keys(queries, name, partial(add_time, part=time.date()))
    if name == queries.time_column or days.values.count() != 1:
        return days
    # Within one day, the key is in the unit of `BinEdge.value`: days since the epoch.
    seconds = time.hour().cast(nw.Int64) * 3600 + time.minute().cast(nw.Int64) * 60 + time.second()
    first_day = float(to_numeric(days.values.dropna())[0])
    times = _count_keys(
        queries, name, partial(add_time, part=seconds / _SECONDS_PER_DAY + first_day)
    )
    return replace(times, values=_to_times(times.values))


def _count_keys(queries: LogQueries, name: str, add_key: _AddKey) -> ColumnValues:
    frame = add_key(queries.log.frame).with_columns(copies=queries.count)
    if queries.is_weighted:
        frame = frame.filter(queries.weight > 0)
    frame = frame.group_by(_KEY).agg(nw.col("copies").sum().cast(nw.Int64))
    frame = frame.with_columns(is_null=nw.col(_KEY).is_null())
    frame = frame.sort("is_null", "copies", _KEY, descending=[True, True, False])
    table = queries.collect_arrow(frame, queries.limits.segment_values)
    values = table[_KEY].to_pandas(date_as_object=False).rename(name)
    return ColumnValues(queries, add_key, table[_KEY], values, table["copies"].to_numpy())


def _to_times(days: pd.Series) -> pd.Series:
    return (days.astype(float) * _SECONDS_PER_DAY).round().astype("datetime64[s]")
