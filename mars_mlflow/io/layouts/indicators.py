"""Tables with a column for each class or label: one-hot, multilabel indicators, probabilities."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from mars_mlflow.data.labels import quote_names
from mars_mlflow.data.multilabel.sets import build_sets_from_indicators, check_label_columns
from mars_mlflow.data.multilabel.text import to_json_lists
from mars_mlflow.errors import MarsError
from mars_mlflow.io.formats import column_names
from mars_mlflow.io.formats.label_column import read_indicators
from mars_mlflow.io.layouts.conventions import MODEL_NAME, PLACEHOLDER_NAME, is_marked
from mars_mlflow.io.layouts.prediction_columns import find_scores, is_normalized
from mars_mlflow.io.layouts.profiles import LabelSpace
from mars_mlflow.io.layouts.source_table import SourceTable
from mars_mlflow.runtime.labels import sort_labels
from mars_mlflow.runtime.parsing.values import normalize_column_name


def decode_indicator_columns(truth: SourceTable, tables: Sequence[SourceTable]) -> None:
    """Replace the truth's 0/1 columns by a column of labels, if `tables` predict those labels.

    A table with the same columns is decoded too. The result has one class per row if every
    table's rows sum to 1, and otherwise a list of labels.
    """
    options = truth.options
    if options.true_column or column_names.find_column_name(truth.columns, column_names.TRUE):
        return
    columns = truth.exclude(truth.find_all([options.id_column, *options.where]))
    labels = {x: x for x, column in columns.items() if read_indicators(column.sample) is not None}
    if len(labels) < 2:
        return
    indicator_tables = [table for table in tables if _is_indicator_table(table, list(labels))]
    if others := [table for table in tables if table not in indicator_tables]:
        keys = _get_predicted_keys(others, list(labels))
        prefix = next(iter(labels)).partition("_")[0] + "_"  # As `pandas.get_dummies` adds it.
        if not indicator_tables and keys.isdisjoint(map(normalize_column_name, labels)):
            stripped = {x: x.removeprefix(prefix) for x in labels if x.startswith(prefix)}
            labels = stripped if len(stripped) > 1 else labels
        predicted = {name: x for name, x in labels.items() if normalize_column_name(x) in keys}
        if not predicted and _has_only_one_hot_labels(truth, columns, list(labels), others):
            predicted = labels
        if not predicted or len(labels) < 2:
            return
        # Beside one-hot columns, the truth may have a 0/1 feature.
        if not indicator_tables and _is_one_hot(_read_matrix(truth, list(predicted))):
            labels = predicted
    if (true := _read_matrix(truth, list(labels))) is None:
        raise MarsError(
            f"The true labels in {quote_names(labels)} are not all 0 or 1. Correct them."
        )
    matrices = {truth: true} | {x: _read_matrix(x, list(labels)) for x in indicator_tables}
    is_multiclass = options.label_separator is None and all(
        options.threshold is None and is_normalized(table.columns, table.find_all(labels))
        if matrix is None
        else _is_one_hot(matrix)
        for table, matrix in matrices.items()
    )
    for table, matrix in matrices.items():
        names, classes = table.find_all(labels), list(labels.values())
        if matrix is None:
            new = {
                f"score_{x}": table.columns[y].values for x, y in zip(classes, names, strict=True)
            }
            table.renamed_columns = dict(zip(map(normalize_column_name, names), new, strict=True))
        else:
            if is_multiclass:
                decoded = pd.Categorical.from_codes(matrix.argmax(axis=1), pd.Index(classes))
            else:
                decoded = to_json_lists(build_sets_from_indicators(matrix == 1, classes))
            decoded[(matrix < 0).any(axis=1)] = None
            new = {"true_label" if table is truth else "pred_label": pd.Series(decoded, table.rows)}
        table.replace_columns(names, new)
        table.hidden_columns = set(new)
        kind = "class" if is_multiclass else "label"
        table.notes.append(f"Took {quote_names(labels)} as a column for each {kind}.")


def name_probability_columns(table: SourceTable, truth: SourceTable, space: LabelSpace) -> None:
    """Rename the columns 0, 1... of a saved `predict_proba` matrix for the sorted classes."""
    options, classes = table.options, sort_labels(space.classes)
    names = [str(index) for index in range(len(classes))]
    is_named = options.predicted_column or options.score_column or options.classifiers
    # Indicator columns have an order of their own, which need not be the sorted one.
    if is_named or space.is_multilabel or truth.hidden_columns or list(classes) == names:
        return
    if list(table.exclude([column_names.ROW_NAME])) != names:
        return
    if all(table.columns[x].has_numbers for x in names) and is_normalized(table.columns, names):
        new = {f"score_{x}": table.columns[y].values for x, y in zip(classes, names, strict=True)}
        table.replace_columns(names, new)
        table.hidden_columns, table.has_positional_scores = set(new), True
        table.notes.append(
            f"Took the columns as probabilities of {quote_names(classes)}, in order."
        )


def _has_only_one_hot_labels(
    truth: SourceTable, columns: Iterable[str], labels: list[str], tables: Sequence[SourceTable]
) -> bool:
    """Return whether `columns` are ids and one-hot `labels`, none of which is a binary target.

    One of two named columns is a valid binary target, as is a column that `tables` have too.
    """
    others = set(columns) - {*labels, column_names.ROW_NAME}
    is_positional = labels == [str(index) for index in range(len(labels))]
    is_shared = any(table.find_all(labels) for table in tables)
    return (
        all(map(column_names.is_id_name, others))
        and (is_positional or (len(labels) > 2 and not is_shared))
        and _is_one_hot(_read_matrix(truth, labels))
    )


def _is_indicator_table(table: SourceTable, labels: Sequence[str]) -> bool:
    """Return whether `table` has only an id and a column for each label. Raise for a subset."""
    options, present = table.options, [label for label in labels if table.find(label)]
    others = table.exclude([*table.find_all([*present, *options.where]), column_names.ROW_NAME])
    if options.predicted_column or options.classifiers or len(present) < 2 or len(others) > 1:
        return False
    check_label_columns(table.title or "a table of predictions", present, labels)
    return True


def _get_predicted_keys(tables: Sequence[SourceTable], labels: Sequence[str]) -> set[str]:
    """Return the `normalize_column_name` of each label that `tables` predict or have scores for."""
    predicted: list[str | None] = []
    for table in tables:
        named = table.find_all([table.options.predicted_column, *table.options.classifiers])
        for name, column in table.columns.items():
            is_model = (
                is_marked(name) or MODEL_NAME.search(name) or PLACEHOLDER_NAME.fullmatch(name)
            )
            if (is_model or name in named or len(table.columns) <= 2) and column.is_categorical:
                predicted.extend(column.labels.categories)
        predicted += [x for group in find_scores(table.columns, labels) for x in group.by_class]
    return set(map(normalize_column_name, filter(None, predicted)))


def _read_matrix(table: SourceTable, labels: Sequence[str]) -> np.ndarray | None:
    """Return shape (rows, labels): 1, 0, or -1 if missing. None if there are other values."""
    columns = [read_indicators(table.columns[name].values) for name in table.find_all(labels)]
    return None if any(column is None for column in columns) else np.array(columns).T


def _is_one_hot(matrix: np.ndarray | None) -> bool:
    return matrix is not None and bool(((matrix.sum(axis=1) == 1) | (matrix < 0).any(axis=1)).all())
