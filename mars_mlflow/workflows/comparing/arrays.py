"""Compare predictions in lists, arrays or pandas objects."""

from collections.abc import Mapping
from dataclasses import field
from pathlib import Path
from typing import Any

import pandas as pd

from mars_mlflow.comparison.result import Comparison, compare_predictions
from mars_mlflow.data.ids import encode_ids
from mars_mlflow.data.python_input.array_likes import ArrayInputs, to_frame, to_vector
from mars_mlflow.data.python_input.matching import match_inputs
from mars_mlflow.data.row_values import VALUE_ROLES
from mars_mlflow.data.testset import RowColumns
from mars_mlflow.io.metadata import has_id_column, join_metadata
from mars_mlflow.io.metadata_types import convert_metadata_types
from mars_mlflow.io.weight_roles import build_predictions
from mars_mlflow.option_fields import accept_keywords, get_values
from mars_mlflow.options import (
    AlignmentOptions,
    ComparisonOptions,
    MetadataOptions,
    ReportOptions,
    TaskOptions,
    TimeOptions,
)


class ArrayRequest(TimeOptions, ReportOptions, MetadataOptions, AlignmentOptions, ArrayInputs):
    y_pred: Mapping[str, Any] | pd.DataFrame | None = field(default=None, kw_only=False)
    scores: Mapping[str, Any] | pd.DataFrame | None = None
    families: Mapping[str, str] | None = None


@accept_keywords(ArrayRequest)
def compare(request: ArrayRequest) -> Comparison:
    """Compare two or more classifiers on the same test rows.

    `data` is a DataFrame, array, mapping or path. It is matched by a column that holds the `ids`,
    or else like the predictions.

    Args:
        y_true: True labels, shape (rows,). Series are matched to it by index. For several labels
            per row: lists of labels, or a table or sparse matrix of 0 and 1, shape (rows, labels).
        y_pred: Classifier name to predicted labels, like `y_true`. Probabilities may replace
            them, here or in `scores`.
        scores: Name to probabilities or decision values: shape (rows,), shape (rows, classes)
            as from `predict_proba`, or a DataFrame or mapping keyed by class. Not copied.
        ids: Row ids, shape (rows,). By default the pandas index, or else positions.
        families: Name to family, for classifiers that are variants of one model.
        sample_weight: How much of the population each row represents: shape (rows,), or a column
            name of `data`. Default: a column of `data` named `sample_weight`.
        counts: How many times each row occurs; shape (rows,) or a column name.
        groups: The group of each row, such as its patient; shape (rows,) or a column name.
            "none" turns group detection off.

    >>> result = compare([1, 1, 1, 1, 0], {"rf": [1, 1, 0, 0, 0], "svm": [0, 1, 1, 0, 1]})
    >>> result.found, result.missed_by_all
    (3, 1)
    >>> result.summary["shinethrough_count"].to_dict()
    {'rf': 1, 'svm': 1}
    """
    table, id_column = _find_keyed_metadata(request.data, request.y_true, request.ids)
    column_names = {role: x for role, x in request.vectors.items() if isinstance(x, str)}
    names: dict[str, Any] = {VALUE_ROLES[role].option: x for role, x in column_names.items()}
    data = request.data if table is None else None
    alignment, metadata = match_inputs(
        request, families=request.families, common_rows=request.common_rows, data=data
    )
    if metadata is None:
        columns = join_metadata(alignment, table, id_column=id_column)
    else:
        columns = RowColumns(metadata=convert_metadata_types(metadata))
    options = ComparisonOptions(**names, **get_values(request, TimeOptions))
    predictions = build_predictions(alignment, columns, options)
    return compare_predictions(predictions, **get_values(request, TaskOptions, ReportOptions))


def _find_keyed_metadata(
    data: Any, y_true: Any, ids: Any
) -> tuple[str | Path | pd.DataFrame | None, str | None]:
    """Return `data` if it is a path or contains the ids (else None), and the id column name."""
    if ids is None and isinstance(y_true, pd.Series) and y_true.index.name is not None:
        ids = y_true.index
    name = getattr(ids, "name", None)
    id_column = None if name is None else str(name)
    if data is None or isinstance(data, str | Path):
        return data, id_column
    if ids is None:
        return None, None
    frame = to_frame(data, "data")
    is_range = frame.index.equals(pd.RangeIndex(len(frame)))
    has_default_index = is_range and frame.index.names == [None]
    if not isinstance(y_true, pd.Series) and not has_default_index:
        frame = frame.reset_index(allow_duplicates=True)  # Its index may be the ids.
    is_keyed = has_id_column(frame, encode_ids(to_vector(ids, "ids")), id_column)
    return frame.reset_index(drop=True) if is_keyed else None, id_column
