"""Resolve, parse and describe the columns of a data set."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from mars_mlflow.data.labels import quote_names
from mars_mlflow.errors import Fix, MarsError
from mars_mlflow.io.formats.column_formats import DecimalMark, read_column
from mars_mlflow.io.formats.table import Table
from mars_mlflow.runtime.parsing.values import (
    ColumnFormat,
    clean_text,
    find_unparsable_values,
    normalize_column_name,
)

_MAX_LISTED = 25
_KIND_TITLES = {"number": "Numbers", "category": "Categories", "text": "Free text", "date": "Dates"}


@dataclass(frozen=True, eq=False)
class ParsedColumn:
    raw: pd.Series
    format: ColumnFormat
    parsed: pd.Series

    @cached_property
    def missing_count(self) -> int:
        return int(self.parsed.array.isna().sum())


def resolve_column_name(requested_name: str, table: Table, parameter: str = "column") -> str:
    """Return the column that matches `requested_name`, ignoring case and separators."""
    columns = table.frame.columns.tolist()
    if requested_name in columns:
        return requested_name
    key = normalize_column_name(requested_name)
    matches = [column for column in columns if normalize_column_name(column) == key]
    if len(matches) == 1:
        return matches[0]
    argument = f'{parameter}="{requested_name}"'
    if key in map(normalize_column_name, table.empty_columns):
        raise MarsError(f"{argument} has no values. Fill it in, or choose another column.")
    problem = "is ambiguous" if matches else "is not in the table"
    raise MarsError(f"{argument} {problem}. Choose one of: {quote_names(matches or columns, 30)}.")


def read_columns(
    rows: pd.DataFrame, decimal: DecimalMark | None, *, lenient: Collection[str]
) -> dict[str, ParsedColumn]:
    """Parse every column. Those in `lenient` remain text if their format is ambiguous."""
    columns = {}
    for name, raw in rows.items():
        try:
            columns[name] = ParsedColumn(raw, *read_column(raw, decimal))
        except MarsError as error:
            if name not in lenient:
                raise MarsError(*error.args, " To exclude it, ", Fix(drop=name), ".") from None
            columns[name] = ParsedColumn(raw, ColumnFormat("text"), clean_text(raw))
    return columns


def describe_columns(columns: Mapping[str, ParsedColumn], empty: Sequence[str]) -> list[str]:
    """Return lines on the inferred types, and on missing and unparsable values."""
    lines = []
    for kind, title in _KIND_TITLES.items():
        if names := [name for name, column in columns.items() if column.format.kind == kind]:
            lines.append(f"{title} ({len(names):,}): {format_list(names)}")
    if empty:
        lines.append(f"Empty columns: {format_list(empty)}")
    incomplete = {name: column for name, column in columns.items() if column.missing_count}
    if incomplete:
        counts = [f"{name} ({column.missing_count:,})" for name, column in incomplete.items()]
        lines.append(f"Missing values: {format_list(counts)}")
    return lines + describe_unparsable(incomplete)


def describe_unparsable(columns: Mapping[str, ParsedColumn]) -> list[str]:
    lines = []
    for name, column in columns.items():
        if len(unparsable := find_unparsable_values(column.raw, column.parsed)):
            lines.append(
                f"Not a {column.format.kind} in {name}, so taken as missing: {len(unparsable):,} "
                f'(first: "{unparsable.iloc[0][:40]}" in data row {unparsable.index[0] + 1:,})'
            )
    return lines


def format_list(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_LISTED:,} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(names[:_MAX_LISTED]) + more
