"""Small queries that the steps of reading a log share."""

from collections.abc import Sequence
from typing import Any

import narwhals as nw
import pyarrow as pa

from mars_mlflow.data.labels import MAX_CLASSES
from mars_mlflow.engines.backends.engine import Engine, Frame

COUNT = "row_count"
_MAX_CASE_BRANCHES = 16


def compute_scalars(engine: Engine, frame: Frame, *aggregates: nw.Expr) -> list[Any]:
    """Return the value of each of `aggregates`, from one scan."""
    named = {f"value_{index}": x for index, x in enumerate(aggregates)}
    return [column[0].as_py() for column in engine.collect(frame.select(**named), 1).columns]


def count_rows(engine: Engine, frame: Frame) -> int:
    return compute_scalars(engine, frame, nw.len())[0]


def count_where(condition: nw.Expr) -> nw.Expr:
    """Return the aggregate that counts the rows in which `condition` is true."""
    return nw.when(condition).then(1).count()


def count_by(frame: Frame, *columns: str) -> Frame:
    return frame.group_by(*columns).agg(nw.len().alias(COUNT))


def count_values(engine: Engine, frame: Frame, columns: Sequence[str]) -> dict[str, pa.Table]:
    """Return each column's distinct values, null too, and their `COUNT`.

    A column with more than `MAX_CLASSES` values is cut off just above that number.
    """
    patterns = engine.collect(count_by(frame, *columns), MAX_CLASSES + 1)
    if len(patterns) > MAX_CLASSES and len(columns) > 1:
        return {x: count_values(engine, frame, [x])[x] for x in columns}
    return {x: sum_counts(patterns, x) for x in columns}


def sum_counts(table: pa.Table, column: str) -> pa.Table:
    """Return the distinct values of `column` and the sum of their `COUNT`."""
    totals = table.group_by(column).aggregate([(COUNT, "sum")])
    return pa.table({column: totals[column], COUNT: totals[f"{COUNT}_sum"]})


def is_any_of(column: str, values: Sequence[object]) -> nw.Expr:
    """Return whether `column` is in `values`, in which None matches null."""
    present = [x for x in values if x is not None]
    condition = nw.col(column).is_in(present).fill_null(False) if present else nw.lit(False)
    return condition | nw.col(column).is_null() if None in values else condition


def map_values(
    engine: Engine, frame: Frame, column: str, name: str, keys: pa.Array, values: pa.Array
) -> Frame:
    """Add column `name`: the item of `values` for each of `keys`, which are all that `column` has.

    A null key or value gives null.
    """
    lookup = pa.table({column: keys, name: values})
    is_complete = lookup.filter(keys.is_valid())[name].null_count == 0
    lookup = lookup.drop_null()
    pairs = list(zip(lookup[column].to_pylist(), lookup[name].to_pylist(), strict=True))
    dtype = nw.from_native(lookup).schema[name]
    if is_complete and pa.types.is_integer(keys.type) and all(x == y for x, y in pairs):
        return frame.with_columns(nw.col(column).cast(dtype).alias(name))
    if len(pairs) > _MAX_CASE_BRANCHES or dtype.is_temporal() or pa.types.is_floating(keys.type):
        return frame.join(engine.from_arrow(lookup), on=column, how="left")
    mapped = nw.lit(None, dtype)
    for key, value in pairs:
        mapped = nw.when(nw.col(column) == key).then(nw.lit(value, dtype)).otherwise(mapped)
    return frame.with_columns(mapped.alias(name))
