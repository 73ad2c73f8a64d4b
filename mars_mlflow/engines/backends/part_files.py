"""The Parquet or CSV files of one table, in runs that have the same columns."""

import codecs
import csv
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Self

import pyarrow as pa

from mars_mlflow.errors import Fix, MarsError
from mars_mlflow.io.formats.delimited import read_delimited
from mars_mlflow.io.formats.directories import parse_partition_values
from mars_mlflow.io.formats.files import (
    SUFFIXES,
    find_parts,
    is_parquet,
    split_sheet,
    strip_compression_suffix,
)

_HEAD_BYTES = 2**20
_COMPRESSION_SUFFIXES = {".gz", ".zst"}
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


class UnsupportedInputError(MarsError):
    """Only the in-memory reader can read this input."""

    @classmethod
    def build(cls, feature: str, alternative: str = "") -> Self:
        return cls(
            f"A query engine cannot read {feature}. ",
            f"{alternative}; or to" if alternative else "To",
            " read it in memory, ",
            Fix(engine="memory"),
            ".",
        )


@dataclass(frozen=True)
class PartFiles:
    directory: Path
    paths: Sequence[Path]
    columns: Sequence[str]
    """The columns that are stored in each file."""
    partitions: Mapping[str, Sequence[str | None]]
    """The other columns, from `key=value` directories: one value per file."""
    row_counts: Sequence[int]
    """One per file; 0 for CSV."""
    separator: str | None
    """None for Parquet."""

    @property
    def names(self) -> list[str]:
        return [*self.columns, *self.partitions]


def list_part_files(source: str | Path, encoding: str | None = None) -> list[PartFiles]:
    """List the files of a path or glob in row order.

    Raises:
        UnsupportedInputError: If they are neither Parquet nor plain UTF-8 CSV with a header.
    """
    directory, parts = find_parts(split_sheet(Path(source).expanduser().absolute())[0])
    if not (first := directory / parts[0]).is_file():
        raise UnsupportedInputError.build("a pipe", "Save it as a file")
    separator = None if is_parquet(first) else _detect_separator(first, encoding)
    headers = {
        part: _read_csv_header(directory / part, separator)
        if separator
        else _read_parquet_header(directory / part, is_only_file=len(parts) == 1)
        for part in parts
    }
    partitions = {part: parse_partition_values(part.parent) for part in parts}
    runs = []
    for (schema, keys), run in groupby(parts, lambda x: (headers[x][0], [*partitions[x]])):
        members, columns = list(run), [name for name, _ in schema]
        values = {x: [partitions[part][x] for part in members] for x in keys if x not in columns}
        paths, row_counts = [directory / x for x in members], [headers[x][1] for x in members]
        runs += [PartFiles(directory, paths, columns, values, row_counts, separator)] * bool(
            columns
        )
    return runs


def _read_parquet_header(path: Path, *, is_only_file: bool) -> tuple[list[tuple[str, str]], int]:
    """Return each column's name and type, and the row count."""
    from pyarrow import parquet

    try:
        metadata = parquet.read_metadata(path)
    except (pa.ArrowException, OSError) as error:
        raise MarsError(f"{path} is damaged or not Parquet ({str(error)[:200]}).") from None
    schema = metadata.schema.to_arrow_schema()
    for index in (schema.pandas_metadata or {}).get("index_columns", ()) if is_only_file else ():
        if isinstance(index, dict) and (index["name"] or index["start"] or index["step"] != 1):
            raise UnsupportedInputError.build(
                "ids that are stored as a pandas RangeIndex", "Save them as a column"
            )
    names = ["" if _PANDAS_INDEX.fullmatch(name) else name for name in schema.names]
    return list(zip(names, map(str, schema.types), strict=True)), metadata.num_rows


def _read_csv_header(path: Path, separator: str) -> tuple[list[tuple[str, str]], int]:
    rows = csv.reader(io.StringIO(_read_head(path), newline=""), delimiter=separator)
    return [(name, "text") for name in next(rows, ())], 0


def _read_head(path: Path) -> str:
    try:
        with pa.input_stream(path) as stream:
            return codecs.getincrementaldecoder("utf-8-sig")().decode(stream.read(_HEAD_BYTES))
    except UnicodeDecodeError:
        raise UnsupportedInputError.build("text that is not UTF-8", "Convert it") from None
    except OSError as error:
        raise MarsError(f"{path} cannot be read ({str(error)[:200]}).") from None


def _detect_separator(path: Path, encoding: str | None) -> str:
    suffixes = {path.suffix.lower(), strip_compression_suffix(path).suffix.lower()}
    if formats := suffixes & (SUFFIXES - _COMPRESSION_SUFFIXES):
        raise UnsupportedInputError.build(f"{min(formats)} files", "Save it as Parquet or CSV")
    if encoding and not re.fullmatch(r"(?i)utf[-_]?8([-_]sig)?|ascii", encoding):
        raise UnsupportedInputError.build(f"encoding={encoding!r}", "Convert it to UTF-8")
    head = _read_head(path)
    lines = io.StringIO(head, newline="").readlines()
    # Cut at a line break outside quotes.
    end = min(len(lines), 300)
    while end > 2 and sum(line.count('"') for line in lines[:end]) % 2:
        end -= 1
    is_cut = end > 2 and end == len(lines) and not head.endswith("\n")
    table = read_delimited("".join(lines[: end - is_cut]).encode()) if end > 1 else None
    if table is None:
        return max(",;\t|", key=head.count)
    separator = table.separator or ","
    header = [name for name, _ in _read_csv_header(path, separator)[0]]
    is_plain = table.has_header and set(table.raw_names.values()) - {""} <= set(header)
    if not is_plain or separator == " " or table.notes:
        raise UnsupportedInputError.build(
            "text other than one header line followed by delimited rows", "Save it as Parquet"
        )
    return separator
