"""Read a Parquet file with a low peak memory."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet


def read_row_groups(path: Path) -> pa.Table:
    """Read numeric columns into preallocated arrays: Arrow's reallocation doubles peak memory."""
    with parquet.ParquetFile(path, pre_buffer=False) as file:
        if file.num_row_groups < 2:
            return file.read()
        schema = file.schema_arrow
        columns = [_ColumnBuilder(data_type, file.metadata.num_rows) for data_type in schema.types]
        for group in map(file.read_row_group, range(file.num_row_groups)):
            for column, values in zip(columns, group.columns, strict=True):
                column.extend(values)
    return pa.table([column.to_array() for column in columns], schema=schema)


class _ColumnBuilder:
    """Copies leading null-free numeric chunks into one array, and keeps the other chunks."""

    def __init__(self, data_type: pa.DataType, row_count: int) -> None:
        is_number = pa.types.is_integer(data_type) or pa.types.is_floating(data_type)
        self._numbers = np.empty(row_count, data_type.to_pandas_dtype()) if is_number else None
        self._data_type, self._length = data_type, 0
        self._chunks: list[pa.Array] = []

    def extend(self, values: pa.ChunkedArray) -> None:
        if self._numbers is None or self._chunks or values.null_count:
            self._chunks += values.chunks
        else:
            self._numbers[self._length : self._length + len(values)] = values.to_numpy()
            self._length += len(values)

    def to_array(self) -> pa.ChunkedArray:
        leading = [] if self._numbers is None else [pa.array(self._numbers[: self._length])]
        return pa.chunked_array(leading + self._chunks, self._data_type)
