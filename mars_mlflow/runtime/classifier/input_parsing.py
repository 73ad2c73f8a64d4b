"""Parse the input of a stored model into the columns that it was trained on."""

import sys
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ..parsing.text_columns import has_match, is_full_match
from ..parsing.values import (
    AMBIGUOUS_NUMBER,
    ColumnFormat,
    find_unparsable_values,
    normalize_column_name,
    parse_column,
    strip_number_symbols,
)


def parse_rows(X: Any, formats: Mapping[str, ColumnFormat]) -> pd.DataFrame:
    """Select and parse the columns in `formats`. Raise for an unparsable or ambiguous value."""
    rows = pd.DataFrame(X)
    if len(rows) == 1 and all(isinstance(value, list) for value in rows.iloc[0]):
        rows = rows.explode(list(rows))  # MLflow makes one row of a dict of lists of text.
    rows = rows.reset_index(drop=True)
    if all(isinstance(name, int) for name in rows):
        rows.columns = pd.Index(_infer_column_names(list(rows), list(formats)))
    name_by_key = {normalize_column_name(name): name for name in formats if name not in rows}
    rows = rows.rename(
        columns=lambda x: x if x in formats else name_by_key.get(normalize_column_name(x), x)
    )
    if missing := [name for name in formats if name not in rows]:
        raise _build_input_error(
            f"X is missing the columns: {', '.join(missing)}. Pass a DataFrame with the "
            "training file's column names."
        )
    return pd.DataFrame({name: _parse_strictly(rows[name], x) for name, x in formats.items()})


def _infer_column_names(positions: Sequence[int], names: Sequence[str]) -> list[Any]:
    """Name the columns of an array, or of a file that was read without a header."""
    if not all(name.removeprefix("column_").isdecimal() for name in names):
        return list(positions)  # A run is reused for any column order, so positions are ambiguous.
    file_names = [f"column_{position + 1}" for position in positions]
    if set(file_names) >= set(names):
        return file_names
    if len(positions) == len(names):  # Only the features, renumbered.
        return sorted(names, key=lambda name: int(name.removeprefix("column_")))
    return list(positions)


def _parse_strictly(values: pd.Series, format: ColumnFormat) -> pd.Series:
    if values.dtype == object:
        values = values.infer_objects()
    if values.dtype == object and format.kind == "number":  # JSON may mix 1.234 with "1.234".
        is_number = values.map(lambda value: isinstance(value, Real)).to_numpy(dtype=bool)
        if is_number.any():
            parts = [values[is_number].astype(float), values[~is_number]]
            return pd.concat([_parse_strictly(part, format) for part in parts]).sort_index()
    if values.dtype.kind == "f" and format.kind == "text":  # With a NaN, pandas reads 12 as 12.0.
        values = values.map("{:.15g}".format)
    parsed = parse_column(values, format)
    unparsable = find_unparsable_values(values, parsed)
    unparsable = unparsable[~unparsable.isin([*format.unparsable_values, "inf", "-inf"])]
    if len(unparsable):
        fix = "Write it as YYYY-MM-DD" if format.kind == "date" else "Correct it"
        _raise_invalid_value(unparsable, f"is not a valid {format.kind}. {fix}, or leave it empty.")
    if format.kind == "number" and format.decimal == ",":
        ambiguous = values[_find_ambiguous_decimals(values, parsed, format)]
        if len(ambiguous):
            _raise_invalid_value(
                ambiguous,
                "has a point that may separate decimals or thousands. Read the file with "
                'decimal="," and thousands=".", and pass numbers.',
            )
    return parsed


def _find_ambiguous_decimals(
    values: pd.Series, parsed: pd.Series, format: ColumnFormat
) -> pd.Series:
    """Mask values such as `1.901`, which pandas reads as a fraction and training read as 1901."""
    if values.dtype.kind not in "biuf":
        text = strip_number_symbols(values)
        is_ambiguous = is_full_match(text, AMBIGUOUS_NUMBER) & ~has_match(text, ",")
        return is_ambiguous & (format.thousands_grouping is None)
    if format.thousands_grouping is None or values.dtype.kind != "f":
        return pd.Series(False, index=values.index)
    min_magnitude, decimal_places = format.thousands_grouping
    magnitude = parsed.abs()
    has_training_precision = np.isclose(magnitude, magnitude.round(decimal_places), rtol=1e-9)
    is_unlike_training = (magnitude < min_magnitude / 10) | ~has_training_precision
    return magnitude.between(1, 1000, inclusive="left") & is_unlike_training


def _raise_invalid_value(values: pd.Series, reason: str) -> None:
    value, row = str(values.iloc[0])[:40], values.index[0] + 1
    raise _build_input_error(f'Column "{values.name}": "{value}" in row {row:,} {reason}')


def _build_input_error(message: str) -> ValueError:
    """Return a `ValueError` that is also an `MlflowException`, which a server reports as 400."""
    if (mlflow := sys.modules.get("mlflow.exceptions")) is None:
        return ValueError(message)
    error_type: Any = type("RowError", (mlflow.MlflowException, ValueError), {})
    error: ValueError = error_type.invalid_parameter_value(message)
    return error
