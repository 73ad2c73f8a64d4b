"""Batch a model's input rows, in memory or as files for worker processes."""

import hashlib
import pickle
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import feather

from mars_mlflow.runtime.inference.worker import Batches, make_batch_slices


@dataclass(frozen=True)
class TableFiles:
    paths: list[Path]
    digest: str
    """Equal only if every model would get the same input."""


def iter_batches(parsed: pd.DataFrame, raw_text: pd.DataFrame) -> Batches:
    return ((parsed.iloc[rows], raw_text.iloc[rows]) for rows in make_batch_slices(*parsed.shape))


def save_tables(
    parsed: pd.DataFrame, raw_text: pd.DataFrame, directory: Path, *, portable: bool
) -> TableFiles:
    """Write both tables to `directory`, in files that preserve dtypes and are read in batches.

    Arrow is faster than pickle, but merges None with NaN. A model's environment needs `portable`,
    which selects pickle: its pyarrow may not be importable with its NumPy version.
    """
    if portable or any(_is_none(column).any() for _, column in parsed.items()):
        paths = [directory / "batches.pickle"]
        with paths[0].open("wb") as file:
            for batch in iter_batches(parsed, raw_text):
                frames = [{name: _to_builtins(x) for name, x in frame.items()} for frame in batch]
                pickle.dump(frames, file, protocol=4)
    else:
        paths = [directory / "parsed.arrow", directory / "written.arrow"]
        for frame, path in zip((parsed, raw_text), paths, strict=True):
            table = pa.table({name: _to_arrow(column) for name, column in frame.items()})
            # One chunk, so that the digest does not depend on the reader's chunk sizes.
            feather.write_feather(table.combine_chunks(), path, compression="uncompressed")
    return TableFiles(paths, hash_files(paths))


def hash_files(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as content:
            digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()


def _to_builtins(column: pd.Series) -> tuple[str, Any, list[Any] | None]:
    """Return the dtype, the values and any categories, as built-in types."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return *_to_builtins(column.cat.codes)[:2], column.cat.categories.tolist()
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufM":
        return column.dtype.str, column.to_numpy().tobytes(), None
    values = column.astype(object).where(column.notna() | _is_none(column), float("nan"))
    return "", values.tolist(), None


def _is_none(column: pd.Series) -> np.ndarray:
    if column.dtype != object:
        return np.zeros(len(column), bool)
    return np.array([value is None for value in column], bool)


def _to_arrow(column: pd.Series) -> pa.Array:
    try:
        return pa.array(column, from_pandas=True)
    except pa.ArrowException:  # Mixed numbers and text.
        return pa.array(column.astype("str"))
