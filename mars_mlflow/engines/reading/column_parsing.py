"""Convert a lazy table's columns to ids, label codes, numbers, times and metadata.

The in-memory rule is applied to the distinct values. Where those are too many, the engine's cast
is used if it gives the same result on the sample.
"""

from collections.abc import Callable
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mars_mlflow.data.ids import INTEGER_ID, MAX_EXACT_FLOAT, encode_ids
from mars_mlflow.data.labels import MAX_CLASSES
from mars_mlflow.engines.backends.engine import Frame
from mars_mlflow.engines.backends.part_files import UnsupportedInputError
from mars_mlflow.engines.prediction_log import ID
from mars_mlflow.engines.queries import (
    COUNT,
    compute_scalars,
    count_values,
    count_where,
    map_values,
    sum_counts,
)
from mars_mlflow.engines.reading.lazy_table import LazyTable
from mars_mlflow.errors import MarsError
from mars_mlflow.io.formats.column_formats import infer_decimal_mark, read_numbers
from mars_mlflow.io.layouts.source_table import SourceTable
from mars_mlflow.io.metadata_types import convert_metadata_types
from mars_mlflow.io.time_role import parse_times
from mars_mlflow.runtime.parsing.values import find_unparsable_values

_MAX_UNPARSED_VALUES = 1_000
_MICROSECONDS_PER_UNIT = (10**6, 10**3, 1, 1e-3)


def build_id_expression(table: LazyTable, name: str) -> nw.Expr:
    """Return the ids of `encode_ids`: Int64 where that loses nothing, else text. Blank is null."""
    column = nw.col(table.columns[name])
    dtype = table.frame.collect_schema()[table.columns[name]]
    if dtype.is_integer() and dtype != nw.UInt64:
        return column.cast(nw.Int64)
    text = column.cast(nw.String).str.strip_chars()
    text = nw.when(text != "").then(text)
    if dtype.is_float():
        is_integer, integers = (
            (column.abs() <= MAX_EXACT_FLOAT) & (column == column.floor()),
            column,
        )
    else:
        is_integer, integers = (
            text.str.contains(f"^{INTEGER_ID}$"),
            text.str.replace_all(r"\.0+$", ""),
        )
    if encode_ids(table.sample.get_series(table.columns[name]).dropna().array).dtype != np.int64:
        return text
    (other_count,) = compute_scalars(table.engine, table.frame, count_where(~is_integer))
    return text if other_count else integers.cast(nw.Int64)


class ColumnParser:
    """Adds converted columns to `frame`, which has `ID` and the columns of `table`."""

    def __init__(self, table: LazyTable, source: SourceTable, frame: Frame) -> None:
        self.table, self.source, self.frame, self.engine = table, source, frame, table.engine
        self._schema = table.frame.collect_schema()
        self.value_counts: dict[str, pa.Table] = {}
        """As from `count_values`, for each column of codes."""
        self._unchecked: dict[str, str] = {}
        """The source's name of each column that was parsed from text."""

    def add_codes(self, name: str, output: str, codes: np.ndarray) -> None:
        """Give each value the code that it has in the sample, which has them all. -1 is null."""
        column = self.table.columns[name]
        rows = pa.table({column: self.table.sample.rows[column], output: codes.astype(np.int16)})
        keys, values = (x.combine_chunks() for x in rows.group_by([column, output]).aggregate([]))
        values = pa.array(values.to_numpy(), mask=values.to_numpy() < 0)
        self.frame = map_values(self.engine, self.frame, column, output, keys, values)
        counts = self.table.sample.value_counts[column]
        coded = counts.append_column(output, values.take(pc.index_in(counts[column], keys)))
        self.value_counts[output] = sum_counts(coded, output)

    def add_numbers(self, name: str, output: str, item_index: int | None = None) -> None:
        """Add Float64 values; for a column of lists, those at `item_index`."""
        column = self.table.columns[name]
        if item_index is not None:
            if not isinstance(self._schema[column], nw.List):
                raise UnsupportedInputError.build(
                    f'lists that are stored as text, in "{name}"', "Save a column for each class"
                )
            numbers = nw.col(column).list.get(item_index).cast(nw.Float64)
        elif self._schema[column] == nw.String:
            self.frame = self.engine.parse_numbers(self.frame, column, output)
            self._unchecked[output], numbers = name, nw.col(output)
            values = self.table.sample.get_series(column)
            expected = read_numbers(values, self.source.table).to_numpy(float, na_value=np.nan)
            if not np.allclose(pd.to_numeric(values, "coerce"), expected, equal_nan=True):
                raise _build_number_format_error(name)
        else:
            self.frame = self.frame.with_columns(nw.col(column).cast(nw.Float64).alias(output))
            return
        self.frame = self.frame.with_columns(nw.when(~numbers.is_nan()).then(numbers).alias(output))

    def validate_numbers(self) -> None:
        """Raise `MarsError` if text that `add_numbers` made null is not a missing-value marker."""
        columns = {output: self.table.columns[name] for output, name in self._unchecked.items()}
        failures = {x: nw.col(x).is_null() & ~nw.col(raw).is_null() for x, raw in columns.items()}
        if not failures:
            return
        counts = compute_scalars(self.engine, self.frame, *map(count_where, failures.values()))
        for output in (x for x, count in zip(failures, counts, strict=True) if count):
            name, rows = self._unchecked[output], self.frame.filter(failures[output])
            examples = rows.group_by(columns[output]).agg(nw.col(ID).min())
            distinct = self.engine.collect(examples, _MAX_UNPARSED_VALUES).to_pandas()
            values = distinct[columns[output]]
            numbers = read_numbers(values, self.source.table)
            if len(unparsable := find_unparsable_values(values, numbers)):
                raise MarsError(
                    f'Column "{name}" has "{unparsable.iloc[0][:60]}" at id '
                    f"{distinct[ID][unparsable.index[0]]}, which is not a number. Correct the "
                    "cell, or leave it empty."
                )
            if numbers.notna().any() or len(values) == _MAX_UNPARSED_VALUES:
                raise _build_number_format_error(name)

    def add_times(self, name: str, output: str) -> None:
        column = self.table.columns[name]
        if self._schema[column].is_temporal():
            self.frame = self.engine.convert_times(self.frame, column, output)
        elif not (
            self._map_distinct_values(name, output, parse_times)
            or self._cast_like(parse_times, name, output, checks_outliers=True)
        ):
            raise UnsupportedInputError.build(f'the times in "{name}"', "Save them in ISO 8601")

    def add_metadata(self, name: str, output: str, *, is_requested: bool) -> None:
        """Give a column the type that it has in memory. `is_requested` also merges its variants."""

        def convert_values(values: pd.Series) -> pd.Series:
            decimal = infer_decimal_mark(self.source.table)
            return convert_metadata_types(values.to_frame(name), decimal)[name]

        column = self.table.columns[name]
        dtype, values = self._schema[column], nw.col(column)
        if not dtype.is_temporal():
            expected = convert_values(self.table.sample.get_series(column))
            is_mapped = dtype == nw.String and is_requested
            if is_mapped and self._map_distinct_values(name, output, convert_values):
                return
            if expected.dtype.kind == "O":
                values = values if dtype == nw.Boolean else values.cast(nw.String)
            elif dtype == nw.String:
                if self._cast_like(convert_values, name, output, checks_outliers=is_requested):
                    return
                if is_requested:
                    raise _build_number_format_error(name)
        self.frame = self.frame.with_columns(values.alias(output))

    def _map_distinct_values(
        self, name: str, output: str, convert: Callable[[pd.Series], pd.Series]
    ) -> bool:
        """Apply `convert` to the distinct values. Return False if they are too many."""
        column, sample = self.table.columns[name], self.table.sample
        if len(sample.rows[column].unique()) > MAX_CLASSES // 2:
            return False
        counts = count_values(self.engine, self.table.frame, [column])[column].sort_by(column)
        if len(counts) > MAX_CLASSES:
            return False
        # The most frequent variant names a category, so the values keep their proportions.
        scale = min(1, MAX_CLASSES / self.table.row_count)
        repeats = np.ceil(counts[COUNT].to_numpy() * scale).astype(int)
        repeated = counts[column].to_pandas().repeat(repeats).reset_index(drop=True).rename(name)
        values = pa.array(convert(repeated).iloc[repeats.cumsum() - 1])
        keys = counts[column].combine_chunks()
        if pa.types.is_timestamp(values.type):  # Spark would apply its time zone to timestamps.
            values = values.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
            frame = map_values(self.engine, self.frame, column, f"{output}_micros", keys, values)
            self.frame = self.engine.convert_times(frame, f"{output}_micros", output)
        else:
            self.frame = map_values(self.engine, self.frame, column, output, keys, values)
        return True

    def _cast_like(
        self,
        convert: Callable[[pd.Series], pd.Series],
        name: str,
        output: str,
        *,
        checks_outliers: bool,
    ) -> bool:
        """Add the cast that equals `convert` on the sample. Return False if there is none.

        With `checks_outliers`, it must also do so for the values that it makes null and for the
        extreme Unix times, since the format or the unit may change outside the sample.
        """
        column, engine = self.table.columns[name], self.engine
        values = self.table.sample.rows[column]
        expected = convert(values.to_pandas().rename(name))
        is_time, scaled = expected.dtype.kind == "M", f"{output}_micros"

        def cast_column(frame: Frame, unit: float | None) -> Frame:
            if unit is None:
                return (engine.convert_times if is_time else engine.parse_numbers)(
                    frame, column, output
                )
            frame = engine.parse_numbers(frame, column, scaled + "_raw")
            micros = (nw.col(scaled + "_raw") * unit).floor().cast(nw.Int64)
            return engine.convert_times(frame.with_columns(micros.alias(scaled)), scaled, output)

        numbers = pd.to_numeric(values.to_pandas(), errors="coerce")
        unit: Any = None
        if is_time and numbers.count():
            seconds = _to_floats(expected)
            ratio = np.nanmedian(seconds * 1e6 / numbers.to_numpy(float, na_value=np.nan))
            unit = next((x for x in _MICROSECONDS_PER_UNIT if np.isclose(x, ratio, 1e-3, 0)), 0)
        if checks_outliers:
            outliers = self._collect_outliers(column, is_time=is_time, has_unit=unit is not None)
            values = pa.chunked_array([*values.chunks, *outliers.cast(values.type).chunks])
            expected = convert(values.to_pandas().rename(name))
            if expected.dtype.kind not in ("M" if is_time else "iuf"):
                return False
        rows = engine.from_arrow(pa.table({column: values, "expected": _to_floats(expected)}))
        result = engine.collect(cast_column(rows, unit), len(values)).to_pandas()
        tolerance = 1 if is_time else 0  # `parse_times` drops the fraction of a Unix second.
        if not np.allclose(_to_floats(result[output]), result["expected"], 1e-12, tolerance, True):
            return False
        self.frame = cast_column(self.frame, unit)
        return True

    def _collect_outliers(self, column: str, *, is_time: bool, has_unit: bool) -> pa.ChunkedArray:
        engine, parsed = self.engine, nw.col("parsed")
        parse = engine.convert_times if is_time and not has_unit else engine.parse_numbers
        frame = parse(self.table.frame, column, "parsed")
        is_outlier = parsed.is_null() & ~nw.col(column).is_null()
        if has_unit:
            is_outlier |= parsed.is_in(compute_scalars(engine, frame, parsed.min(), parsed.max()))
        outliers = frame.filter(is_outlier).select(column).unique()
        return engine.collect(outliers, _MAX_UNPARSED_VALUES)[column]


def _to_floats(values: pd.Series) -> np.ndarray:
    """Convert numbers, or timestamps as Unix seconds."""
    if values.dtype.kind == "M":
        return (values - pd.Timestamp(0, tz=values.dt.tz)).dt.total_seconds().to_numpy()
    return values.to_numpy(float, na_value=np.nan)


def _build_number_format_error(name: str) -> MarsError:
    return UnsupportedInputError.build(
        f'the format of the values in "{name}"', "Save them as plain numbers or ISO 8601 dates"
    )
