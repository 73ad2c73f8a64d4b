"""Find the raw rows behind the predictions that a plan was fitted on."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow.entities import Run

from mars_mlflow.data.ids import encode_ids
from mars_mlflow.data.labels import encode_labels
from mars_mlflow.data.predictions import Predictions
from mars_mlflow.data.python_input.array_likes import to_frame
from mars_mlflow.errors import MarsError
from mars_mlflow.io.datasets.holdout import read_holdout
from mars_mlflow.tracking import schema
from mars_mlflow.tracking.digests import build_row_tags, compute_test_set_digest
from mars_mlflow.tracking.lineage import get_dataset_inputs


@dataclass(frozen=True, eq=False)
class EvaluatedTable:
    """One row for each of `predictions.ids`. `parsed` and `written` are as in `Holdout`."""

    name: str
    predictions: Predictions
    parsed: pd.DataFrame
    written: pd.DataFrame
    features: pd.DataFrame


def find_evaluated_table(predictions: Predictions, runs: Sequence[Run]) -> EvaluatedTable | None:
    """Read a file that `runs` name, if it still has their ids, labels and column digests."""
    test_set = compute_test_set_digest(
        predictions.ids, predictions.decode_labels(predictions.y_true)
    )
    expected_digests = {
        digest
        for run in runs
        # A digest covers all rows of its run.
        if run.data.tags.get(schema.TEST_SET, "").startswith(test_set)
        for digest in run.data.tags.get(schema.COLUMNS, "").split()
    }
    for path in dict.fromkeys(path for run in runs for path in _list_source_paths(run)):
        with suppress(MarsError):
            table = read_evaluated_table(path, predictions, runs)
            frames = (table.features, table.parsed, table.written)
            digests = " ".join(build_row_tags(predictions.ids, x)[schema.COLUMNS] for x in frames)
            if expected_digests <= set(digests.split()):
                return table
    return None


def read_evaluated_table(
    data: Any, predictions: Predictions, runs: Sequence[Run], **read_options: Any
) -> EvaluatedTable:
    """Select the rows of `predictions` from `data`, a path or a DataFrame.

    Raises:
        MarsError: If `data` lacks some of their ids, or has other true labels for them.
    """
    params = {key: x for run in runs for key, x in run.data.params.items() if x != "None"}
    target, name = params.get("target"), "data"
    if isinstance(data, str | Path):
        options = {key: read_options.get(key) or params.get(key) for key in ("encoding", "sheet")}
        holdout = read_holdout(
            data, target=target, positive=_get_positive(runs), is_labeled=True, **options
        )
        frames = [holdout.parsed, holdout.written, holdout.features]
        name, index, labels = holdout.name, holdout.ids, holdout.labels if target else None
    else:
        frame = to_frame(data, "data").rename(columns=str)
        frames, index = [frame, frame[[]], frame], frame.index
        labels = encode_labels(frame[target]) if target in frame else None

    ids = predictions.ids
    test_set = compute_test_set_digest(ids, predictions.decode_labels(predictions.y_true))
    default_index = pd.RangeIndex(len(index))
    id_columns = (column for frame in frames[1::-1] for _, column in frame.items())
    # Without labels to check, an index that permutes the positions must not be taken for the ids.
    has_ids = predictions.provenance.has_ids or labels is not None
    for candidate in (index, *id_columns, default_index) if has_ids else (default_index,):
        if (row_indices := _find_row_indices(candidate, ids)) is None:
            continue
        if labels is None or compute_test_set_digest(ids, labels[row_indices]) == test_set:
            selected = (x.iloc[row_indices].reset_index(drop=True) for x in frames)
            return EvaluatedTable(name, predictions, *selected)
    raise MarsError(
        f"data must hold the {len(ids):,} rows that the plan was fitted on, with the same ids and "
        f"true labels; the {len(index):,} rows of {name} do not match them."
    )


def _get_positive(runs: Sequence[Run]) -> str | None:
    return next((run.data.tags.get(schema.POSITIVE) or None for run in runs), None)


def _find_row_indices(candidate: pd.Index | pd.Series, ids: pd.Index) -> np.ndarray | None:
    candidate_ids = encode_ids(candidate)
    if not candidate_ids.is_unique:
        return None
    row_indices = candidate_ids.get_indexer(ids)
    return row_indices if row_indices.min() >= 0 else None


def _list_source_paths(run: Run) -> Iterator[Path]:
    """Yield the existing files that may hold the test rows, at their recorded path or here."""
    sources = [json.loads(x.dataset.source).get("uri") for x in get_dataset_inputs(run)]
    test_file = run.data.params.get("split.path")
    for source in [test_file] if test_file else [*sources, run.data.tags.get(schema.DATASET)]:
        if source:
            yield from filter(Path.exists, (Path(source), Path(Path(source).name).resolve()))
