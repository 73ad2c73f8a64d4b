"""Digests that identify test sets and classifiers by their values, not by file bytes."""

import hashlib
import json

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mars_mlflow.data.predictions import ClassifierPredictions
from mars_mlflow.data.row_values import DESIGN_ROLE, STORED_ROLES, RowValues
from mars_mlflow.hashing import hash_repr
from mars_mlflow.runtime.labels import to_label_key
from mars_mlflow.tracking import schema

_ROWS_DIGEST_LENGTH = 16
_SAMPLE_ROW_COUNT = 1_000
_MAX_HASHED_COLUMNS = 500  # Their digests fit in a tag of 5,000 characters.


def compute_test_set_digest(ids: pd.Index, y_true: pd.Categorical) -> str:
    """Hash the ids and true labels, invariant to row order and label format."""
    order = ids.argsort()
    digest = hashlib.sha256(_serialize_labels(y_true, order))
    if ids.dtype == np.int64:
        digest.update(ids.to_numpy()[order].astype("<i8").tobytes())
    else:
        digest.update(json.dumps(ids[order].tolist()).encode())
    return digest.hexdigest()[:_ROWS_DIGEST_LENGTH]


def compute_weights_digest(ids: pd.Index, row_values: RowValues) -> str:
    """Hash the weights, counts, groups and costs, invariant to row order and to all names.

    A run's test set is `compute_test_set_digest` followed by this, which is empty without them.
    """
    if not row_values:
        return ""
    digest, order = hashlib.sha256(), ids.argsort()
    for role in sorted(row_values):
        values = row_values[role].to_numpy()[order]
        values = pd.factorize(values)[0] if role == "groups" else values
        content = "".join(values).encode() if role == DESIGN_ROLE else _serialize_numbers(values)
        digest.update(STORED_ROLES[role].default_name.encode() + content)
    return digest.hexdigest()[:8]


def strip_weights_digest(test_set: str) -> str:
    """Return the part of a run's test set that hashes the ids and true labels."""
    return test_set[:_ROWS_DIGEST_LENGTH]


def compute_values_digest(rows: ClassifierPredictions, test_set: str) -> str:
    """Hash the predictions on `test_set`, invariant to row order, label format and dtype."""
    order = rows.ids.argsort()
    digest = hashlib.sha256(test_set.encode() + _serialize_labels(rows.y_pred, order))
    scores = {to_label_key(label or ""): column for label, column in rows.scores.items()}
    for label in sorted(scores):
        if not np.isnan(scores[label]).all():
            digest.update(json.dumps(label).encode() + _serialize_numbers(scores[label][order]))
    return digest.hexdigest()[:32]


def compute_values_key(name: str, family: str, positive: str | None, values: str) -> str:
    """Return the reuse key of a classifier that is identified only by its predictions."""
    return hash_repr((name, family, positive and to_label_key(positive), values), 32)


def build_row_tags(
    ids: pd.Index, features: pd.DataFrame, folds: ArrayLike | None = None
) -> dict[str, str]:
    """Return the tags that distinguish test sets with equal ids and true labels.

    `features` and `folds` (each row's cross-validation fold) have one row per id.
    """
    order = ids.argsort()
    sample = features.iloc[order[:: max(1, len(order) // _SAMPLE_ROW_COUNT)], :_MAX_HASHED_COLUMNS]
    # One digest per column, so that the rows still match after a column is added or dropped.
    column_digests = {_hash_column(column) for _, column in sample.items() if column.nunique() > 1}
    tags = {schema.COLUMNS: " ".join(sorted(column_digests))}
    if folds is not None:
        fold_codes = pd.factorize(np.asarray(folds)[order])[0]
        tags[schema.FOLDS] = _hash_bytes(fold_codes.astype("<i4").tobytes(), 16)
    return tags


def _hash_column(column: pd.Series) -> str:
    if pd.api.types.is_numeric_dtype(column):
        return _hash_bytes(_serialize_numbers(column.to_numpy("float64", na_value=np.nan)), 8)
    return _hash_bytes(json.dumps([None if pd.isna(x) else str(x) for x in column]).encode(), 8)


def _serialize_labels(labels: pd.Categorical, order: np.ndarray) -> bytes:
    used = labels.remove_unused_categories()
    classes, codes = np.unique([to_label_key(x) for x in used.categories], return_inverse=True)
    ordered_codes = np.append(codes, [-1])[used.codes[order]]  # A missing label has the code -1.
    return json.dumps(classes.tolist()).encode() + bytes(ordered_codes.astype("<i4").tobytes())


def _serialize_numbers(numbers: np.ndarray) -> bytes:
    """Return canonical float64 bytes: zero and NaN each have several bit patterns."""
    return np.where(np.isnan(numbers), np.nan, numbers + 0.0).astype("<f8").tobytes()


def _hash_bytes(content: bytes, length: int) -> str:
    return hashlib.sha256(content).hexdigest()[:length]
