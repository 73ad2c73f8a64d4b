"""Infer the order of day, month and year in a column of dates."""

import warnings
from collections.abc import Callable

import pandas as pd
from pandas.tseries.api import guess_datetime_format

from mars_mlflow.errors import MarsError
from mars_mlflow.runtime.parsing.text_columns import has_match
from mars_mlflow.runtime.parsing.values import ColumnFormat, parse_column

DATE_PATTERN = (
    r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}(?:[ T,].*)?|\d{4}-\d\d"
    r"|(?:\w+,? )?(?:\d{1,2}[- ][A-Za-z]{3,9}\.?[- ,]+|[A-Za-z]{3,9}\.? \d{1,2},? )"
    r"\d{2,4}(?:[ ,].*)?"
)
_TWO_DIGIT_YEAR = r"^(\d{1,2})[-/.]\d{1,2}[-/.]\d\d(?:$|[ T])"
_SAMPLE_SIZE = 200


def infer_date_format(
    values: pd.Series, is_acceptable: Callable[[pd.Series], bool]
) -> ColumnFormat | None:
    """Return the format that parses the most distinct `values`, if their mask `is_acceptable`."""
    sample = values.iloc[:: len(values) // _SAMPLE_SIZE + 1]
    orders = ["dmy", "mdy", "ymd"] if has_match(sample, _TWO_DIGIT_YEAR).any() else ["dmy", "mdy"]
    patterns = {order: _find_patterns(sample, values, order) for order in orders}
    formats = {order: ColumnFormat("date", date_patterns=x) for order, x in patterns.items()}
    parsed = {format: parse_column(values, format) for format in set(formats.values())}
    max_count = max(dates.count() for dates in parsed.values())
    candidates = {x: parsed[formats[x]] for x in orders if parsed[formats[x]].count() == max_count}
    if not is_acceptable(next(iter(candidates.values())).notna()):
        return None
    if "dmy" in candidates and has_match(values, r"^\d+\.").all():
        candidates.pop("mdy", None)  # No locale with dotted dates puts the month first.
    if "ymd" in candidates:  # In 22-01-03, only the day field spans 1 to 31.
        plausible = {x: dates for x, dates in candidates.items() if _has_full_day_range(dates)}
        candidates = plausible or candidates
    (order, dates), *alternatives = candidates.items()
    for other_order, other_dates in alternatives:
        if len(ambiguous := values[dates.notna() & (dates != other_dates)]):
            is_year = other_order == "ymd"
            ambiguity = "the year first or last" if is_year else "the day or the month first"
            raise MarsError(
                f'In column "{values.name}", "{ambiguous.iloc[0]}" may have {ambiguity}. Save the '
                "dates as YYYY-MM-DD."
            )
    return formats[order]


def _has_full_day_range(dates: pd.Series) -> bool:
    days = dates.dt.day
    return bool(days.nunique() >= 15 and days.min() <= 3 and days.max() >= 29)


def _find_patterns(sample: pd.Series, values: pd.Series, order: str) -> tuple[str, ...]:
    """Return the `strptime` patterns with this field `order` that occur in `values`.

    Others are omitted, so that a model rejects a pattern whose order its training data lacked.
    """
    patterns: dict[str, None] = {}
    for value in sample[~has_match(sample, _TWO_DIGIT_YEAR)]:
        with warnings.catch_warnings(action="ignore"):
            pattern = guess_datetime_format(value) or ""
        if pattern[:2] + pattern[3:5] in ("%d%m", "%m%d"):
            pattern = f"%{order[0]}{pattern[2]}%{order[1]}{pattern[5:]}" if order != "ymd" else ""
        if pattern and not pattern.startswith("%Y-%m"):
            patterns[pattern] = None
    # pandas does not guess two-digit years.
    days = [mark.join(f"%{field}" for field in order) for mark in "/-."]
    times = ("", " %H:%M", " %H:%M:%S")
    short_patterns = [*(day + time for day in days for time in times), "%d-%b-%y"]
    short_values = values[~has_match(values, r"\d{4}")]
    short_values = short_values.iloc[:: len(short_values) // _SAMPLE_SIZE + 1]
    parsed = {x: pd.to_datetime(short_values, format=x, errors="coerce") for x in short_patterns}
    return (*patterns, *(x for x, dates in parsed.items() if dates.notna().any()))
