"""DuckDB on a private connection, with a memory limit and a temporary directory to spill to."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager
from itertools import accumulate, count
from pathlib import Path
from typing import Any

import duckdb
import narwhals as nw
import pyarrow as pa
from duckdb import (
    ColumnExpression,
    ConstantExpression,
    FunctionExpression,
    SQLExpression,
    StarExpression,
)
from pyarrow import csv, parquet

from mars_mlflow.engines.backends.engine import ROW, Engine, Frame, generate_names
from mars_mlflow.engines.backends.part_files import PartFiles, UnsupportedInputError
from mars_mlflow.errors import MarsError
from mars_mlflow.processes import create_temp_directory

MEMORY_LIMIT_VARIABLE = "MARS_DUCKDB_MEMORY_LIMIT"
_MIB_PER_THREAD = 256
_MAX_THREADS = 16
_INTERRUPT_INTERVAL_SECONDS = 0.1
_READ_PARQUET = "read_parquet($paths, hive_partitioning = false)"
_READ_CSV = """read_csv($paths, columns = $columns, delim = $separator, header = true, quote = '"',
    escape = '"', auto_detect = false, hive_partitioning = false)"""
_CSV_ERROR = re.compile(
    r"CSV Error on Line: (?P<line>\d+).*\n(?P<cause>[^\n]+)\n+Possible "
    r".*\n  file = (?P<path>[^\n]+)",
    re.DOTALL,
)


class DuckDBEngine(Engine):
    name = "duckdb"
    has_row_order = True

    def __init__(self) -> None:
        super().__init__()
        thread_count = min(os.process_cpu_count() or 1, _MAX_THREADS)
        memory_limit = f"{_MIB_PER_THREAD * max(thread_count, 2)}MiB"
        self._serial_numbers = count()
        with self._resources as stack:
            self._directory = stack.enter_context(create_temp_directory())
            stack.enter_context(_convert_errors())
            config: dict[str, Any] = {
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "memory_limit": os.environ.get(MEMORY_LIMIT_VARIABLE, memory_limit),
                "temp_directory": str(self._directory / "spill"),
                "threads": thread_count,
            }
            self._connection = stack.enter_context(duckdb.connect(config=config))
            self._connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
            self._resources = stack.pop_all()

    def from_arrow(self, table: pa.Table) -> Frame:
        parquet.write_table(table, path := self._create_path())
        return nw.from_native(self._read_temp_file(path))

    def from_native(self, source: Any) -> tuple[Frame, list[str]]:
        """Run `source` once, in its own library, into a file: its settings stay as they are."""
        path = self._create_path()
        if isinstance(source, duckdb.DuckDBPyRelation):
            names = source.columns
            source.to_parquet(str(path))
        else:
            from polars.exceptions import PolarsError

            try:
                names = source.collect_schema().names()
                source.sink_parquet(path)
            except (OSError, PolarsError) as error:
                raise MarsError(
                    f"The LazyFrame cannot be run ({_get_first_line(error)}). Correct its query."
                ) from error
        return self._read_with_row_index(path, generate_names(len(names))), names

    def read_files(self, files: PartFiles) -> Frame:
        names = generate_names(len(files.names))
        stored_names = names[: len(files.columns)]
        parameters: dict[str, Any] = {"paths": [glob.escape(str(x)) for x in files.paths]}
        expressions: list[Any] = list(map(ColumnExpression, stored_names))
        for name, values in zip(names[len(stored_names) :], files.partitions.values(), strict=True):
            expressions.append(_select_by_file(values).cast("VARCHAR").alias(name))
        if files.separator:
            columns = dict.fromkeys(stored_names, "VARCHAR")
            parameters |= {"columns": columns, "separator": files.separator}
            query = f"SELECT *, file_index FROM {_READ_CSV}"
        else:
            row_index = ColumnExpression("file_row_number")
            if len(files.paths) > 1:
                row_index += _select_by_file([0, *accumulate(files.row_counts)])
            expressions.append(row_index.alias(ROW))
            query = _build_parquet_query(stored_names)
        return nw.from_native(self._query(query, parameters).select(*expressions))

    def add_row_index(self, frame: Frame) -> Frame:
        path = self._write_temp_file(frame)
        return self._read_with_row_index(path, frame.columns)

    def parse_numbers(self, frame: Frame, column: str, name: str) -> Frame:
        return _add_column(frame, name, SQLExpression(f"TRY_CAST({column} AS DOUBLE)"))

    def decode_suffix(self, frame: Frame, column: str, name: str, size: int) -> Frame:
        text = FunctionExpression("hex", ColumnExpression(column))
        digits = FunctionExpression("right", text, ConstantExpression(2 * size))
        literal = FunctionExpression("concat", ConstantExpression("0x"), digits)
        return _add_column(frame, name, literal.cast("BIGINT"))

    def convert_times(self, frame: Frame, column: str, name: str) -> Frame:
        dtype, times = frame.collect_schema()[column], ColumnExpression(column)
        if dtype.is_integer():
            times = FunctionExpression("make_timestamp", times)
        elif dtype == nw.String:
            times = SQLExpression(f"TRY_CAST({column} AS TIMESTAMPTZ)")
        return _add_column(frame, name, times.cast("TIMESTAMP"))

    def convert_errors(self) -> AbstractContextManager[None]:
        return _convert_errors()

    def add_uniform(self, frame: Frame, name: str, keys: Sequence[str], seed: int = 0) -> Frame:
        # The hash of several values only combines their hashes, so it is hashed again.
        combined = FunctionExpression(
            "hash", *map(ColumnExpression, keys), ConstantExpression(seed)
        )
        bits = FunctionExpression(
            ">>", FunctionExpression("hash", combined), ConstantExpression(11)
        )
        uniform = bits.cast("DOUBLE") * ConstantExpression(2.0**-53)
        return _add_column(frame, name, uniform)

    def collect(self, frame: Frame, limit: int) -> pa.Table:
        return self._run_interruptibly(frame.to_native().limit(limit).to_arrow_table)

    def materialize(self, frame: Frame) -> Frame:
        path = self._write_temp_file(frame)
        return nw.from_native(self._read_temp_file(path))

    def write_csv(self, frame: Frame, path: Path, header: Mapping[str, str]) -> None:
        # DuckDB would rename columns that differ only in case, so Arrow writes the batches.
        with frame.select(*header).to_native().to_arrow_reader(2**16) as batches:
            names = list(header.values())
            schema = batches.schema.empty_table().rename_columns(names).schema
            with csv.CSVWriter(str(path), schema) as writer:
                for batch in batches:
                    writer.write_batch(batch.rename_columns(names))

    def _query(self, sql: str, parameters: Mapping[str, Any]) -> duckdb.DuckDBPyRelation:
        """Bind `parameters` under unique names, which joined relations must have."""
        prefix = f"query{next(self._serial_numbers)}_"
        values = {prefix + name: value for name, value in parameters.items()}
        return self._connection.sql(sql.replace("$", f"${prefix}"), params=values)

    def _run_interruptibly[T](self, run_query: Callable[[], T]) -> T:
        """Run in another thread, because DuckDB may not handle Ctrl-C until a query ends."""
        with ThreadPoolExecutor(1) as executor:
            future = executor.submit(run_query)
            try:
                wait([future])
            finally:
                while not future.done():
                    self._connection.interrupt()
                    wait([future], _INTERRUPT_INTERVAL_SECONDS)
            return future.result()

    def _write_temp_file(self, frame: Frame) -> Path:
        path = self._create_path()
        self._run_interruptibly(lambda: frame.to_native().to_parquet(str(path)))
        return path

    def _create_path(self) -> Path:
        return self._directory / f"{next(self._serial_numbers)}.parquet"

    def _read_temp_file(self, path: Path) -> duckdb.DuckDBPyRelation:
        return self._connection.read_parquet(glob.escape(str(path)), hive_partitioning=False)

    def _read_with_row_index(self, path: Path, names: Sequence[str]) -> Frame:
        parameters = {"paths": [glob.escape(str(path))]}
        relation = self._query(_build_parquet_query(names), parameters)
        return nw.from_native(relation).rename({"file_row_number": ROW}).select(*names, ROW)


def _add_column(frame: Frame, name: str, expression: duckdb.Expression) -> Frame:
    return nw.from_native(frame.to_native().select(StarExpression(), expression.alias(name)))


def _build_parquet_query(generated_names: Sequence[str]) -> str:
    aliases = ", ".join(generated_names)
    return f"SELECT *, file_index, file_row_number FROM {_READ_PARQUET} AS source({aliases})"


def _select_by_file(values: Sequence[object]) -> duckdb.Expression:
    position = ColumnExpression("file_index").cast("BIGINT") + ConstantExpression(1)
    return FunctionExpression("list_extract", ConstantExpression(list(values)), position)


@contextmanager
def _convert_errors() -> Iterator[None]:
    try:
        yield
    except duckdb.InterruptException:
        raise KeyboardInterrupt from None
    except duckdb.OutOfMemoryException as error:
        raise MarsError(
            f"DuckDB ran out of memory or temporary space ({_get_first_line(error)}). Set "
            f"{MEMORY_LIMIT_VARIABLE} to a larger size, such as 8GB, or TMPDIR to a larger disk."
        ) from None
    except (duckdb.InvalidInputException, duckdb.ConversionException) as error:
        match = _CSV_ERROR.search(str(error))
        feature = match and f"line {match['line']} of {match['path']} ({match['cause']})"
        raise UnsupportedInputError.build(
            feature or f"this input ({_get_first_line(error)})"
        ) from None
    except duckdb.IOException as error:
        raise MarsError(f"DuckDB cannot read or write a file: {_get_first_line(error)}") from error


def _get_first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:300]
