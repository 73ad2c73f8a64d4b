"""Write CSV that is safe from formula injection."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

# Text that already starts with apostrophes gets one more, so that distinct text stays distinct.
FORMULA_PATTERN = r"^'*[=+\-@\t\r]"
SIGNED_NUMBER_PATTERN = r"^'*[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?'*$"


def write_csv(
    frame: pd.DataFrame,
    path: str | Path,
    *,
    separator: str = ",",
    opener: Callable[[Any, str], Any] = open,
) -> None:
    """Write the columns of `frame` as UTF-8, with an apostrophe before text like `=SUM(A1)`."""
    names = escape_formulas(pa.array([str(name) for name in frame.columns], pa.string()))
    columns = [_to_arrow(column) for _, column in frame.items()]
    with opener(path, "wb") as file:
        csv.write_csv(
            pa.table(columns, names=names.to_pylist()), file, csv.WriteOptions(delimiter=separator)
        )


def unescape_formulas(text: pd.Index) -> pd.Index:
    """Remove the apostrophes that `write_csv` added."""
    is_escaped = text.str.startswith("'", na=False)
    if not is_escaped.any():
        return text
    formulas = _is_formula(pa.array(text)).fill_null(False).to_numpy(zero_copy_only=False)
    return text.where(~(is_escaped & formulas), text.str[1:])


def _to_arrow(column: pd.Series) -> pa.Array:
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.cat.codes.to_numpy()
        return _to_arrow(column.cat.categories.to_series()).take(pa.array(codes, mask=codes < 0))
    if column.dtype.kind in "biufM":
        return pa.array(column)
    return escape_formulas(pa.array(column.astype("str")).cast(pa.string()))


def escape_formulas(text: pa.Array) -> pa.Array:
    return pc.if_else(_is_formula(text), pc.utf8_replace_slice(text, 0, 0, "'"), text)


def _is_formula(text: pa.Array) -> pa.Array:
    return pc.and_not(
        pc.match_substring_regex(text, FORMULA_PATTERN),
        pc.match_substring_regex(text, SIGNED_NUMBER_PATTERN),
    )
