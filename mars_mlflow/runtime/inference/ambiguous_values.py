"""Detect a model whose output depends on how a text file was parsed: `007` to 7, `NA` to NaN."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, combinations, islice
from typing import Any

import numpy as np
import pandas as pd

from .model_columns import IncompatibleModelError

_SAMPLE_SIZE = 1000
_MAX_SUBSET_COUNT = 64
"""Every subset of up to 6 ambiguous columns. Of more columns, the largest subsets."""


def validate_ambiguous_values(
    predict: Callable[[pd.DataFrame, pd.DataFrame], pd.DataFrame],
    parsed: pd.DataFrame,
    raw_text: pd.DataFrame,
    column_names: Iterable[Any],
) -> None:
    """Raise if reading some of the untyped `column_names` as text changes the output.

    Columns may interact, so subsets are probed on a sample. All the columns in which the model
    accepts text are then probed together on every row.

    Args:
        predict: Maps rows of `parsed` and of `raw_text` to the model's output.
    """
    readings = {name: _read_as_text(parsed, raw_text, name) for name in column_names}
    verbatim = pd.DataFrame({name: x for name, x in readings.items() if x is not None})
    if verbatim.empty:
        return

    def probe_columns(names: Sequence[Any], indices: Any, expected: pd.DataFrame) -> bool:
        """Return whether the model accepts text in `names`, and raise if its output changes."""
        rows = parsed.iloc[indices].copy()
        rows[list(names)] = verbatim.iloc[indices][list(names)]
        try:
            output = predict(rows, raw_text.iloc[indices])
        except Exception:  # The model rejects text in one of these columns.
            return False
        if not output.equals(expected):
            raise _build_ambiguity_error(parsed, names)
        return True

    sample = _sample_distinct_rows(verbatim)
    expected = predict(parsed.iloc[sample], raw_text.iloc[sample])
    accepted = [name for name in verbatim if probe_columns([name], sample, expected)]
    for names in dict.fromkeys(chain(_iter_subsets(accepted), _iter_subsets(list(verbatim)))):
        probe_columns(names, sample, expected)
    if accepted and len(sample) < len(parsed):
        probe_columns(accepted, slice(None), predict(parsed, raw_text))


def _read_as_text(parsed: pd.DataFrame, raw_text: pd.DataFrame, name: Any) -> pd.Series | None:
    """Return the column `name` as a model that was trained on text needs it, if that differs."""
    values, text = parsed[name], raw_text[name]
    if text.dtype.kind != "O" or values.dtype.kind not in "ifO":
        return None
    if values.dtype.kind != "O":  # One leading zero makes every value a possible code.
        return text.where(values.notna()) if text.str.match(r"0\d", na=False).any() else None
    # A missing-value marker in a numeric column applies to the whole file.
    numbers = [x for x in raw_text if parsed[x].dtype.kind == "f"]
    na_values = {""}.union(*(raw_text[x][parsed[x].isna()] for x in numbers))
    is_ambiguous = values.isna() & text.notna() & ~text.isin(list(na_values))
    return text.where(values.notna() | is_ambiguous) if is_ambiguous.any() else None


def _sample_distinct_rows(rows: pd.DataFrame) -> np.ndarray:
    """Return row indices round-robin over the distinct rows, so that a rare one is included."""
    ranks = rows.groupby(list(rows), dropna=False, sort=False).cumcount()
    return np.argsort(ranks.to_numpy(), kind="stable")[:_SAMPLE_SIZE]


def _iter_subsets(names: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    """Iterate over the subsets of two or more `names`, the largest first."""
    subsets = (x for size in range(len(names), 1, -1) for x in combinations(names, size))
    return islice(subsets, _MAX_SUBSET_COUNT)


def _build_ambiguity_error(parsed: pd.DataFrame, names: Sequence[Any]) -> IncompatibleModelError:
    clauses = (
        f'a marker such as NA in "{name}" is text or a missing value'
        if parsed[name].dtype.kind == "O"
        else f'a code with a leading zero in "{name}" is text or a number'
        for name in names[:2]
    )
    return IncompatibleModelError(
        f"its predictions depend on whether {' and '.join(clauses)}, which a text file does not "
        "record. Pass the table as Parquet or as a DataFrame, with the training dtypes"
    )
