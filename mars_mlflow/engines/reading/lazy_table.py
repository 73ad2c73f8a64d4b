"""One source as a lazy frame, and its sample as a `SourceTable` for the in-memory rules."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import narwhals as nw
import pandas as pd
import pyarrow as pa

from mars_mlflow.data.labels import MAX_CLASSES, quote_names
from mars_mlflow.engines.backends.engine import ROW, Engine, Frame, generate_names
from mars_mlflow.engines.backends.part_files import (
    PartFiles,
    UnsupportedInputError,
    list_part_files,
)
from mars_mlflow.engines.queries import count_rows, count_values, is_any_of
from mars_mlflow.engines.reading.inference_sample import InferenceSample
from mars_mlflow.errors import MarsError
from mars_mlflow.io.formats.column_names import ROW_NAME
from mars_mlflow.io.formats.table import Table, check_column_count, convert_frame
from mars_mlflow.io.layouts.file_names import TableName
from mars_mlflow.io.layouts.source_table import SourceTable, unescape_names
from mars_mlflow.options import ReadOptions


class LazyTable:
    def __init__(self, engine: Engine, source: Any, name: TableName, options: ReadOptions) -> None:
        self.engine, self.name, self.options = engine, name, options
        self.separator: str | None = None
        self.notes: list[str] = []
        if isinstance(source, str | Path):
            frame, names = self._read_files(list_part_files(source, options.encoding))
        elif isinstance(source, pd.DataFrame):
            rows = convert_frame(source).frame
            names = list(rows)
            rows = rows.set_axis(generate_names(len(names)), axis=1)
            frame = engine.add_row_index(engine.from_arrow(pa.Table.from_pandas(rows)))
        else:
            frame, names = engine.from_native(source)
        check_column_count(len(names))
        self.frame = _normalize_dtypes(frame)
        self.columns = dict(zip(_normalize_names(names), generate_names(len(names)), strict=True))
        """The column of `frame` for each column of the source."""
        self.row_count = count_rows(engine, self.frame)
        if not self.row_count:
            raise MarsError("The table has no rows. Check the step that wrote it.")

    @cached_property
    def sample(self) -> InferenceSample:
        """Drawn on first use, so after `select_rows`."""
        sample = InferenceSample(self.engine, self.frame, self.row_count)
        empty = [x for x in self.columns.values() if sample.rows[x].null_count == len(sample.rows)]
        sample.add_examples([~nw.col(x).is_null() for x in empty])
        return sample

    def to_source(self, rows: pa.Table | None = None) -> SourceTable:
        """Convert `rows` of `frame`, by default those of the sample, keeping their order."""
        rows = self.sample.rows if rows is None else rows
        frame = rows.select(self.columns.values()).to_pandas().set_axis([*self.columns], axis=1)
        table = convert_frame(frame)
        if rows is not self.sample.rows:  # Fewer rows must have the same columns.
            empty = {
                name: frame[name] for name in self.to_source().header if name in table.empty_columns
            }
            table = replace(table, frame=table.frame.assign(**empty), empty_columns=())
        if len(table.frame) < len(frame):
            raise UnsupportedInputError.build(
                "blank rows, repeated headers, or rows of totals or units", "Remove them"
            )
        return SourceTable(replace(table, separator=self.separator), self.options, self.name)

    def find(self, name: object) -> str | None:
        """Return the source's column that matches `name`, as `SourceTable.find` does."""
        return self.header.find(name)

    def select_rows(self, where: Mapping[str, object]) -> None:
        if (condition := self.match_rows(where)) is not None:
            self.frame = self.frame.filter(condition[0])
            self.row_count = condition[1]

    def match_rows(self, where: Mapping[str, object]) -> tuple[nw.Expr, int] | None:
        """Return the condition for `where` and its row count; None if it names no column here."""
        where = {name: value for key, value in where.items() if (name := self.find(key))}
        if not where:
            return None
        counts = count_values(self.engine, self.frame, [self.columns[name] for name in where])
        conditions, descriptions = [], []
        for name, value in where.items():
            values = counts[self.columns[name]][0]
            if len(values) > MAX_CLASSES:
                raise UnsupportedInputError.build(
                    f'where on "{name}", which has over {MAX_CLASSES:,} values', "Filter it first"
                )
            source = build_source(pd.DataFrame({name: values.to_pandas()}), self.options)
            matches = values.filter(source.match_rows({name: value})).to_pylist()
            conditions.append(is_any_of(self.columns[name], matches))
            descriptions.append(source.notes[-1].partition(" rows where ")[2].removesuffix("."))
        condition = nw.all_horizontal(*conditions, ignore_nulls=False)
        description = " and ".join(descriptions)
        if not (row_count := count_rows(self.engine, self.frame.filter(condition))):
            raise MarsError(f"There is no row where {description}. Drop a condition.")
        self.notes.append(f"Used the {row_count:,} of {self.row_count:,} rows where {description}.")
        return condition, row_count

    @cached_property
    def header(self) -> SourceTable:
        """The columns, without rows."""
        return build_source(pd.DataFrame(columns=[*self.columns]), self.options)

    def _read_files(self, runs: Sequence[PartFiles]) -> tuple[Frame, list[str]]:
        """Concatenate `runs` by column name."""
        self.separator = runs[0].separator
        frames = [self.engine.read_files(run) for run in runs]
        if len(runs) == 1 and ROW in frames[0].columns:
            return frames[0], runs[0].names
        header = [_normalize_names(run.names) for run in runs]
        names = list(dict.fromkeys(name for run_names in header for name in run_names))
        columns = dict(zip(names, generate_names(len(names)), strict=True))
        frames = [
            _normalize_dtypes(frame).select(
                nw.col(old).alias(columns[name])
                for old, name in zip(generate_names(len(run_names)), run_names, strict=True)
            )
            for frame, run_names in zip(frames, header, strict=True)
        ]
        frame = nw.concat(_unify_dtypes(frames), how="diagonal").select(*columns.values())
        is_blank = nw.all_horizontal(nw.all().is_null(), ignore_nulls=False)
        return self.engine.add_row_index(frame.filter(~is_blank)), names


def build_source(frame: pd.DataFrame, options: ReadOptions) -> SourceTable:
    """Wrap `frame` as it is, with its empty rows and columns."""
    return SourceTable(Table(frame, (), True, None, (), {}, 0), options, TableName(None, ""))


def _normalize_names(raw_names: Sequence[str]) -> list[str]:
    """Return names that `build_table` and `SourceTable` leave unchanged."""
    names = [re.sub(r"^Unnamed: \d+$", "", " ".join(x.split())) for x in raw_names]
    if "" in names:
        names[names.index("")] = ROW_NAME
    names = unescape_names(name or f"column_{index + 1}" for index, name in enumerate(names))
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise UnsupportedInputError.build(
            f"several columns that are named {quote_names(duplicates)}", "Rename them"
        )
    return names


def _normalize_dtypes(frame: Frame) -> Frame:
    """Replace NaN by null, and cast to text whatever `convert_frame` does."""
    casts: list[nw.Expr] = []
    for name, dtype in frame.collect_schema().items():
        if dtype.is_float():
            casts.append(nw.when(~nw.col(name).is_nan()).then(nw.col(name)).alias(name))
        elif not (
            dtype.is_integer()
            or isinstance(dtype, nw.Boolean | nw.String | nw.Date | nw.Datetime | nw.List)
        ):
            casts.append(nw.col(name).cast(nw.String))
    return frame.with_columns(casts) if casts else frame


def _unify_dtypes(frames: Sequence[Frame]) -> list[Frame]:
    dtypes: dict[str, set[Any]] = {}
    for frame in frames:
        for name, dtype in frame.collect_schema().items():
            dtypes.setdefault(name, set()).add(dtype)
    # The engine promotes numbers and times by itself.
    mixed = {
        name
        for name, kinds in dtypes.items()
        if len(kinds) > 1
        if not (all(x.is_numeric() for x in kinds) or all(x.is_temporal() for x in kinds))
    }
    return [
        x.select(nw.col(name).cast(nw.String) if name in mixed else name for name in x.columns)
        for x in frames
    ]
