"""The folds of stored cross-validation runs, as a column of the metadata."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from mars_mlflow.comparison.reasons.segments import FOLD
from mars_mlflow.data.id_lookup import select_rows
from mars_mlflow.data.testset import RowColumns
from mars_mlflow.tracking.classifier_runs import LoadedRun

FOLD_SIZES = "fold_sizes"
"""The param with the number of rows in each fold, in the order of the run's predictions."""


def add_stored_folds(
    columns: RowColumns, ids: pd.Index, members: Sequence[LoadedRun]
) -> RowColumns:
    """Add the fold of each of `ids` to `columns.metadata`, unless the runs' folds differ."""
    source = next((member for member in members if FOLD_SIZES in member.run.params), None)
    if source is None or len({member.run.folds for member in members} - {None}) > 1:
        return columns
    sizes = [int(size) for size in source.run.params[FOLD_SIZES].split(",")]
    name = f"test_{FOLD}" if columns.metadata is not None and FOLD in columns.metadata else FOLD
    folds = pd.DataFrame({name: pd.Categorical(range(1, len(sizes) + 1)).repeat(sizes)})
    folds = select_rows(folds, source.rows.ids, ids)
    metadata = folds if columns.metadata is None else columns.metadata.assign(**{name: folds[name]})
    return replace(columns, metadata=metadata, fold_column=name)
