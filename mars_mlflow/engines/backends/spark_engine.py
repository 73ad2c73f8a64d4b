"""Spark, classic or Connect. No setting of the session is changed."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import narwhals as nw
import pyarrow as pa
from pyarrow import csv
from pyspark import StorageLevel
from pyspark.errors import PySparkException, PySparkRuntimeError
from pyspark.sql import SparkSession, functions
from pyspark.sql.types import StringType, StructType

from mars_mlflow.engines.backends.engine import ROW, Engine, Frame, generate_names
from mars_mlflow.engines.backends.part_files import PartFiles
from mars_mlflow.errors import MarsError

_CLUSTER_VARIABLES = ("SPARK_REMOTE", "SPARK_HOME", "SPARK_CONF_DIR", "PYSPARK_GATEWAY_PORT")
_LOCAL_SETTINGS = {
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.ui.enabled": False,
    "spark.ui.showConsoleProgress": False,
}
_UTC_OFFSET = r":\d\d(\.\d+)? ?(Z|UTC|[+-]\d\d(:?\d\d)?)$"
_CSV_OPTIONS = {"escape": '"', "ignoreLeadingWhiteSpace": False, "ignoreTrailingWhiteSpace": False}


class SparkEngine(Engine):
    name = "spark"
    has_row_order = False

    def __init__(self, session: Any = None) -> None:
        """Use `session`, or the active one, or else start one."""
        super().__init__()
        with self._resources as stack:
            stack.enter_context(_convert_errors())
            self._session = session or _get_session()
            self._resources = stack.pop_all()

    def from_arrow(self, table: pa.Table) -> Frame:
        return nw.from_native(self._session.createDataFrame(table))

    def from_native(self, source: Any) -> tuple[Frame, list[str]]:
        frame = source.toDF(*generate_names(len(source.columns)))
        for field in frame.schema:
            if type(field.dataType).__name__ == "VectorUDT":  # Spark ML's `probability`.
                from pyspark.ml.functions import vector_to_array

                frame = frame.withColumn(field.name, vector_to_array(functions.col(field.name)))
        frame = frame.withColumn(ROW, functions.monotonically_increasing_id())
        return nw.from_native(frame), source.columns

    def read_files(self, files: PartFiles) -> Frame:
        paths, names = list(map(_escape_glob, files.paths)), generate_names(len(files.names))
        reader, schema = self._session.read, StructType()
        if files.separator:
            reader = reader.format("csv").options(
                **_CSV_OPTIONS, sep=files.separator, header=True, multiLine=True, mode="FAILFAST"
            )
            for name in names[: len(files.columns)]:
                schema.add(name, StringType())
        else:
            reader, schema = reader.format("parquet"), self._session.read.parquet(paths[0]).schema
        for name in files.partitions:
            reader = reader.option("basePath", f"file:{files.directory}")
            schema.add(name, StringType())
        frame = reader.schema(schema).load(paths).toDF(*names)
        if not files.separator:
            frame = frame.withColumn(ROW, functions.monotonically_increasing_id())
        return nw.from_native(frame)

    def add_row_index(self, frame: Frame) -> Frame:
        indexed = frame.to_native().withColumn(ROW, functions.monotonically_increasing_id())
        return self.materialize(nw.from_native(indexed))

    def parse_numbers(self, frame: Frame, column: str, name: str) -> Frame:
        parsed = functions.col(column).try_cast("double")
        return nw.from_native(frame.to_native().withColumn(name, parsed))

    def decode_suffix(self, frame: Frame, column: str, name: str, size: int) -> Frame:
        digits = functions.right(functions.hex(column), functions.lit(2 * size))
        numbers = functions.conv(digits, 16, 10).cast("long")
        return nw.from_native(frame.to_native().withColumn(name, numbers))

    def convert_times(self, frame: Frame, column: str, name: str) -> Frame:
        def add_to_epoch(microseconds: Any) -> Any:  # A cast would use the session's time zone.
            epoch = functions.lit("1970-01-01").cast("timestamp_ntz")
            return functions.timestamp_add("MICROSECOND", microseconds, epoch)

        values, native = functions.col(column), frame.to_native()
        times = values.try_cast("timestamp_ntz")
        instants = add_to_epoch(functions.unix_micros(values.try_cast("timestamp")))
        match native.schema[column].dataType.typeName():
            case "long":
                times = add_to_epoch(values)
            case "timestamp":
                times = instants
            case "string":
                times = functions.when(values.rlike(_UTC_OFFSET), instants).otherwise(times)
        return nw.from_native(native.withColumn(name, times))

    def convert_errors(self) -> AbstractContextManager[None]:
        return _convert_errors()

    def add_uniform(self, frame: Frame, name: str, keys: Sequence[str], seed: int = 0) -> Frame:
        bits = functions.shiftrightunsigned(functions.xxhash64(*keys, functions.lit(seed)), 11)
        return nw.from_native(frame.to_native().withColumn(name, bits.cast("double") * 2.0**-53))

    def collect(self, frame: Frame, limit: int) -> pa.Table:
        return frame.to_native().limit(limit).toArrow()

    def materialize(self, frame: Frame) -> Frame:
        # Unlike `persist`, a checkpoint shares no cache entry with the user's frames, and it
        # truncates the plan. Spark frees it when the frame is garbage collected.
        checkpoint = frame.to_native().localCheckpoint(storageLevel=StorageLevel.DISK_ONLY)
        return nw.from_native(checkpoint)

    def write_csv(self, frame: Frame, path: Path, header: Mapping[str, str]) -> None:
        """Write part files on the executors, and concatenate them. They must share `path`."""
        with TemporaryDirectory(prefix=".parts-", dir=path.parent) as directory:
            parts = Path(directory, "parts").absolute()
            writer = frame.select(*header).to_native().write
            writer.options(**_CSV_OPTIONS, compression="none").csv(f"file:{parts}")
            if not (paths := sorted(parts.glob("part-*"))):
                raise MarsError(
                    f"Spark's executors cannot write to {path.parent}. Choose an output directory "
                    "that they share with the driver."
                )
            names = list(header.values())
            csv.write_csv(pa.table([pa.nulls(0, pa.string())] * len(names), names=names), path)
            with path.open("ab") as output:
                for part in paths:
                    with part.open("rb") as file:
                        shutil.copyfileobj(file, output)


def _get_session() -> Any:
    """Return the process's session. A new one lasts until exit, since results may share it."""
    with suppress(PySparkRuntimeError):
        return SparkSession.active()
    settings = {} if any(map(os.environ.get, _CLUSTER_VARIABLES)) else _LOCAL_SETTINGS
    return SparkSession.builder.appName("mars-mlflow").config(map=settings).getOrCreate()


def _escape_glob(path: Path) -> str:
    return "file:" + re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", str(path))


@contextmanager
def _convert_errors() -> Iterator[None]:
    try:
        yield
    except PySparkException as error:
        raise MarsError(f"Spark failed: {str(error).strip().splitlines()[0][:500]}") from error
