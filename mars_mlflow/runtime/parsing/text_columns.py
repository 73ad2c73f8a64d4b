"""Operations on text columns, with Arrow's kernels."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc


def combine_chunks(text: pd.Index) -> pd.Index:
    """Make `text` contiguous, since Arrow would concatenate its chunks on every `take`."""
    return pd.Index(pa.table({"text": text.array}).combine_chunks()["text"].to_pandas().array)


def is_full_match(text: pd.Series | pd.Index, pattern: str) -> Any:
    """Return a mask of the values that `pattern` matches entirely."""
    return has_match(text, f"^(?:{pattern})$")


def has_match(text: pd.Series | pd.Index, pattern: str) -> Any:
    """Return a mask of the values that contain the RE2 `pattern`; False where missing."""
    result = pc.match_substring_regex(pa.array(text.astype("str").array), pattern).fill_null(False)
    mask = np.array(result, dtype=bool)
    return pd.Series(mask, text.index, copy=False) if isinstance(text, pd.Series) else mask


def is_ascii(text: pd.Series) -> bool:
    return bool(pc.all(pc.string_is_ascii(pa.array(text.array)), min_count=0).as_py())
