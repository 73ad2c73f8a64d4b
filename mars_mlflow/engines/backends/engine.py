"""The operations on a query engine that Narwhals lacks."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any, ClassVar, Self

import narwhals as nw
import pyarrow as pa

from mars_mlflow.engines.backends.part_files import PartFiles

type Frame = nw.LazyFrame[Any]

ROW = "row_index"
"""The Int64 column that numbers the rows of a source. See `Engine.has_row_order`."""


def generate_names(count: int) -> list[str]:
    """Return the names that replace a source's column names, by column index."""
    return [f"c{index}" for index in range(count)]


class Engine(ABC):
    """Runs lazy frames. Their column names are generated, so none needs quoting."""

    name: ClassVar[str]
    has_row_order: ClassVar[bool]
    """Whether `ROW` counts from 0 in the order of the source. Otherwise it is only unique."""

    def __init__(self) -> None:
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._resources.__exit__(*exception)

    @abstractmethod
    def from_arrow(self, table: pa.Table) -> Frame:
        """Send a small `table` to the engine."""

    @abstractmethod
    def from_native(self, source: Any) -> tuple[Frame, list[str]]:
        """Return a user's lazy frame with `ROW` and `generate_names`, and its column names."""

    @abstractmethod
    def read_files(self, files: PartFiles) -> Frame:
        """Read `files.names` under `generate_names`, and `ROW` if that costs nothing."""

    @abstractmethod
    def add_row_index(self, frame: Frame) -> Frame:
        """Materialize `frame` with the column `ROW`."""

    @abstractmethod
    def parse_numbers(self, frame: Frame, column: str, name: str) -> Frame:
        """Add column `name`: `column` cast to Float64, or null where that fails."""

    @abstractmethod
    def decode_suffix(self, frame: Frame, column: str, name: str, size: int) -> Frame:
        """Add column `name`: the last `size` UTF-8 bytes of `column` as a big-endian Int64."""

    @abstractmethod
    def convert_times(self, frame: Frame, column: str, name: str) -> Frame:
        """Add column `name`: dates, timestamps, ISO text or Unix microseconds as naive UTC."""

    @abstractmethod
    def convert_errors(self) -> AbstractContextManager[None]:
        """Raise the engine's errors as `MarsError`, and its interruption as `KeyboardInterrupt`."""

    @abstractmethod
    def add_uniform(self, frame: Frame, name: str, keys: Sequence[str], seed: int = 0) -> Frame:
        """Add column `name`: a hash of the `keys` columns and `seed`, uniform in [0, 1)."""

    @abstractmethod
    def collect(self, frame: Frame, limit: int) -> pa.Table:
        """Run `frame`, and return at most `limit` rows. No other method returns rows."""

    @abstractmethod
    def materialize(self, frame: Frame) -> Frame:
        """Run `frame` once into temporary storage, which is freed when the engine closes."""

    @abstractmethod
    def write_csv(self, frame: Frame, path: Path, header: Mapping[str, str]) -> None:
        """Write the columns that are keys of `header` to one local file, under its values."""
