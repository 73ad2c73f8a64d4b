"""Encode row ids as int64 or strings, without merging distinct ids."""

from typing import Any

import numpy as np
import pandas as pd

from mars_mlflow.runtime.parsing.text_columns import is_full_match

MAX_EXACT_FLOAT = 2**53
INTEGER_ID = r"(?:0|-?[1-9][0-9]{0,17})(?:\.0+)?"
_SAMPLE_SIZE = 100


def encode_ids(values: Any) -> pd.Index:
    """Return int64 ids where that loses nothing, and text ids otherwise. Blank ids become NaN.

    >>> encode_ids(["7", " 8", "9.0"]).tolist(), encode_ids(["7", "007"]).tolist()
    ([7, 8, 9], ['7', '007'])
    """
    ids = values if isinstance(values, pd.Index) else pd.Index(values, tupleize_cols=False)
    if ids.dtype == np.int64:
        return ids
    if isinstance(ids, pd.CategoricalIndex) and not ids.hasnans:
        return encode_ids(ids.categories).take(ids.codes)
    if isinstance(ids, pd.MultiIndex):
        ids = ids.to_flat_index()
    if ids.dtype.kind in "iuf" and not ids.hasnans and _can_cast_to_int64(ids.to_numpy()):
        return ids.astype("int64")
    text = ids.astype("str")
    if (integers := _parse_digit_strings(text)) is not None:
        return integers
    text = text.str.strip()
    if (
        is_full_match(text[:_SAMPLE_SIZE], INTEGER_ID).all()
        and is_full_match(text, INTEGER_ID).all()
    ):
        return _to_int64(text.str.replace(r"\.0+$", "", regex=True))
    is_blank = text == ""
    return text.where(~is_blank) if is_blank.any() else text


def _can_cast_to_int64(numbers: np.ndarray) -> bool:
    if numbers.dtype.kind == "f":
        return bool(((np.abs(numbers) <= MAX_EXACT_FLOAT) & (numbers == numbers.round())).all())
    return bool(numbers.max(initial=0) <= np.iinfo(np.int64).max)


def _parse_digit_strings(text: pd.Index) -> pd.Index | None:
    """Parse digit-only strings, the usual case, several times faster than a regex match."""
    if (
        text.hasnans
        or not text[:_SAMPLE_SIZE].str.isdecimal().all()
        or not text.str.isdecimal().all()
    ):
        return None
    if (text[text.str.startswith("0")] != "0").any():
        return None
    try:
        return _to_int64(text)
    except ValueError:  # Too long for int64, or the digits of another script.
        return None


def _to_int64(text: pd.Index) -> pd.Index:
    return pd.Index(text.array.astype("int64[pyarrow]").to_numpy("int64"), copy=False)
