"""Match a table's columns to a model's inputs, and cast them to the declared types."""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from ..parsing.na_values import PANDAS_NA_VALUES

_DTYPES = {"integer": "int32", "long": "int64", "float": "float32", "double": "float64"}


class IncompatibleModelError(ValueError):
    """The rows do not match the model's input, or its output is not a classifier's."""


class UnnamedColumnsError(IncompatibleModelError):
    """The model does not name its input columns, and they cannot be inferred."""


def get_declared_types(raw: Any, schema: Any) -> dict[str, str | None]:
    """Map each input column to its MLflow type name or None. Empty if the input has no names."""
    if formats := getattr(raw, "formats", None):  # A `TableClassifier`, of any release.
        return {name: "number" if x.kind == "number" else "string" for name, x in formats.items()}
    has_names = schema is not None and schema.has_input_names() and not _is_matrix(schema)
    types = {x.name: getattr(x.type, "name", None) for x in schema.inputs} if has_names else {}
    fitted_names = getattr(raw, "feature_names_in_", getattr(raw, "feature_names", None))
    fitted_names = raw.feature_name() if hasattr(raw, "feature_name") else fitted_names
    names = [] if fitted_names is None else list(fitted_names)
    if names == [f"Column_{index}" for index in range(len(names))]:  # LightGBM's, for an array.
        return types
    if not types:
        return dict.fromkeys(names)
    with suppress(ValueError):  # A booster is positional, so its order overrides the signature's.
        return {name: types[name] for name in find_columns(names, types).values()}
    return types


def _is_matrix(schema: Any) -> bool:
    """Return whether `schema` is one tensor of several columns, whose name is not a column's."""
    is_tensor = schema.is_tensor_spec() and len(schema.inputs) == 1
    return bool(is_tensor and schema.inputs[0].shape[1:] not in ((), (1,)))


def restore_raw_text(
    parsed: pd.Series, raw_text: pd.Series, categories: Collection[Any] = ()
) -> pd.Series:
    """Return `raw_text`, with pandas' NA values masked unless they are in `categories`."""
    na_values = [word for word in PANDAS_NA_VALUES if word not in categories]
    return raw_text.mask(parsed.isna() & raw_text.isin(na_values)) if parsed.hasnans else raw_text


def find_columns(
    names: Iterable[Any], column_names: Iterable[Any], optional: Sequence[str] = ()
) -> dict[Any, Any]:
    """Map `names` to `column_names`, ignoring case and the underscores that LightGBM inserts."""

    def normalize_name(name: object) -> str:
        return re.sub(r"[\s_]+", "_", str(name).strip()).casefold()

    names_by_key: dict[str, list[Any]] = {}
    for column_name in column_names:
        names_by_key.setdefault(normalize_name(column_name), []).append(column_name)
    matched, missing = {}, []
    for name in names:
        matches = names_by_key.get(normalize_name(name), [])
        if name in matches or len(matches) == 1:
            matched[name] = name if name in matches else matches[0]
        elif name not in optional:
            missing.append(f'"{name}"')
    if missing:
        listing = ", ".join(missing[:8]) + f" and {len(missing) - 8:,} more" * (len(missing) > 8)
        raise IncompatibleModelError(f"the table is missing its input columns {listing}")
    return matched


def cast_column(column: pd.Series, kind: str | None, *, keep_categories: bool) -> pd.Series:
    """Cast `column` to the MLflow type `kind`. Integers stay float64 if the cast would be lossy."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        if keep_categories or not kind:
            return column
        column = pd.Series(np.asarray(column), index=column.index, name=column.name)
    is_number = column.dtype.kind in "biuf"
    if kind == "string" and is_number:
        column = column.convert_dtypes().astype(object)
        return column.map(str, na_action="ignore").astype(object).where(column.notna(), np.nan)
    if kind == "datetime":
        return pd.to_datetime(column)
    if kind == "boolean" and not column.hasnans:
        booleans = column.astype(str).str.lower().map({"true": 1, "false": 0}).fillna(column)
        return booleans.astype(float).astype(bool)
    if kind not in _DTYPES:
        return column
    try:
        numbers = pd.to_numeric(column)
    except (TypeError, ValueError):
        raise IncompatibleModelError(
            f'it takes numbers in "{column.name}", and the table has text'
        ) from None
    if kind in ("float", "double"):
        return numbers.astype(_DTYPES[kind])
    is_lossless = not numbers.hasnans and (numbers.astype(_DTYPES[kind]) == numbers).all()
    return numbers.astype(_DTYPES[kind] if is_lossless else "float64")
