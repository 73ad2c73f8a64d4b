"""Distinguish identifier columns from features."""

from collections.abc import Mapping
from typing import Literal

import pandas as pd

from mars_mlflow.data.groups import classify_column_name, is_group_id, is_opaque_id
from mars_mlflow.data.ids import encode_ids
from mars_mlflow.errors import MarsError
from mars_mlflow.io.datasets.columns import ParsedColumn
from mars_mlflow.io.datasets.leakage import LEAKAGE_KAPPA, is_label_determined
from mars_mlflow.io.formats.column_names import COUNTER, ROW_NAME, is_id_name
from mars_mlflow.runtime.parsing.text_columns import is_full_match
from mars_mlflow.runtime.parsing.values import normalize_column_name

ColumnRole = Literal["identifier", "code", "feature"]
"""A code is a low-cardinality id, such as a store's. It is categorical even if numeric."""

_MIN_ROWS = 20  # With fewer rows, any column may be unique by chance.
_SAMPLE_SIZE = 200
_MIN_GROUP_KAPPA = 0.5  # Well below 1, since a patient's class may change between visits.


def infer_column_role(
    column: ParsedColumn, labels: pd.Categorical, *, is_first: bool
) -> ColumnRole:
    """Classify `column`. An identifier would let a model memorize row order or groups."""
    name, values = str(column.raw.name), column.parsed
    if not _has_id_format(column):
        return "feature"
    if name == ROW_NAME:  # The index of concatenated frames repeats, but is no feature.
        return "identifier" if column.format.kind == "number" or values.is_unique else "feature"
    hint = classify_column_name(name) or ("id" if is_id_name(name) else None)
    is_number, is_category = column.format.kind == "number", column.format.kind == "category"
    if is_opaque_id(values):
        return "identifier"
    if is_number and not hint:
        return "identifier" if _is_row_counter(values, is_first) else "feature"

    row_count, distinct_count = len(values) - column.missing_count, values.nunique()
    is_low_cardinality = distinct_count * 2 <= row_count and (
        distinct_count <= 30 or distinct_count <= min(100, row_count / 20)
    )
    head = values.head(_SAMPLE_SIZE).dropna()
    has_digits = is_number or is_full_match(head, r"\S*[0-9]\S*").all()
    # A group id remains a feature only if it has so many rows per value that it is a category too.
    is_entity = hint == "entity" and is_group_id(values)
    is_entity_id = hint == "entity" and normalize_column_name(name).endswith("id")
    exceeds_classes = distinct_count > 2 * len(labels.categories)
    if is_entity and (distinct_count > 10 or (is_entity_id and exceeds_classes)):
        return "identifier"
    has_many_groups = exceeds_classes and is_group_id(values)
    if has_many_groups and is_label_determined(values, labels, _MIN_GROUP_KAPPA):
        return "identifier"
    is_category_id = distinct_count * 4 <= row_count and hint in ("site", "category")
    if is_low_cardinality or (is_category_id and not is_label_determined(values, labels)):
        is_code = hint and hint != "count" and is_number and distinct_count > 2
        return "code" if is_code else "feature"
    if hint == "id" or is_entity_id or (hint in ("entity", "site", "category") and has_digits):
        return "identifier"
    if row_count >= _MIN_ROWS and has_digits and distinct_count >= 0.95 * row_count:
        return "identifier"
    is_memorizable = (has_digits or is_category) and row_count < 20 * distinct_count
    min_kappa = 0.7 if has_digits else LEAKAGE_KAPPA  # `R17` is more likely an id than `Oslo`.
    is_identifier = is_memorizable and is_label_determined(values, labels, min_kappa)
    return "identifier" if is_identifier else "feature"


def find_identifiers(
    columns: Mapping[str, ParsedColumn], labels: pd.Categorical, first_column: str
) -> list[str]:
    roles = {x: infer_column_role(columns[x], labels, is_first=x == first_column) for x in columns}
    return [name for name, role in roles.items() if role == "identifier"]


def has_repeated_ids(column: ParsedColumn) -> bool:
    """Return whether an identifier has repeated values, and is not a row counter."""
    has_duplicates = column.parsed.nunique() < len(column.parsed) - column.missing_count
    return bool(has_duplicates) and normalize_column_name(column.raw.name) not in COUNTER


def read_ids(column: pd.Series) -> pd.Index:
    """Encode a column of ids. Raise `MarsError` for missing or duplicate values."""
    ids = encode_ids(column).rename(None)
    if ids.hasnans:
        row = column.index[ids.isna().argmax()] + 1
        raise MarsError(f'The id column "{column.name}" is empty in data row {row:,}. Fill it in.')
    if (is_duplicate := ids.duplicated()).any():
        raise MarsError(
            f'The id column "{column.name}" has {ids[is_duplicate.argmax()]} more than once. '
            "Give each row a unique id, or leave id_column unset."
        )
    return ids


def _has_id_format(column: ParsedColumn) -> bool:
    """Return True for integers and short strings; False for dates, decimals and sentences."""
    values = column.parsed
    if column.format.kind == "number":
        parts = values.head(_SAMPLE_SIZE), values
        return not any((part.to_numpy() % 1 > 0).any() for part in parts)
    return column.format.kind != "date" and values.head(_SAMPLE_SIZE).str.count(" ").mean() < 3


def _is_row_counter(numbers: pd.Series, is_first: bool) -> bool:
    """Detect a counter, or in a longer table, evenly spaced or nearly consecutive integers."""
    row_count = len(numbers)
    if row_count < _MIN_ROWS or not (numbers.head(_SAMPLE_SIZE).is_unique and numbers.is_unique):
        return False
    span = numbers.max() - numbers.min() + 1
    if is_first and span == row_count and numbers.min() in (0, 1):
        return True
    is_evenly_spaced = is_first and numbers.diff().nunique() == 1
    return bool(row_count >= 100 and (span < 2 * row_count or is_evenly_spaced))
