"""Convert indicator matrices, label lists and delimited text to label sets."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mars_mlflow.data.abstentions import find_matching_labels, mask_abstain_values
from mars_mlflow.data.labels import quote_names
from mars_mlflow.data.multilabel.sets import (
    LabelSets,
    build_sets_from_indicators,
    build_sets_from_lists,
    check_label_columns,
)
from mars_mlflow.data.multilabel.text import split_labels, to_raw_categorical
from mars_mlflow.data.multilabel.thresholds import resolve_threshold
from mars_mlflow.data.python_input.array_likes import (
    Vector,
    convert_arrow_table,
    to_floats,
    to_vector,
)
from mars_mlflow.data.scores.thresholds import Thresholds, get_threshold
from mars_mlflow.errors import Fix, MarsError
from mars_mlflow.runtime.labels import normalize_label

_LIST_TYPES = (list, tuple, set, frozenset, np.ndarray)


@dataclass(frozen=True, eq=False)
class MultilabelInput:
    """One input's labels, as a set per row."""

    sets: LabelSets
    is_missing: np.ndarray
    index: pd.Index | None = None
    is_table: bool = False

    @property
    def vector(self) -> Vector:
        """A one-dimensional proxy with the input's length and index, for row matching."""
        return self.is_missing if self.index is None else pd.Series(self.is_missing, self.index)

    @property
    def labels(self) -> pd.Categorical:
        rows = pd.RangeIndex(len(self.sets))
        return pd.Categorical.from_codes(np.where(self.is_missing, -1, rows), rows)


def are_multilabel(y_true: Any, outputs: Iterable[Any]) -> bool:
    """Check whether `y_true` is a matrix or lists, or any of `outputs` has lists of strings."""
    y_true = convert_arrow_table(y_true)
    if isinstance(y_true, Mapping) or len(getattr(y_true, "shape", ())) == 2:
        return len(y_true) > 1 if isinstance(y_true, Mapping) else y_true.shape[1] > 1
    if _find_lists(y_true):
        return True
    return any(isinstance(item, str) for x in outputs for value in _find_lists(x) for item in value)


@dataclass(frozen=True)
class MultilabelReader:
    """Reads the `y_true` and `y_pred` of one comparison."""

    separator: str | None
    abstain: tuple[str, ...]
    threshold: Thresholds

    def read_y_true(self, y_true: Any) -> MultilabelInput:
        table = _to_table(y_true)
        if table is None:
            return self._read_label_lists(y_true, "y_true", (), prefer_indicators=False)
        if not _is_indicator(_get_values(table, "y_true")):
            raise MarsError(
                f"y_true has shape {table.shape}, and values other than 0 and 1. Give one label "
                "per row, a list of labels per row, or a table of 0 and 1 with a column per label."
            )
        return _build_input(table, _get_values(table, "y_true") == 1, _get_column_labels(table))

    def read_y_pred(
        self, name: str, y_pred: Any, scores: Any, truth: MultilabelInput
    ) -> tuple[MultilabelInput, dict[str | None, Vector], str | None]:
        """Return the labels, the scores by label, and the rule if labels were thresholded."""
        input_name = f'y_pred of "{name}"'
        table = _to_table(scores if y_pred is None else y_pred, prefer_indicators=truth.is_table)
        columns = {} if scores is None else _split_scores(scores, f'scores of "{name}"', truth)
        if table is None:
            predicted = self._read_label_lists(
                y_pred, input_name, self.abstain, prefer_indicators=truth.is_table
            )
            if truth.is_table and truth.sets.has_positional_labels and _has_no_list(y_pred):
                raise MarsError(
                    f"y_true has a column for each label, and {input_name} one value per row. "
                    "Give both as tables; for one-hot labels, take the argmax."
                )
            return predicted, columns, None
        values, labels = _get_values(table, input_name), _resolve_labels(table, input_name, truth)
        if labels and truth.is_table and not truth.sets.has_positional_labels:
            check_label_columns(input_name, labels, truth.sets.labels)
        is_missing = np.zeros(table.shape[0], bool)
        if isinstance(values, np.ndarray):
            values = mask_abstain_values(values, self.abstain)
            is_missing[:] = values.dtype.kind == "f" and np.isnan(values).all(axis=1)
        valid_rows = values[~is_missing] if is_missing.any() else values
        if y_pred is not None and _is_indicator(valid_rows):
            return _build_input(table, values == 1, labels, is_missing), columns, None
        threshold = get_threshold(self.threshold, name)
        is_one_hot = (np.diff(truth.sets.starts) == 1).all()
        if is_one_hot and threshold is None and np.allclose(valid_rows.sum(axis=1), 1, atol=0.01):
            raise MarsError(
                f"y_true is one-hot, and the rows of {input_name} add up to 1, as for one class "
                "per row. Take the argmax of y_true; or to threshold each label separately, ",
                Fix(threshold=0.5),
                ".",
            )
        threshold, rule = resolve_threshold(valid_rows, threshold, input_name)
        if scores is None and isinstance(values, np.ndarray):
            columns = _split_scores(table, input_name, truth)
        return _build_input(table, values >= threshold, labels, is_missing), columns, rule

    def _read_label_lists(
        self, values: Any, input_name: str, abstain: tuple[str, ...], *, prefer_indicators: bool
    ) -> MultilabelInput:
        if not isinstance(values, list | tuple):
            values = to_vector(values, input_name)
        items = list(values)
        is_list = np.array([isinstance(value, _LIST_TYPES) for value in items], bool)
        missing = np.zeros(len(items), bool)
        other_rows = np.flatnonzero(~is_list)
        texts = to_raw_categorical(pd.Series([items[row] for row in other_rows], dtype=object))
        # In delimited text, an empty value is the empty set.
        is_blank = texts.isna() & (self.separator is None or "" in abstain)
        missing[~is_list] = is_blank | texts.isin(find_matching_labels(texts.categories, abstain))
        lists = [*(split_labels(text, self.separator) for text in texts.categories), []]
        for row, code in zip(other_rows, texts.codes, strict=True):
            items[row] = [] if missing[row] else lists[code]
        index = values.index if isinstance(values, pd.Series) else None
        sets = build_sets_from_lists(items, prefer_indicators=prefer_indicators)
        return MultilabelInput(sets, missing, index)


def _find_lists(values: Any) -> list[Any]:
    """Return the elements that are lists, unless all have length 1, as in a column vector."""
    is_column = isinstance(values, list | tuple) or getattr(values, "dtype", None) == "object"
    if not is_column or getattr(values, "ndim", 1) != 1:
        return []
    if not pd.api.types.infer_dtype(values).startswith(("mixed", "unknown")):
        return []
    lists = [value for value in values if isinstance(value, _LIST_TYPES) and np.iterable(value)]
    return lists if any(len(value) != 1 for value in lists) else []


def _has_no_list(values: Any) -> bool:
    return not any(isinstance(value, (*_LIST_TYPES, str)) for value in values)


def _to_table(values: Any, *, prefer_indicators: bool = True) -> Any:
    """Return a numeric DataFrame, array or sparse matrix; None for labels or label lists."""
    values = convert_arrow_table(values)
    if isinstance(values, Mapping):
        return pd.DataFrame(values)
    if isinstance(values, list | tuple | pd.Series) and any(isinstance(x, dict) for x in values):
        rows = [row if isinstance(row, dict) else {} for row in values]  # Label to score.
        return pd.DataFrame(rows, values.index if isinstance(values, pd.Series) else None)
    if isinstance(values, pd.DataFrame) or hasattr(values, "tocsr"):
        return values
    try:
        array = np.asarray(values)
    except ValueError:  # Lists of different lengths.
        return None
    if array.ndim == 3 and array.shape[2] == 2:  # scikit-learn's (rows, 2) for each label.
        return array[:, :, 1].T
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        return None
    if not isinstance(values, list | tuple):
        return array
    are_labels = array.dtype.kind in "iu" and (not prefer_indicators or array.max(initial=0) > 1)
    return None if are_labels or array.shape[1] < 2 else array


def _get_values(table: Any, input_name: str) -> Any:
    if not isinstance(table, pd.DataFrame):
        return table.tocsr() if hasattr(table, "tocsr") else table
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in table.dtypes):
        return table.to_numpy(np.result_type(*table.dtypes))
    return np.column_stack([to_floats(x, f"values of {input_name}") for _, x in table.items()])


def _is_indicator(values: Any) -> bool:
    items = values if isinstance(values, np.ndarray) else values.data
    return bool(((items == 0) | (items == 1)).all())


def _get_column_labels(table: Any) -> list[str] | None:
    if not isinstance(table, pd.DataFrame) or isinstance(table.columns, pd.RangeIndex):
        return None
    labels = [normalize_label(column_name) for column_name in table.columns]
    if len(set(labels)) < len(labels):
        raise MarsError(
            f"A table has two columns for one label: {quote_names(labels)}. Give each a unique "
            "name."
        )
    return labels


def _resolve_labels(table: Any, input_name: str, truth: MultilabelInput) -> list[str] | None:
    """Return the column names, or those of y_true if unnamed; None if the labels are indices."""
    if column_labels := _get_column_labels(table):
        return column_labels
    true_labels, width = truth.sets.labels, table.shape[1]
    if truth.is_table and width == len(true_labels):
        return list(true_labels)
    if truth.is_table or not set(true_labels) <= set(map(str, range(width))):
        raise MarsError(
            f"The {width:,} columns of {input_name} have no names, and cannot be matched to the "
            f"labels of y_true: {quote_names(true_labels)}. Name them, as in `pd.DataFrame(table, "
            "columns=binarizer.classes_)`."
        )
    return None


def _build_input(
    table: Any, indicators: Any, labels: list[str] | None, is_missing: np.ndarray | None = None
) -> MultilabelInput:
    index = table.index if isinstance(table, pd.DataFrame) else None
    is_missing = np.zeros(table.shape[0], bool) if is_missing is None else is_missing
    sets = build_sets_from_indicators(indicators, labels)
    return MultilabelInput(sets, is_missing, index, is_table=True)


def _split_scores(scores: Any, input_name: str, truth: MultilabelInput) -> dict[str | None, Vector]:
    if isinstance(scores, Mapping):
        return {normalize_label(label): to_vector(x, input_name) for label, x in scores.items()}
    table = _to_table(scores)
    if table is None:
        raise MarsError(f"The {input_name} need a column for each label: shape (rows, labels).")
    labels = _resolve_labels(table, input_name, truth) or map(str, range(table.shape[1]))
    if isinstance(table, pd.DataFrame):
        return dict(zip(labels, (column for _, column in table.items()), strict=True))
    return dict(zip(labels, (table.toarray() if hasattr(table, "tocsr") else table).T, strict=True))
