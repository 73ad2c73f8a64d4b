"""Choose the weights, counts, groups and costs among the predictions' columns and the metadata."""

from dataclasses import replace
from typing import Any

import pandas as pd

from mars_mlflow.data.alignment import Alignment
from mars_mlflow.data.labels import quote_names
from mars_mlflow.data.miss_cost import parse_constant_cost
from mars_mlflow.data.predictions import Predictions
from mars_mlflow.data.row_values import VALUE_ROLES, find_differences, merge_row_values
from mars_mlflow.data.testset import RowColumns
from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.io.formats.column_formats import infer_decimal_mark, read_column, read_numbers
from mars_mlflow.io.formats.column_names import find_column_name
from mars_mlflow.io.formats.table import Table, convert_frame
from mars_mlflow.io.time_role import assign_time_role
from mars_mlflow.option_fields import get_values
from mars_mlflow.options import WeightOptions
from mars_mlflow.runtime.parsing.values import normalize_column_name


def is_disabled(option_value: object) -> bool:
    """Return whether a field of `WeightOptions` is `none`, or a cost that names no column."""
    if isinstance(option_value, str):
        return option_value.casefold() == "none"
    return option_value is not None


def parse_weights(values: pd.Series, table: Table | None = None) -> pd.Series:
    """Parse a column of `table`. Unparsable text is kept, for `TestSet.build` to report."""
    if values.dtype.kind in "biuf":
        return values
    table = table or convert_frame(values.reset_index(name="weight"))
    format, numbers = read_column(values, infer_decimal_mark(table))
    if format.kind != "number":
        numbers = read_numbers(values, table)
    if not numbers.hasnans:
        return numbers
    return numbers.astype(object).where(numbers.notna(), values.astype(object))


def build_predictions(
    alignment: Alignment, columns: RowColumns, options: WeightOptions
) -> Predictions:
    """Build `alignment` with the joined `columns`, whose metadata `options` may name."""
    columns = assign_weight_roles(alignment.columns.merge(columns), alignment.ids, options)
    predictions = replace(alignment, columns=assign_time_role(columns, options)).build()
    provenance = replace(predictions.provenance, miss_cost=parse_constant_cost(options.miss_cost))
    return replace(predictions, provenance=provenance)


def assign_weight_roles(columns: RowColumns, ids: pd.Index, options: WeightOptions) -> RowColumns:
    """Give each role its column. Weights and counts leave the metadata, so no rule uses them.

    Raises:
        MarsError: If a named column is absent, or the predictions and the metadata disagree in it.
    """
    metadata = pd.DataFrame() if columns.metadata is None else columns.metadata
    fields: dict[str, Any] = {}
    notes, dropped = list(columns.notes), set[str]()
    named = [_find_column(metadata, x) for x in get_values(options, WeightOptions).values()]
    for role, spec in VALUE_ROLES.items():
        requested, values = getattr(options, spec.option), getattr(columns, role)
        values = values if isinstance(values, pd.Series) else None
        default = _find_column([x for x in metadata if x not in named], spec.default_name)
        used = [default]
        if is_disabled(requested):
            fields[role] = False if role == "groups" else None
        else:
            if values is not None and requested and not _find_column([str(values.name)], requested):
                values = None
            name = _find_column(metadata, requested) if requested else default
            if name and values is None:
                values = metadata[name]
                fields[role] = values if role == "groups" else parse_weights(values).rename(name)
                notes.append(f'Took "{name}" as {spec.description}.')
            elif name and role != "groups":  # A run's codes also number the missing values.
                sources = {
                    "The predictions": {role: values},
                    "the metadata": {role: metadata[name]},
                }
                merge_row_values(sources, ids)
            if values is None and requested:
                raise _build_unknown_column_error(columns, role, requested)
            if values is not None and (copy := _find_column(metadata, values.name)):
                used += [] if find_differences(role, values, metadata[copy]).any() else [copy]
        dropped.update(filter(None, used) if role in ("sample_weight", "counts") else ())
    if dropped:
        fields["metadata"] = metadata.drop(columns=list(dropped))
        fields["metadata"] = None if fields["metadata"].columns.empty else fields["metadata"]
    return replace(columns, notes=tuple(notes), **fields)


def _find_column(names: Any, name: object) -> str | None:
    return str(name) if name in names else find_column_name(names, [normalize_column_name(name)])


def _build_unknown_column_error(columns: RowColumns, role: str, requested: str) -> MarsError:
    option, stored = VALUE_ROLES[role].option, getattr(columns, role)
    names = [stored.name] if isinstance(stored, pd.Series) else []
    names += [] if columns.metadata is None else list(columns.metadata)
    return MarsError(
        f"{option}={requested!r} not found; available columns: {quote_names(names, 30) or 'none'}. "
        "For a table that has it, ",
        Fix(data=Placeholder("TABLE")),
        ".",
    )
