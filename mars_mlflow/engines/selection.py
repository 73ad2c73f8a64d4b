"""Choose between reading in memory and a query engine, without importing an engine."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from mars_mlflow.data.labels import quote_names
from mars_mlflow.errors import Fix, MarsError
from mars_mlflow.io.formats.files import find_parts, is_parquet, strip_compression_suffix
from mars_mlflow.options import ENGINES, ComparisonOptions

MIN_PARQUET_VALUES = 100_000_000
"""Rows times columns."""
MIN_TEXT_BYTES = 2**30
_MIN_PARQUET_ROWS = 2_000_000
_COMPRESSION_RATIO = 4
_LAZY_FRAME_TYPES = {
    ("duckdb", "DuckDBPyRelation"): "duckdb",
    ("polars", "LazyFrame"): "duckdb",
    ("pyspark.sql", "DataFrame"): "spark",
}


def get_native_engine(source: object) -> str | None:
    """Return the engine for a DuckDB relation, Polars LazyFrame or Spark DataFrame."""
    for (module, name), engine in _LAZY_FRAME_TYPES.items():
        if isinstance(source, getattr(sys.modules.get(module), name, ())):
            return engine
    return None


def select_engine(sources: Sequence[Any], options: ComparisonOptions) -> str | None:
    """Return `duckdb`, `spark`, or None to read `sources` in memory."""
    if engine := get_requested_engine(sources, options):
        return None if engine == "memory" else engine
    paths = [Path(x).expanduser() for x in sources if isinstance(x, str | Path)]
    return "duckdb" if sum(map(_measure_size, paths)) >= 1 else None


def validate_in_memory(sources: Sequence[Any], options: ComparisonOptions) -> None:
    """Raise `MarsError` if `sources` or `options` call for a query engine."""
    if (engine := get_requested_engine(sources, options)) not in (None, "memory"):
        raise MarsError(
            f"This operation needs every row in memory, so it cannot run on engine={engine!r}. "
            "Unset engine, and give files or DataFrames that are not lazy."
        )


def get_requested_engine(sources: Sequence[Any], options: ComparisonOptions) -> str | None:
    """Return the engine that `options` name or that a lazy frame requires."""
    if options.engine not in (None, *ENGINES):
        raise MarsError(f"engine must be one of {quote_names(ENGINES)}; got {options.engine!r}.")
    tables = [*sources, options.truth, options.data]
    required = set(filter(None, map(get_native_engine, tables)))
    if len(required) > 1:
        raise MarsError("A Spark DataFrame cannot be joined with a DuckDB or Polars frame.")
    if required and options.engine not in (None, *required):
        raise MarsError(
            f"engine={options.engine!r} cannot run this lazy frame. Collect it first, or ",
            Fix(engine=required.pop()),
            ".",
        )
    return next(iter(required), options.engine)


def _measure_size(path: Path) -> float:
    """Return the size of a table as a fraction of the smallest that is large."""
    with suppress(MarsError, OSError, ValueError):  # The reader reports these.
        directory, parts = find_parts(path)
        files = [directory / part for part in parts]
        if not files[0].is_file():
            return 0
        if is_parquet(files[0]):
            from pyarrow import parquet

            shapes = [(x.num_rows, x.num_columns) for x in map(parquet.read_metadata, files)]
            value_fraction = sum(rows * columns for rows, columns in shapes) / MIN_PARQUET_VALUES
            return min(value_fraction, sum(rows for rows, _ in shapes) / _MIN_PARQUET_ROWS)
        ratio = (
            1 if strip_compression_suffix(files[0]).name == files[0].name else _COMPRESSION_RATIO
        )
        return ratio * sum(file.stat().st_size for file in files) / MIN_TEXT_BYTES
    return 0
