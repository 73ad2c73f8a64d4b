"""Read a separate test file with the column formats and classes of the training set."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from mars_mlflow.data.labels import quote_names
from mars_mlflow.errors import Fix, MarsError
from mars_mlflow.io.datasets.columns import (
    ParsedColumn,
    describe_unparsable,
    read_columns,
    resolve_column_name,
)
from mars_mlflow.io.datasets.dataset import Dataset, build_frame, compute_content_hash
from mars_mlflow.io.datasets.feature_selection import choose_ids
from mars_mlflow.io.datasets.identifiers import find_identifiers
from mars_mlflow.io.datasets.target import read_labeled_rows
from mars_mlflow.io.datasets.weight_columns import (
    describe_weights,
    has_column,
    read_weights,
    resolve_weight_columns,
)
from mars_mlflow.io.formats.column_formats import DecimalMark, infer_decimal_mark, read_column
from mars_mlflow.io.formats.files import prefix_errors, read_table
from mars_mlflow.io.formats.table import Table
from mars_mlflow.runtime.parsing.values import (
    ColumnFormat,
    find_unparsable_values,
    normalize_column_name,
    parse_column,
)

_MAX_UNPARSABLE_FRACTION = 0.05


def read_test_file(
    path: str | Path,
    training_set: Dataset,
    *,
    id_column: str | None = None,
    encoding: str | None = None,
    drop: Sequence[str] = (),
) -> Dataset:
    """Read `path` with the formats of `training_set`, extended by its own unparsable values."""
    name = Path(path).name
    with prefix_errors(name):
        table = read_table(path, encoding=encoding)
        choices = list(table.notes)
        target = resolve_column_name(training_set.target, table, "target")
        labels, rows = read_labeled_rows(
            table.frame, target, choices, training_classes=list(training_set.labels.categories)
        )
        decimal = infer_decimal_mark(table)
        formats = training_set.formats
        features = {x: _read_feature(x, training_set, table, rows, decimal) for x in formats}
        used_columns = [target, *(x.raw.name for x in features.values())]
        remaining = rows.drop(columns=used_columns, errors="ignore")
        others = read_columns(remaining, decimal, lenient=remaining.columns)
        # A downsampled training file may be weighted while its test file is not, or vice versa.
        weight_column, count_column = (
            str(x.name) if x is not None and has_column(table, str(x.name)) else None
            for x in map(training_set.weights.get, ("weight_column", "count_column"))
        )
        weight_names = resolve_weight_columns(table, weight_column, count_column, [target, *drop])
        shared_ids = {
            x: resolve_column_name(x, table, "group_column")
            for x in training_set.shared_ids
            if x == training_set.group_column
            or normalize_column_name(x) in map(normalize_column_name, others)
        }
        id_key = normalize_column_name(training_set.id_column)
        identifiers = [x for x in others if normalize_column_name(x) == id_key]
        identifiers += find_identifiers(others, labels, rows.columns[0])
        identifiers = [x for x in identifiers if x not in weight_names.values()]
        if id_column is not None:
            id_column = resolve_column_name(id_column, table, "id_column")
        id_column, ids = choose_ids(rows, id_column, list(dict.fromkeys(identifiers)), choices)
        weights = read_weights(weight_names, others, ids)
    choices += describe_weights(weights)
    choices += [
        f"No column {x.name}, so each row has a weight of 1"
        for option, x in training_set.weights.items()
        if option not in weights
    ]
    columns = {str(x.raw.name): x for x in features.values()} | others
    return replace(
        training_set,
        name=name,
        features=build_frame({x: column.parsed for x, column in features.items()}, len(rows)),
        formats={x: column.format for x, column in features.items()},
        labels=labels,
        ids=ids,
        rows=rows.index.to_numpy(),
        id_column=id_column,
        split_columns=build_frame({}, len(rows)),
        shared_ids=build_frame({x: columns[y].parsed for x, y in shared_ids.items()}, len(rows)),
        weights=weights,
        content_hash=compute_content_hash({**others, **features}, id_column, target, labels, ids),
        choices=tuple(f"{name}: {line}" for line in [*choices, *describe_unparsable(features)]),
    )


def _read_feature(
    name: str, training_set: Dataset, table: Table, rows: pd.DataFrame, decimal: DecimalMark | None
) -> ParsedColumn:
    format = training_set.formats[name]
    if normalize_column_name(name) in map(normalize_column_name, table.empty_columns):
        raw = pd.Series(np.nan, index=rows.index)
    else:
        try:
            raw = rows[resolve_column_name(name, table)]
        except MarsError:
            raise MarsError(
                f'There is no column "{name}", which the training file has. Give both files the '
                "same header, or ",
                Fix(drop=name),
                ".",
            ) from None
    parsed = _parse_feature(raw, format, decimal)
    unparsable = find_unparsable_values(raw, parsed)
    if len(unseen := _find_unseen_values(parsed, unparsable, format, training_set.features[name])):
        raise MarsError(
            f'Column "{name}" holds {quote_names(unseen.unique(), 4)}, where the training file has '
            f"{quote_names(format.levels, 4) or format.kind + 's'}. Use one format, or ",
            Fix(drop=name),
            ".",
        )
    unparsable_values = tuple(sorted({*format.unparsable_values, *unparsable}))
    return ParsedColumn(raw, replace(format, unparsable_values=unparsable_values), parsed)


def _parse_feature(raw: pd.Series, format: ColumnFormat, decimal: DecimalMark | None) -> pd.Series:
    """Parse `raw`, whose number or date format may differ from the training file's."""
    parsed = parse_column(raw, format)
    has_other_dates = format.kind == "date" and len(find_unparsable_values(raw, parsed))
    if format.kind == "number" or has_other_dates:
        inferred_format, reparsed = read_column(raw, decimal or format.decimal)
        if inferred_format.kind == format.kind:
            return reparsed
    return parsed


def _find_unseen_values(
    parsed: pd.Series, unparsable: pd.Series, format: ColumnFormat, training_values: pd.Series
) -> pd.Series:
    """Return the values unseen in training, if they are too many to be due to chance."""
    if format.kind == "category":
        values = parsed[parsed.notna() & ~parsed.isin(format.levels)]
        # Good-Turing estimate: unseen categories are as frequent as singletons were in training.
        expected = (training_values.value_counts() == 1).sum() / len(training_values)
        limit = (expected + (1 - expected) / 2) * parsed.count()
    else:
        values = unparsable[~unparsable.isin(format.unparsable_values)]
        limit = max(1, _MAX_UNPARSABLE_FRACTION * len(parsed))
    return values if len(values) > limit else values[:0]
