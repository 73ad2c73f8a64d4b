"""Read a table from a file, directory or DataFrame in any supported format."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa

from mars_mlflow.errors import MarsError
from mars_mlflow.io.formats.content import Content, FileContent
from mars_mlflow.io.formats.delimited import read_delimited
from mars_mlflow.io.formats.directories import (
    is_glob,
    list_parts,
    match_parts,
    parse_partition_values,
    read_text_parts,
)
from mars_mlflow.io.formats.encodings import ENCODING_FIX, FORMAT_ADVICE, to_utf8, validate_text
from mars_mlflow.io.formats.npy import read_npy
from mars_mlflow.io.formats.records import is_arff, read_arff, read_json
from mars_mlflow.io.formats.table import Table, convert_frame
from mars_mlflow.progress import track_progress

MAX_BYTES = 8 * 2**30
"""The size limit of one file, before and after decompression."""

WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_JSON_SUFFIXES = {".jsonl", ".ndjson", ".json"}
_ARCHIVE_ERRORS = (EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)
_PARSE_ERRORS = (OSError, ValueError, pa.ArrowException, *_ARCHIVE_ERRORS)


def _open_zip(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [x for x in archive.namelist() if not x.endswith("/") and "__MACOSX" not in x]
        if len(names) != 1:
            raise MarsError(f"The archive holds {len(names)} files. Unpack it and name the table.")
        return archive.open(names[0])


_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, compression="zstd"),
    ".zip": _open_zip,
}
PARQUET_SUFFIXES = {".parquet", ".pq"}
SUFFIXES = frozenset({*WORKBOOK_SUFFIXES, *_JSON_SUFFIXES, *PARQUET_SUFFIXES, *_OPENERS, ".npy"})
"""The suffixes that select a reader. A file with any other is read as delimited text."""


@contextmanager
def prefix_errors(name: str | None) -> Iterator[None]:
    """Prefix the message of any `MarsError` with the file's `name`."""
    try:
        yield
    except MarsError as error:
        if name is None:
            raise
        error.args = (f"{name}: ", *error.args)
        raise


def strip_compression_suffix(path: Path) -> Path:
    return Path(path.stem if path.suffix.lower() in _OPENERS else path.name)


def is_workbook(path: Path) -> bool:
    return strip_compression_suffix(path).suffix.lower() in WORKBOOK_SUFFIXES


def split_sheet(path: Path) -> tuple[Path, str | None]:
    """Split `book.xlsx:test` into path and sheet. Sheet names cannot contain a colon."""
    name, colon, sheet = path.name.rpartition(":")
    return (path.with_name(name), sheet) if colon and is_workbook(Path(name)) else (path, None)


def is_parquet(file: Path) -> bool:
    return file.suffix.lower() in PARQUET_SUFFIXES or FileContent(file)[:4] == b"PAR1"


def find_parts(path: Path) -> tuple[Path, list[Path]]:
    """Return a directory and the files in it that `path` names: a file, a directory or a glob."""
    if is_glob(path):
        return match_parts(path)
    if not path.exists():
        raise MarsError(f"There is no such file as {path.absolute()}. Check the path.")
    if path.is_dir():
        return path, list_parts(path, is_known_table=path.suffix.lower() in PARQUET_SUFFIXES)
    return path.parent, [Path(path.name)]


@track_progress("Reading the table")
def read_table(
    source: str | Path | pd.DataFrame,
    *,
    encoding: str | None = None,
    sheet: str | int | None = None,
) -> Table:
    """Read `source` into a `Table`. Raise `MarsError` if it is missing or invalid."""
    if isinstance(source, pd.DataFrame):
        return convert_frame(source)
    path, path_sheet = split_sheet(Path(source).expanduser())
    suffix = strip_compression_suffix(path).suffix.lower()
    try:
        if not path.exists() or path.is_dir():
            return _read_parts(*find_parts(path), encoding)
        if suffix in PARQUET_SUFFIXES:
            return _read_parquet(path)
        if suffix == ".npy":
            return read_npy(_open_content(path)[:])
        if suffix == ".eval":
            raise MarsError(
                "This is an Inspect log in its binary format. Convert it with "
                "`inspect log convert --to json`, and name the JSON file."
            )
        if suffix in WORKBOOK_SUFFIXES:
            from mars_mlflow.io.formats.workbooks import read_workbook

            return read_workbook(_open_content(path)[:], path_sheet or sheet)
        text, legacy_encoding = _load_text(path, encoding)
        return _record_encoding(_parse_text(text, suffix), legacy_encoding, is_guess=not encoding)
    except MarsError, MemoryError:
        raise
    except PermissionError:
        raise MarsError("Permission denied. Check the file's permissions.") from None
    except _PARSE_ERRORS as error:
        raise _build_parse_error(error) from None


def _load_text(path: Path, encoding: str | None) -> tuple[Content, str | None]:
    content = _open_content(path)
    validate_text(content, encoding)
    return to_utf8(content, encoding)


def _parse_text(text: Content, suffix: str) -> Table:
    read = read_json if suffix in _JSON_SUFFIXES else read_arff if is_arff(text) else read_delimited
    return read(text)


def _record_encoding(table: Table, legacy_encoding: str | None, *, is_guess: bool) -> Table:
    guess = f"Guessed the encoding {legacy_encoding}. If letters look wrong, name another."
    notes = [guess] if legacy_encoding and is_guess else []
    return replace(table, notes=(*notes, *table.notes), encoding=legacy_encoding)


def _read_parquet_parts(directory: Path, parts: list[Path]) -> Table:
    """Concatenate `parts`. A `key=value` directory adds a column of text, unless it is stored."""
    from pyarrow import dataset

    source = dataset.dataset([str(directory / part) for part in parts])
    files = list(source.get_fragments())
    # By default Arrow keeps only the columns of the first file.
    schema = pa.unify_schemas([x.physical_schema for x in files], promote_options="permissive")
    frame = dataset.FileSystemDataset(files, schema, source.format).to_table().to_pandas()
    partitions = pd.DataFrame([parse_partition_values(x.parent) for x in parts], dtype="str")
    for key in partitions.columns.difference(schema.names, sort=False):
        frame[key] = pd.Categorical(partitions[key]).repeat([x.count_rows() for x in files])
    return convert_frame(frame)


def _read_parts(directory: Path, parts: list[Path], encoding: str | None) -> Table:
    _check_size(sum((directory / part).stat().st_size for part in parts))
    if is_parquet(directory / parts[0]):
        return _read_parquet_parts(directory, parts)
    sizes, encodings = [], []

    def load_part(part: Path) -> bytes:
        with prefix_errors(str(part)):
            text, legacy_encoding = _load_text(directory / part, encoding)
        sizes.append(len(text))
        _check_size(sum(sizes))
        encodings.append(legacy_encoding)
        return text[:]

    suffix = strip_compression_suffix(parts[0]).suffix.lower()
    table = read_text_parts(parts, load_part, lambda text: _parse_text(text, suffix))
    return _record_encoding(table, next(filter(None, encodings), None), is_guess=not encoding)


def _build_parse_error(error: Exception) -> MarsError:
    if "invalid UTF8" in str(error):
        return MarsError("The file is not UTF-8 throughout. Save it so, or ", ENCODING_FIX, ".")
    return MarsError(f"The file is damaged or not a table ({str(error)[:200]}). {FORMAT_ADVICE}")


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise MarsError(
            f"The table is larger than the limit of {MAX_BYTES / 2**30:g} GiB. "
            "Keep only the rows and columns that you need."
        )


def _open_content(path: Path) -> Content:
    _check_size(path.stat().st_size)
    if path.suffix.lower() not in _OPENERS:
        return FileContent(path) if path.is_file() else path.read_bytes()  # Or else a pipe.
    content = io.BytesIO()
    with _OPENERS[path.suffix.lower()](path) as file:
        while block := file.read(2**24):
            content.write(block)
            _check_size(content.tell())
    return content.getvalue()


def _read_parquet(path: Path) -> Table:
    from mars_mlflow.io.formats.parquet import read_row_groups

    _check_size(path.stat().st_size)
    return convert_frame(read_row_groups(path).to_pandas(split_blocks=True, self_destruct=True))
