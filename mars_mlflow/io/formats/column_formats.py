"""Infer whether a column holds numbers, dates, categories or free text."""

from dataclasses import replace
from typing import Literal

import pandas as pd

from mars_mlflow.errors import MarsError
from mars_mlflow.io.formats.date_formats import DATE_PATTERN, infer_date_format
from mars_mlflow.io.formats.table import Table
from mars_mlflow.runtime.parsing.text_columns import has_match, is_full_match
from mars_mlflow.runtime.parsing.values import (
    AMBIGUOUS_NUMBER,
    NUMERIC_NA_VALUES,
    ColumnFormat,
    clean_text,
    find_unparsable_values,
    parse_column,
    parse_numbers,
    parse_plain_numbers,
    strip_number_symbols,
    to_level_key,
)

DecimalMark = Literal[".", ","]

_UNAMBIGUOUS_PATTERNS: dict[DecimalMark, str] = {
    ".": r"[+-]?(?:[0-9, '’]*\.[0-9]+(?:e[+-]?[0-9]+)?|[0-9]{1,3}(?:,[0-9]{2,3})+,[0-9]{3})",
    ",": r"[+-]?(?:[0-9. '’]*,[0-9]+(?:e[+-]?[0-9]+)?|[0-9]{1,3}(?:\.[0-9]{3}){2,})",
}
_MAX_UNPARSABLE_FRACTION = 0.05
_LOW_CARDINALITY = 10
_MAX_CATEGORIES = 40
_SAMPLE_SIZE = 200


def infer_decimal_mark(table: Table) -> DecimalMark | None:
    """Return the table's decimal mark, the fallback for columns where it is ambiguous."""
    if table.separator == ",":
        return "."
    head = table.frame.iloc[:_SAMPLE_SIZE, :_SAMPLE_SIZE].select_dtypes(["string", "category"])
    values = pd.Series(head.to_numpy().ravel(), dtype="str")
    return _detect_decimal_mark(strip_number_symbols(values))


def read_column(values: pd.Series, decimal: DecimalMark | None) -> tuple[ColumnFormat, pd.Series]:
    """Infer the format of a column, and parse it."""
    format = ColumnFormat("number", decimal or ".")
    if values.dtype.kind == "M":
        format = ColumnFormat("date")
    elif (numbers := _parse_unambiguous_numbers(values, decimal)) is not None:
        values = numbers
    else:
        counts = _count_values(values)
        if len(present_counts := counts.drop(list(NUMERIC_NA_VALUES), errors="ignore")):
            format = (
                _infer_number_format(present_counts, decimal)
                or _infer_date_format(present_counts)
                or _infer_text_format(counts)
            )
    parsed = parse_column(values, format)
    unparsable_values = tuple(sorted(set(find_unparsable_values(values, parsed))))
    return replace(format, unparsable_values=unparsable_values), parsed


def read_categories(values: pd.Series) -> tuple[ColumnFormat, pd.Series]:
    """Parse `values` as categorical, even if they are numeric."""
    format = _build_category_format(_count_values(values))
    return format, parse_column(values, format)


def read_numbers(values: pd.Series, table: Table) -> pd.Series:
    """Parse `values` as numbers, keeping infinities."""
    numbers = parse_plain_numbers(values)
    if numbers is not None:
        return numbers
    mark = _detect_decimal_mark(strip_number_symbols(values.dropna().head(100 * _SAMPLE_SIZE)))
    return parse_numbers(values, ColumnFormat("number", mark or infer_decimal_mark(table) or ","))


def _parse_unambiguous_numbers(values: pd.Series, decimal: DecimalMark | None) -> pd.Series | None:
    """Return None unless `values` are plain numerals with an unambiguous decimal mark."""
    numbers = parse_plain_numbers(values, decimal or ".")
    if numbers is None or decimal or values.dtype.kind in "biuf":
        return numbers
    return None if has_match(values, r"\.").any() else numbers


def _count_values(values: pd.Series) -> pd.Series:
    """Count the rows per cleaned value, in order of appearance."""
    counts = values.value_counts(sort=False)
    counts = counts[counts > 0]
    cleaned = pd.Index(clean_text(counts.index.to_series()))
    return counts.groupby(cleaned, sort=False).sum().rename(values.name)


def _is_mostly_parsable(counts: pd.Series, is_parsable: pd.Series) -> bool:
    """Tolerate a few unparsable values, except at low cardinality, where `3+` is a category."""
    unparsable_count = counts[~is_parsable.to_numpy()].sum()
    return not unparsable_count or (
        is_parsable.sum() > _LOW_CARDINALITY
        and unparsable_count <= max(1, _MAX_UNPARSABLE_FRACTION * counts.sum())
    )


def _detect_decimal_mark(values: pd.Series) -> DecimalMark | None:
    unambiguous = values[~is_full_match(values, AMBIGUOUS_NUMBER)]
    votes = {mark: is_full_match(unambiguous, x).sum() for mark, x in _UNAMBIGUOUS_PATTERNS.items()}
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def _infer_number_format(counts: pd.Series, decimal: DecimalMark | None) -> ColumnFormat | None:
    values = counts.index.to_series()
    if not _is_mostly_parsable(counts, has_match(values, "(?i)[0-9]|^(?:true|false|-?inf)")):
        return None
    units = values.head(_SAMPLE_SIZE).str.extract(r"^[-+0-9., ]*[0-9] ([^0-9]{1,10})$")[0]
    unit = units.iloc[0] if units.nunique(dropna=False) == units.nunique() == 1 else ""
    numerals = strip_number_symbols(values, unit)
    mark = _detect_decimal_mark(numerals) or decimal
    numbers = parse_numbers(values, ColumnFormat("number", mark or ".", unit))
    if not _is_mostly_parsable(counts, numbers.notna()):
        return None
    mark = mark or _resolve_ambiguous_mark(numerals, str(counts.name))
    format = ColumnFormat("number", mark, unit)
    if format.decimal == "," and has_match(numerals, r"[0-9]\.[0-9]{3}").any():
        decimal_places = numerals.str.extract(",([0-9]*)$")[0].fillna("").str.len().max()
        min_magnitude = float(parse_numbers(values, format).abs().min())
        return replace(format, thousands_grouping=(min_magnitude, int(decimal_places)))
    return format


def _resolve_ambiguous_mark(values: pd.Series, column: str) -> DecimalMark:
    """Infer the decimal mark of numbers such as `3.947`, if no value in the table determines it."""
    ambiguous = values[is_full_match(values, AMBIGUOUS_NUMBER)]
    if not has_match(ambiguous, ",").any():
        if ambiguous.empty or is_full_match(values, "[+-]?[0-9]{4,}").any():
            return "."
        if not is_full_match(values, "[+-]?[1-9][0-9]{0,2}").any():
            return "."  # A wrong guess would scale all values by the same factor.
        if ambiguous.str.endswith("0").any():
            return ","  # A writer that formats a fraction as 3.940 would write 766.000, not 766.
    raise MarsError(
        f'In column "{column}", the mark in "{ambiguous.iloc[0]}" may be for decimals or '
        "thousands. Save the table comma-separated, with a decimal point and no digit grouping."
    )


def _infer_date_format(counts: pd.Series) -> ColumnFormat | None:
    values = counts.index.to_series(name=counts.name)
    if not _is_mostly_parsable(counts, is_full_match(values, DATE_PATTERN)):
        return None
    return infer_date_format(values, lambda is_parsed: _is_mostly_parsable(counts, is_parsed))


def _infer_text_format(counts: pd.Series) -> ColumnFormat:
    values = counts.index.to_series()
    if len(counts) > min(_MAX_CATEGORIES, max(_LOW_CARDINALITY, counts.sum() / 2)):
        is_prose = values.head(_SAMPLE_SIZE).str.count(r"\s+").mean() >= 2
        if is_prose or len(counts) > counts.sum() / 2:
            return ColumnFormat("text")
    return _build_category_format(counts)


def _build_category_format(counts: pd.Series) -> ColumnFormat:
    most_frequent: dict[str, str] = {}
    for level in counts.sort_index().sort_values(ascending=False, kind="stable").index:
        most_frequent.setdefault(to_level_key(level), level)
    return ColumnFormat("category", levels=tuple(sorted(most_frequent.values())))
