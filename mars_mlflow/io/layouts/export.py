"""Predictions as the paper's long table."""

import bz2
import gzip
import lzma
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import union_categoricals

from mars_mlflow.data.predictions import Predictions
from mars_mlflow.data.row_values import STORED_ROLES, get_row_values
from mars_mlflow.data.scores.conversion import are_logits
from mars_mlflow.errors import MarsError
from mars_mlflow.io.formats.files import PARQUET_SUFFIXES, SUFFIXES, strip_compression_suffix
from mars_mlflow.io.formats.label_column import read_labels
from mars_mlflow.io.spreadsheet import write_csv
from mars_mlflow.runtime.parsing.values import NA_VALUES

_COMPRESSORS: dict[str, Callable[[Any, str], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path, _: pa.output_stream(path, compression="zstd"),
}


def write_long_csv(predictions: Predictions, path: str | Path) -> None:
    """Write a row per classifier and instance, which `read_predictions` reads back unchanged.

    An abstention is a blank, and several labels are a JSON list.
    The name decides the format: CSV or TSV, either of them compressed, or Parquet.
    """
    path = Path(path)
    last, format = path.suffix.lower(), strip_compression_suffix(path).suffix.lower()
    if last in PARQUET_SUFFIXES:
        build_long_frame(predictions).to_parquet(path, index=False)
    elif format in SUFFIXES or last in SUFFIXES - _COMPRESSORS.keys():
        raise MarsError(
            f"Cannot export to {path.name}. End the name in .csv, .tsv, .csv.gz or .parquet."
        )
    else:
        separator, opener = "\t" if format == ".tsv" else ",", _COMPRESSORS.get(last, open)
        write_csv(build_long_frame(predictions), path, separator=separator, opener=opener)


def build_long_frame(predictions: Predictions) -> pd.DataFrame:
    """Return the table that `write_long_csv` writes."""
    classifier_count, row_count = len(predictions.names), len(predictions.ids)
    classifier = np.repeat(np.arange(classifier_count), row_count)
    y_preds = [predictions.decode_labels(x, member) for member, x in enumerate(predictions.y_pred)]
    columns: dict[str, Any] = {
        "instance_id": predictions.ids.take(np.tile(np.arange(row_count), classifier_count)),
        "classifier": pd.Categorical(predictions.names)[classifier],
        "pred_label": _escape_na_labels(union_categoricals(y_preds)),
        "true_label": _escape_na_labels(
            union_categoricals([predictions.decode_labels(predictions.y_true)] * classifier_count)
        ),
    }
    if predictions.families != predictions.names:
        columns["family"] = pd.Categorical(predictions.families)[classifier]
    for role, values in get_row_values(predictions.test_set).items():
        columns[STORED_ROLES[role].default_name] = np.tile(values, classifier_count)
    scores = [predictions.scores.get(name, {}) for name in predictions.names]
    # Under `score`, decision values for each class would read back as logits.
    prefixes = ["decision" if are_logits(list(x.values())) else "score" for x in scores]
    absent = np.full(row_count, np.nan)
    for prefix, label in product(("score", "decision"), predictions.classes):
        selected = [
            by_class if x == prefix else {} for by_class, x in zip(scores, prefixes, strict=True)
        ]
        if any(label in by_class for by_class in selected):
            stacked = [by_class.get(label, absent) for by_class in selected]
            columns[f"{prefix}_{label}"] = np.concatenate(stacked, dtype=np.float64)
    return pd.DataFrame(columns, copy=False)


def _escape_na_labels(labels: pd.Categorical) -> pd.Categorical:
    """Prefix classes such as `NA` with an apostrophe if they would be read back as missing."""
    if (read_labels(pd.Series(labels)).isna() == labels.isna()).all():
        return labels
    return labels.rename_categories(lambda x: f"'{x}" if x.lower() in NA_VALUES else x)
