"""Resolve and read the sample weights and counts of a data set."""

from collections.abc import Collection, Iterable, Mapping

import pandas as pd

from mars_mlflow.data.testset import DEFAULT_WEIGHT_COLUMN
from mars_mlflow.data.weights import validate_counts, validate_weights
from mars_mlflow.errors import MarsError
from mars_mlflow.io.datasets.columns import ParsedColumn, resolve_column_name
from mars_mlflow.io.formats.table import Table
from mars_mlflow.runtime.parsing.values import normalize_column_name

type WeightColumns = Mapping[str, pd.Series]
"""Validated values, named after their column, by option: `weight_column` or `count_column`."""


def has_column(table: Table, name: str) -> bool:
    """Check whether `table` has a column that matches `name`, even an empty one."""
    names = [*table.frame, *table.empty_columns]
    return normalize_column_name(name) in map(normalize_column_name, names)


def resolve_weight_columns(
    table: Table, weight_column: str | None, count_column: str | None, excluded: Iterable[object]
) -> dict[str, str]:
    """Return the column of each option. `sample_weight` is the default, unless `excluded`."""
    excluded_keys = map(normalize_column_name, [*excluded, count_column])
    is_excluded = normalize_column_name(DEFAULT_WEIGHT_COLUMN) in excluded_keys
    if weight_column is None and not is_excluded and has_column(table, DEFAULT_WEIGHT_COLUMN):
        weight_column = DEFAULT_WEIGHT_COLUMN
    requested_names = {"weight_column": weight_column, "count_column": count_column}
    return {
        option: resolve_column_name(name, table, option)
        for option, name in requested_names.items()
        if name is not None
    }


def validate_weight_roles(names: Mapping[str, str], other_columns: Collection[str | None]) -> None:
    """Raise `MarsError` if a weight or count column has a second role."""
    for option, name in names.items():
        if name in other_columns or [*names.values()].count(name) > 1:
            raise MarsError(
                f'{option}="{name}" has a second role. It cannot also be in keep, '
                "id_column, group_column or the other of weight_column and count_column."
            )


def read_weights(
    names: Mapping[str, str], columns: Mapping[str, ParsedColumn], ids: pd.Index
) -> WeightColumns:
    """Validate the columns in `names`. An error names the first invalid row by its id."""
    validators = {"weight_column": validate_weights, "count_column": validate_counts}
    return {
        option: pd.Series(validators[option](columns[x].parsed.rename(x), ids, option), name=x)
        for option, x in names.items()
    }


def describe_weights(weights: WeightColumns) -> list[str]:
    """Return a line for each of `weights`."""
    titles = {"weight_column": "Sample weights", "count_column": "Row counts"}
    return [f"{titles[option]}: {x.name} (not a feature)" for option, x in weights.items()]
