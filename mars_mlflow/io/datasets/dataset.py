"""Read a training set: features, labels and ids, with a log of what was inferred."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mars_mlflow.data.task import Task
from mars_mlflow.data.testset import DEFAULT_WEIGHT_COLUMN, NO_GROUPS
from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.io.datasets.columns import (
    ParsedColumn,
    describe_columns,
    read_columns,
    resolve_column_name,
)
from mars_mlflow.io.datasets.feature_selection import choose_ids, select_features
from mars_mlflow.io.datasets.target import infer_target, infer_task, read_labeled_rows
from mars_mlflow.io.datasets.time_column import read_times
from mars_mlflow.io.datasets.weight_columns import (
    WeightColumns,
    describe_weights,
    read_weights,
    resolve_weight_columns,
    validate_weight_roles,
)
from mars_mlflow.io.formats.column_formats import infer_decimal_mark
from mars_mlflow.io.formats.files import prefix_errors, read_table
from mars_mlflow.io.formats.table import Table
from mars_mlflow.runtime.parsing.values import ColumnFormat, normalize_column_name


@dataclass(frozen=True, eq=False)
class Dataset:
    """The labeled rows of a table, before splitting."""

    name: str
    features: pd.DataFrame
    """float64, str and datetime64 columns on a RangeIndex."""
    formats: Mapping[str, ColumnFormat]
    column_aliases: Sequence[Sequence[str | int]]
    """For each column that a model may need, the names under which pandas reads it."""
    labels: pd.Categorical
    rows: NDArray[np.intp]
    """Indices into the table's data rows."""
    ids: pd.Index
    """Unique: the values of `id_column`, or else `rows`."""
    target: str
    task: Task
    id_column: str | None
    split_columns: pd.DataFrame
    """The group or time columns of the split, under their requested names."""
    shared_ids: pd.DataFrame
    """`group_column`, or else the identifier columns with repeated values, such as a patient id."""
    group_column: str | None
    """A column name or `NO_GROUPS`, if one was requested."""
    weights: WeightColumns
    content_hash: str
    choices: tuple[str, ...]
    """The inferred settings, as lines to print."""
    notes: tuple[str, ...]
    """Notes on parsing and skipped rows. They are stored with the run, so they quote no values."""

    @property
    def positive(self) -> str | None:
        return self.task.positive


def read_dataset(
    path: str | Path,
    *,
    display_name: str | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    **choices: Any,
) -> Dataset:
    """Read a training set. `choices` are passed to `build_dataset`."""
    name = display_name or Path(path).name
    with prefix_errors(name):
        return build_dataset(read_table(path, encoding=encoding, sheet=sheet), name, **choices)


def build_dataset(
    table: Table,
    name: str,
    *,
    target: str | None = None,
    positive: object = None,
    id_column: str | None = None,
    drop: Sequence[str] = (),
    keep: Sequence[str] = (),
    na_is_class: bool | None = None,
    weight_column: str | None = None,
    count_column: str | None = None,
    group_column: str | None = None,
    split_columns: Sequence[str] = (),
    by_time: bool = False,
) -> Dataset:
    """Build a training set. `split_columns` hold groups, or timestamps if `by_time` is true."""
    choices = list(table.notes)
    if id_column is not None:
        id_column = resolve_column_name(str(id_column), table, "id_column")
    split_names = {x: resolve_column_name(x, table, "split.column") for x in split_columns}
    weight_names = resolve_weight_columns(table, weight_column, count_column, [target, *drop])
    group_names = []
    if group_column is not None and group_column != NO_GROUPS:
        group_column = resolve_column_name(group_column, table, "group_column")
        group_names = [group_column]
    drop = _resolve_column_names(drop, table, "drop")
    keep = _resolve_column_names(keep, table, "keep")
    if conflicts := [x for x in drop if x in keep]:
        raise MarsError(f'"{conflicts[0]}" is in both drop and keep. Remove it from one.')
    reserved = {*split_names.values(), *filter(None, [id_column]), *group_names}
    validate_weight_roles(weight_names, [*keep, id_column, group_column])
    reserved.update(weight_names.values())
    if weight_column is not None:  # The default column is no feature, even if it is unused.
        reserved.update(x for x in table.frame if x.casefold() == DEFAULT_WEIGHT_COLUMN)
    target = _choose_target(table, target, {*reserved, *drop, *keep}, choices)
    label_notes: list[str] = []
    labels, rows = read_labeled_rows(table.frame, target, label_notes, na_is_class=na_is_class)
    choices += label_notes
    task = infer_task(labels, positive, target, choices)

    unused = {*drop, *reserved} - {*split_names.values(), *weight_names.values(), *keep}
    columns = read_columns(rows.drop(columns=target), infer_decimal_mark(table), lenient=unused)
    selection = select_features(
        columns,
        labels,
        target=target,
        first_column=rows.columns[0],
        reserved=reserved,
        drop=drop,
        keep=keep,
    )
    if not selection.features:
        raise MarsError(
            f'No column is left to predict "{target}" from. Add some features or, to use an '
            "identifier or a copy of the target, ",
            Fix(keep=Placeholder("COLUMN")),
            ".",
        )
    id_column, ids = choose_ids(rows, id_column, selection.identifiers, choices)
    weights = read_weights(weight_names, columns, ids)
    choices += describe_weights(weights)
    shared_ids = selection.shared_ids if group_column is None else group_names
    empty = [x for x, column in columns.items() if column.missing_count == len(rows)]
    choices += describe_columns(selection.features, [*table.empty_columns, *empty])
    choices += selection.notes
    features = {x: column.parsed for x, column in selection.features.items()}
    split_values = {
        requested_name: read_times(columns[x]) if by_time else columns[x].parsed
        for requested_name, x in split_names.items()
    }
    return Dataset(
        name=name,
        features=build_frame(features, len(rows)),
        formats={column_name: column.format for column_name, column in selection.features.items()},
        column_aliases=_list_column_aliases(table, list(selection.features)),
        labels=labels,
        rows=rows.index.to_numpy(),
        ids=ids,
        target=target,
        task=task,
        id_column=id_column,
        split_columns=build_frame(split_values, len(rows)),
        shared_ids=build_frame({x: columns[x].parsed for x in shared_ids}, len(rows)),
        group_column=group_column,
        weights=weights,
        content_hash=compute_content_hash(columns, id_column, target, labels, ids),
        choices=tuple(choices),
        notes=(*table.redacted_notes, *(f"{line}." for line in label_notes)),
    )


def build_frame(columns: Mapping[str, pd.Series], row_count: int) -> pd.DataFrame:
    arrays = {name: column.array for name, column in columns.items()}
    return pd.DataFrame(arrays, index=pd.RangeIndex(row_count))


def _resolve_column_names(names: Sequence[str], table: Table, parameter: str) -> list[str]:
    empty = set(map(normalize_column_name, table.empty_columns))
    nonempty = (name for name in names if normalize_column_name(name) not in empty)
    return [resolve_column_name(name, table, parameter) for name in nonempty]


def _choose_target(
    table: Table, requested_name: str | None, reserved: set[str], choices: list[str]
) -> str:
    if requested_name is not None:
        target, reason = resolve_column_name(str(requested_name), table, "target"), "as given"
    else:
        target, reason = infer_target(table, reserved)
    if target in reserved:
        raise MarsError(
            f'"{target}" is the target, so it cannot be in drop, keep, id_column or split.column, '
            "nor hold weights, counts or groups."
        )
    choices.append(f"Target: {target} ({reason})")
    return target


def _list_column_aliases(table: Table, features: Sequence[str]) -> list[Sequence[str | int]]:
    if table.has_header:
        return [sorted({name, table.raw_names.get(name, name)}) for name in features]
    # Include unused positions, to distinguish the features from a renumbered array.
    positions = range(int(table.frame.columns[-1].removeprefix("column_")))
    aliases: list[Sequence[str | int]] = [[x, int(x.removeprefix("column_")) - 1] for x in features]
    return [*([position] for position in positions), *aliases]


def compute_content_hash(
    columns: Mapping[str, ParsedColumn],
    id_column: str | None,
    target: str,
    labels: pd.Categorical,
    ids: pd.Index,
) -> str:
    """Hash parsed values, so that neither the file's format nor its column order matters."""
    nonempty = {
        x: c.parsed for x, c in columns.items() if x != id_column and c.missing_count < len(ids)
    }
    digest = hashlib.sha256()
    for name, column in [("", ids), *sorted({**nonempty, target: labels}.items())]:
        values = pd.Series(column, copy=False)
        if values.dtype.kind == "f":
            content = values.to_numpy() + 0.0  # Canonicalize -0.0, and NaN below.
            content[np.isnan(content)] = np.nan
        elif values.dtype.kind in "iM":
            content = values.to_numpy().view(np.int64)
        else:
            content = pd.util.hash_pandas_object(values, index=False).to_numpy()
        digest.update(f"{name}\0{len(content)}\0".encode())
        digest.update(np.ascontiguousarray(content).data)
    return digest.hexdigest()
