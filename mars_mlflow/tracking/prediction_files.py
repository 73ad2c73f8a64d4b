"""Serialize one classifier's predictions as `predictions.parquet`.

In format 2, a null `pred_label` is an abstention. For multilabel data, each value is a JSON list,
and the file's metadata lists the labels of `y_true`.

Format 3 adds a column for each of `STORED_ROLES` that the test set has, and lists their original
names in the file's metadata.
"""

import hashlib
import json
from dataclasses import replace

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from mars_mlflow.data.ids import encode_ids
from mars_mlflow.data.labels import encode_labels
from mars_mlflow.data.multilabel.text import parse_sets, to_raw_categorical
from mars_mlflow.data.predictions import ClassifierPredictions
from mars_mlflow.data.row_values import STORED_ROLES
from mars_mlflow.tracking import schema

TestSetCache = dict[object, tuple[pd.Index, pd.Categorical]]

_TEST_SET_COLUMNS = ["instance_id", "true_label"]
_LABEL_COLUMNS = ["true_label", "pred_label"]
_SCORE_PREFIX = "score_"
_LABELS_KEY = b"mars.labels"
_COLUMN_NAMES_KEY = b"mars.column_names"


def get_format_version(rows: ClassifierPredictions) -> int:
    """Return the lowest format version that can represent `rows`."""
    if rows.row_values:
        return schema.LATEST_FORMAT
    is_plain = not (rows.label_sets or rows.y_pred.isna().any())
    return schema.FORMAT if is_plain else schema.MULTILABEL_FORMAT


def to_parquet(rows: ClassifierPredictions) -> bytes:
    columns = {"instance_id": pa.array(rows.ids)}
    for name, labels in zip(_LABEL_COLUMNS, (rows.y_true, rows.y_pred), strict=True):
        codes = pa.array(labels.codes, mask=labels.codes < 0)
        columns[name] = pa.array(labels.categories, pa.string()).take(codes)
    columns |= {f"{_SCORE_PREFIX}{label}": pa.array(x) for label, x in rows.scores.items()}
    metadata = rows.label_sets and {
        _LABELS_KEY: json.dumps([x for x in rows.label_sets[0].labels if x])
    }
    if values := {STORED_ROLES[role].default_name: x for role, x in rows.row_values.items()}:
        columns |= {column: pa.array(x) for column, x in values.items()}
        names = json.dumps({column: x.name for column, x in values.items()})
        metadata = {**(metadata or {}), _COLUMN_NAMES_KEY: names}
    sink = pa.BufferOutputStream()
    table = pa.table(columns, metadata=metadata)
    pq.write_table(table, sink, use_dictionary=_LABEL_COLUMNS, write_statistics=False)
    return bytes(sink.getvalue().to_pybytes())


def from_parquet(
    content: bytes, name: str, family: str, test_set_cache: TestSetCache
) -> ClassifierPredictions:
    """Parse `content`. Files of one test set share ids and true labels via `test_set_cache`."""
    file = pq.ParquetFile(pa.BufferReader(content), read_dictionary=_LABEL_COLUMNS)
    labels_json = (file.metadata.metadata or {}).get(_LABELS_KEY)
    encode = to_raw_categorical if labels_json else encode_labels
    key = _hash_test_set_columns(content, file.metadata), bool(labels_json)
    if key not in test_set_cache:
        test = file.read(_TEST_SET_COLUMNS, use_threads=False)
        ids, truth = (test[column].to_pandas() for column in _TEST_SET_COLUMNS)
        test_set_cache.setdefault(key, (encode_ids(ids), encode(truth)))
    ids, y_true = test_set_cache[key]
    other_columns = [x for x in file.schema_arrow.names if x not in _TEST_SET_COLUMNS]
    table = file.read(other_columns, use_threads=False)
    y_pred = encode(table["pred_label"].to_pandas())
    label_sets = None
    if labels_json:
        true, predicted = (parse_sets(x, None, prefer_indicators=False) for x in (y_true, y_pred))
        labels = tuple(dict.fromkeys([*true.labels, *json.loads(labels_json)]))
        label_sets = replace(true, labels=labels), predicted
    names = json.loads((file.metadata.metadata or {}).get(_COLUMN_NAMES_KEY, "{}"))
    return ClassifierPredictions(
        name=name,
        family=family,
        ids=ids,
        y_true=y_true,
        y_pred=y_pred,
        scores={  # Copied: Arrow's buffers are over-allocated and pin its memory pool's pages.
            column.removeprefix(_SCORE_PREFIX): table[column].to_numpy().copy()
            for column in table.column_names
            if column.startswith(_SCORE_PREFIX)
        },
        may_abstain=bool(table["pred_label"].null_count),
        label_sets=label_sets,
        row_values={
            role: pd.Series(table[x.default_name].to_numpy(), name=names[x.default_name])
            for role, x in STORED_ROLES.items()
            if x.default_name in names
        },
    )


def _hash_test_set_columns(content: bytes, file_metadata: pq.FileMetaData) -> bytes:
    """Hash the stored bytes of the id and label columns, which is faster than decoding them."""
    digest = hashlib.sha256()
    for group in map(file_metadata.row_group, range(file_metadata.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            if chunk.path_in_schema in _TEST_SET_COLUMNS:
                start = chunk.dictionary_page_offset or chunk.data_page_offset
                digest.update(f"{chunk.physical_type} {chunk.compression}".encode())
                digest.update(memoryview(content)[start : start + chunk.total_compressed_size])
    return digest.digest()


def compute_checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
