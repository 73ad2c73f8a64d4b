"""Parse the column of a temporal split, including dates that look like numbers."""

import pandas as pd

from mars_mlflow.errors import MarsError
from mars_mlflow.io.datasets.columns import ParsedColumn
from mars_mlflow.io.formats.date_formats import infer_date_format
from mars_mlflow.runtime.parsing.text_columns import is_full_match
from mars_mlflow.runtime.parsing.values import clean_text, parse_column

_YEAR = "(?:19[5-9]|20[0-9])[0-9]"
_YEAR_SUFFIX = rf"(?:[./-]?{_YEAR}|\.20[1-9]|\.2)"
_MONTH = "(?:0?[1-9]|1[0-2])"


def read_times(column: ParsedColumn) -> pd.Series:
    """Return chronologically sortable dates or numbers; otherwise text, which the split rejects."""
    if column.format.kind == "date" or column.missing_count:
        return column.parsed
    text = clean_text(column.raw).str.removesuffix(".0")
    values = text.drop_duplicates()

    def has_pattern(pattern: str) -> bool:
        return bool(is_full_match(values, pattern).all())

    if has_pattern(_MONTH + _YEAR_SUFFIX) and values.str.len().max() > 5:
        parts = text.str.extract(r"^(\d\d?)(?:[./-]|(?=\d{4}$))(\d+)$")
        # A spreadsheet keeps 10.2020 as the number 10.202.
        return pd.to_datetime(parts[1].str.ljust(4, "0") + "-" + parts[0], format="%Y-%m")
    has_late_month = not has_pattern(rf"{_YEAR}\.[1-9]")
    is_year_and_month = has_pattern(rf"{_YEAR}\.(?:[1-9]|1[0-2])") and has_late_month
    is_week_and_year = has_pattern(rf"[0-5]?\d{_YEAR_SUFFIX}") and values.str[:2].nunique() > 12
    is_two_fields = has_pattern(r"\d\d?\.\d\d?") and _has_two_date_fields(values.astype(float))
    if is_year_and_month or is_week_and_year or is_two_fields:
        raise MarsError(
            f'In column "{column.raw.name}", "{values.iloc[0]}" may be a number or a date, and '
            "those sort differently. Save the dates as YYYY-MM-DD."
        )
    is_year_last = has_pattern(rf"\d{{3,4}}{_YEAR}")
    is_short_date = has_pattern(r"\d{5,6}") and len(values) > 20
    if is_year_last or (is_short_date and not has_pattern(_YEAR + _MONTH)):
        digits = text.str.zfill(8 if is_year_last else 6)
        dashed = digits.str.replace(r"^(\d\d)(\d\d)", r"\1-\2-", regex=True)
        if format := infer_date_format(dashed.drop_duplicates(), all):
            return parse_column(dashed, format)
    return column.parsed


def _has_two_date_fields(numbers: pd.Series) -> bool:
    """Detect dates such as 25.12 or 03.22, by the narrow range of their fractional parts."""
    hundredths = numbers % 1 * 100
    return bool(numbers.between(1, 32).all() and 0.5 < hundredths.max() - hundredths.min() < 30)
