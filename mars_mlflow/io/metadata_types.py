"""Infer the dtypes of metadata columns."""

import re

import numpy as np
import pandas as pd

from mars_mlflow.data.ids import encode_ids
from mars_mlflow.data.labels import merge_label_variants
from mars_mlflow.errors import MarsError
from mars_mlflow.io.formats import column_names
from mars_mlflow.io.formats.column_formats import DecimalMark, read_column
from mars_mlflow.io.formats.label_column import read_labels
from mars_mlflow.io.formats.row_keys import is_key_like

_SAMPLE_SIZE = 200
_MAX_CATEGORIES = 1_000


def convert_metadata_types(frame: pd.DataFrame, decimal: DecimalMark | None = ".") -> pd.DataFrame:
    """Parse numbers and dates; keep ids and codes as text.

    >>> convert_metadata_types(pd.DataFrame({"age": ["41", "?"], "zip": ["01234", "90210"]}))
        age    zip
    0  41.0  01234
    1   NaN  90210
    """
    columns = {
        str(name): _convert_column(str(name), values, decimal).array
        for name, values in frame.items()
    }
    if len(columns) < frame.shape[1]:
        raise MarsError("data has duplicate column names. Rename or remove one.")
    return pd.DataFrame(columns, index=pd.RangeIndex(len(frame)), copy=False)


def _convert_column(name: str, values: pd.Series, decimal: DecimalMark | None) -> pd.Series:
    if (
        name == column_names.ROW_NAME
        or column_names.is_id_name(name)
        or (column_names.is_serial_name(name) and is_key_like(values))
    ):
        return pd.Series(encode_ids(values)).astype("str")
    if values.dtype.kind in "biufM":
        return values
    try:
        text = values.astype("str")
    except UnicodeDecodeError:
        raise MarsError(f'Column "{name}" holds binary data. Remove it.') from None
    sample = text.dropna().iloc[:: len(text) // _SAMPLE_SIZE + 1].tolist()
    if any(re.fullmatch(r"0\d+", value) for value in sample):
        return text
    if not any(re.search(r"\d", value) for value in sample) and len(set(sample) - {""}) > 1:
        return _normalize_categories(text)
    try:
        format, parsed = read_column(text, decimal)
    except MarsError:  # Ambiguous dates and numbers remain text.
        return text
    if format.kind == "category":
        return _normalize_categories(text)
    is_integer = format.kind == "number" and ((parsed % 1 == 0) & (parsed.abs() < 2**53)).all()
    return parsed.astype(np.int64) if is_integer else parsed


def _normalize_categories(text: pd.Series) -> pd.Series:
    """Merge variants of each value as for class labels: `NA` beside `EU` is not missing."""
    labels = read_labels(text)
    if len(labels.categories) > _MAX_CATEGORIES:
        return text
    label_mapping = merge_label_variants(dict(labels.value_counts()))
    names = pd.array([label_mapping[label] for label in labels.categories], dtype="str")
    return pd.Series(names.take(labels.codes, allow_fill=True))
