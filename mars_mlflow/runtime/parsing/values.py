"""Parse raw values as numbers, dates, categories or text."""

import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

import numpy as np
import pandas as pd

from .text_columns import is_ascii, is_full_match

# A superset of pandas.read_csv's default, so that a DataFrame parses like its source file.
NA_VALUES = frozenset(
    {"", "?", "na", "n/a", "nan", "-nan", "nat", "null", "none", "<na>", "\\n"}
    | {"#n/a", "#n/a n/a", "#na", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
    | {"1.#ind", "-1.#ind", "1.#qnan", "-1.#qnan"}
)
NA_UNLESS_CATEGORICAL = ("none", "NONE", "Na", "Nan", "Nat", "nat")
"""Values that are valid categories, and missing only in numeric and date columns."""
NUMERIC_NA_VALUES = ("-", "--", "–", "—", ".", *NA_UNLESS_CATEGORICAL)
"""Additional markers of a missing number or date."""
AMBIGUOUS_NUMBER = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"
"""A number such as 1,234, whose separator may mark thousands or decimals."""
_CASED_NA_VALUES = sorted(
    {"NaN", "-NaN", "NaT", *NA_VALUES, *map(str.upper, NA_VALUES), *map(str.title, NA_VALUES)}
    - set(NA_UNLESS_CATEGORICAL)
)
_PLAIN_NUMBER = r"[+-]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?|inf|infinity)"
_FORMATTED_NUMBER = {
    ".": r"[+-]?[1-9][0-9]{0,2}(?:[, '’][0-9]{2,3})*[, '’][0-9]{3}(?:\.[0-9]*)?",
    ",": r"[+-]?(?:[1-9][0-9]{0,2}(?:[. '’][0-9]{3})+|[0-9]*)(?:,[0-9]+)?(?:e[+-]?[0-9]+)?",
}
_NUMERIC_CODE = re.compile(r"[+-]?(?:[0-9]{1,28}\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]{1,3})?")

_BOOLEAN_WORDS = {
    **dict.fromkeys(["yes", "y", "true", "t", "1"], True),
    **dict.fromkeys(["no", "n", "false", "f", "0"], False),
}
_SAMPLE_SIZE = 50


@dataclass(frozen=True)
class ColumnFormat:
    """The format of a column, inferred once from the training file."""

    kind: Literal["number", "category", "text", "date"]
    decimal: Literal[".", ","] = "."
    unit: str = ""
    """The suffix of each number, as in `12 kg`."""
    date_patterns: tuple[str, ...] = ()
    """For `pandas.to_datetime`, tried in order."""
    levels: tuple[str, ...] = ()
    """The canonical form of each category."""
    unparsable_values: tuple[str, ...] = ()
    """Text in a numeric or date column, such as `unknown`, that training treated as missing."""
    thousands_grouping: tuple[float, int] | None = None
    """If "." separated thousands: the minimum absolute value, and the number of decimal places."""


def parse_column(values: pd.Series, format: ColumnFormat) -> pd.Series:
    """Return float64, str or datetime64 values. An unparsable value becomes missing."""
    if format.kind == "number":
        numbers = parse_numbers(values, format)
        is_infinite = np.isinf(numbers.to_numpy())
        return numbers.mask(is_infinite) if is_infinite.any() else numbers
    if format.kind == "date":
        if values.dtype.kind == "M":
            return _to_naive_utc(values)
        return map_distinct_values(values, lambda raw: _parse_dates(raw, format.date_patterns))
    if format.kind == "text":
        return clean_text(values)
    return map_distinct_values(values, lambda raw: _normalize_levels(raw, format.levels))


def find_unparsable_values(values: pd.Series, parsed: pd.Series) -> pd.Series:
    """Return the `values` that are missing in `parsed`, but are not missing-value markers."""
    is_missing = parsed.isna().to_numpy()
    if not is_missing.any():
        return values[:0]
    text = clean_text(values[is_missing]).dropna()
    return text[~text.isin(NUMERIC_NA_VALUES)]


def map_distinct_values(values: pd.Series, convert: Callable[[pd.Series], pd.Series]) -> pd.Series:
    """Apply `convert` once per distinct value."""
    codes, distinct = pd.factorize(values)
    converted = convert(pd.Series(distinct)).array.take(codes, allow_fill=True)
    return pd.Series(converted, index=values.index, name=values.name, copy=False)


def clean_text(values: pd.Series) -> pd.Series:
    """Strip `values`, apply Unicode NFKC, and mask the missing-value markers."""
    text = values.astype("str")
    if not is_ascii(text):
        text = text.str.normalize("NFKC").astype("str")
    text = text.str.strip(" \t\r\n\0")
    return text.mask(text.isin(_CASED_NA_VALUES))


def to_level_key(level: str) -> str:
    """Return a key that is equal for variants of a category. Single letters keep their case.

    `01`, `1` and `1.0` are equal, since pandas converts between them depending on the other rows.
    """
    key = re.sub(r"(?<=\d)\.0$|(?<=\w)\.$", "", " ".join(level.split()))
    key = key.casefold() if len(key) > 1 else key
    return str(Decimal(key).normalize()) if _NUMERIC_CODE.fullmatch(key) else key


def _normalize_levels(values: pd.Series, levels: tuple[str, ...]) -> pd.Series:
    """Map `values` to the training `levels`. In a boolean column, `Y` and `true` match `yes`."""
    level_by_key = {to_level_key(level): level for level in levels}
    level_by_boolean = {_BOOLEAN_WORDS.get(key.lower()): x for key, x in level_by_key.items()}
    if len(levels) == 2 and level_by_boolean.keys() == {True, False}:
        level_by_key = {
            convert_case(word): level_by_boolean[boolean]
            for word, boolean in _BOOLEAN_WORDS.items()
            for convert_case in (str, str.upper)
        }
    text = clean_text(values)
    return text.map(lambda x: level_by_key.get(to_level_key(x), x), na_action="ignore").astype(
        "str"
    )


def normalize_column_name(name: object) -> str:
    """Return a key that is equal for `Instance ID`, `instance_id` and `InstanceId`."""
    return re.sub(r"[\s_.\-]+", "", unicodedata.normalize("NFKC", str(name)).casefold())


def parse_plain_numbers(values: pd.Series, decimal: str = ".") -> pd.Series | None:
    """Cast unformatted numbers and missing values with Arrow; return None for other input."""
    if values.dtype.kind in "biuf":
        return values if values.dtype == np.float64 else values.astype(np.float64)
    if isinstance(values.dtype, pd.CategoricalDtype):
        levels = parse_plain_numbers(values.cat.categories.to_series(), decimal)
        numbers = None if levels is None else np.append(levels, [np.nan])[values.array.codes]
    else:
        numbers = _cast_to_float(values.astype("str"), decimal)
    if numbers is None:
        return None
    return pd.Series(numbers, index=values.index, name=values.name, copy=False)


def _cast_to_float(text: pd.Series, decimal: str) -> np.ndarray | None:
    def cast(raw: pd.Series) -> np.ndarray:
        if decimal == ",":  # "." may separate thousands, so make its cast fail.
            raw = raw.str.replace(".", "!").str.replace(",", ".")
        return raw.array.astype("float64[pyarrow]").to_numpy("float64", na_value=np.nan)

    for prepare in (lambda raw: raw, clean_text):
        with suppress(ValueError):
            cast(prepare(text.iloc[:_SAMPLE_SIZE]))  # A failing cast of all values is slow.
            return cast(prepare(text))
    return None


def parse_numbers(values: pd.Series, format: ColumnFormat) -> pd.Series:
    """Parse formatted numbers: `1,234.5`, `$12`, `(3)`, `45%`, `true`."""
    numbers = parse_plain_numbers(values, format.decimal)
    if numbers is not None:
        return numbers
    return map_distinct_values(values, lambda raw: _parse_formatted_numbers(raw, format))


def strip_number_symbols(values: pd.Series, unit: str = "") -> pd.Series:
    """Remove `unit` and currency signs, and give every negative number a leading minus."""
    text = clean_text(values).str.lower().str.removesuffix(unit.lower())
    text = text.str.replace("−", "-").str.replace("[$€£¥₹%]", "", regex=True).str.strip()
    text = text.str.replace(r"^\(([0-9.,' ]+)\)$", r"-\1", regex=True)
    return text.str.replace(r"^([0-9.,' ]+)-$", r"-\1", regex=True)


def _parse_formatted_numbers(values: pd.Series, format: ColumnFormat) -> pd.Series:
    text = strip_number_symbols(values, format.unit)
    text = text.mask(text == "true", "1").mask(text == "false", "0")
    digits = text.str.replace(f"[^0-9e+\\-{format.decimal}]", "", regex=True).str.replace(",", ".")
    text = digits.where(is_full_match(text, _FORMATTED_NUMBER[format.decimal]), text)
    text = text.where(is_full_match(text, _PLAIN_NUMBER))
    return text.astype("float64[pyarrow]").astype("float64")


def _parse_dates(values: pd.Series, patterns: tuple[str, ...]) -> pd.Series:
    # One value in nanoseconds would limit the whole column to the years 1678 to 2261.
    text = clean_text(values).str.replace(r"(:\d\d\.\d{6})\d+", r"\1", regex=True)
    text = text.str.replace(r"^(\d{4}-\d\d-\d\d[ T][\d:.]+) UTC$", r"\1Z", regex=True)
    dates = pd.Series(pd.NaT, index=text.index, dtype="datetime64[us]")
    for pattern in (*patterns, "ISO8601"):
        parsed = pd.to_datetime(text.where(dates.isna()), format=pattern, errors="coerce", utc=True)
        dates = dates.fillna(_to_naive_utc(parsed))
    return dates


def _to_naive_utc(dates: pd.Series) -> pd.Series:
    """Convert timezone-aware timestamps to UTC, and drop the timezone."""
    if dates.dt.tz is not None:
        dates = dates.dt.tz_convert(None)
    return dates.astype("datetime64[us]")
