"""Distinguish row keys from row counters."""

import numpy as np
import pandas as pd

from mars_mlflow.data.ids import encode_ids
from mars_mlflow.io.formats import column_names
from mars_mlflow.runtime.parsing.text_columns import has_match
from mars_mlflow.runtime.parsing.values import normalize_column_name

_SAMPLE_SIZE = 2_000


def is_key_like(column: pd.Series) -> bool:
    """Return whether a sample of `column` is unique, and has no decimals or lists."""
    values = column.head(_SAMPLE_SIZE).astype("str")
    is_unique = len(values) > 2 and values.is_unique
    return is_unique and not has_match(values, r"^-?\d*[.,]\d+$|^\[").any()


def is_integer_column(column: pd.Series) -> bool:
    return bool(encode_ids(column.head(_SAMPLE_SIZE)).dtype == np.int64)


def is_consecutive(values: pd.Series | pd.Index) -> bool:
    """Return whether `values` are consecutive integers, from any start."""
    numbers = encode_ids(values.array[:_SAMPLE_SIZE])
    return bool(numbers.dtype == np.int64 and (np.diff(numbers) == 1).all())


def is_possible_counter(column: pd.Series) -> bool:
    """Return whether `column` has integers, in any order, and the name of a pandas index."""
    return normalize_column_name(column.name) in column_names.COUNTER and is_integer_column(column)
