"""Parse the data rows of delimited text into Arrow columns, in parallel chunks."""

import csv
import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from mars_mlflow.errors import MarsError
from mars_mlflow.io.formats.content import Content
from mars_mlflow.io.formats.header import is_number
from mars_mlflow.io.formats.table import TOTAL_LABELS
from mars_mlflow.threads import map_in_threads

# In a tie the first wins: decimal commas can make a semicolon file look comma-separated too.
SEPARATORS = "\t;,|"

_BLOCKS_PER_CHUNK = 4
_LINE_SEARCH_BYTES = 2**16

ParsedRows = tuple[pa.Table, list[str]]
"""The columns, and the skipped comment lines."""


class UnclosedQuoteError(MarsError):
    """A quote is not closed at the end of its field."""


class _ChunkingError(Exception):
    """A chunk has a ragged line, or a multiline field that a chunk boundary may have split."""


@dataclass(frozen=True)
class RowParser:
    separator: str
    types: Sequence[pa.DataType]
    block_bytes: int
    """The maximum length of a row."""

    def parse(self, text: Content, start: int) -> ParsedRows:
        """Parse `text[start:]`. Raise `ArrowInvalid` for a type mismatch or an overlong row.

        Arrow tokenizes its entire input before converting any of it, which takes three times the
        memory of the result. Chunks reuse that memory.
        """
        offsets = _find_chunk_offsets(text, start, _BLOCKS_PER_CHUNK * self.block_bytes)
        if len(offsets) > 2:
            with suppress(_ChunkingError, UnclosedQuoteError):
                chunks = map_in_threads(
                    lambda span: self._parse_chunk(text[slice(*span)]),
                    pairwise(offsets),
                    row_count=len(text),
                )
                tables, skipped = zip(*chunks, strict=True)
                return _concat_tables(tables), [*chain(*skipped)]
        return self._parse_unchunked(text[:], start)

    def _parse_chunk(self, text: bytes) -> ParsedRows:
        ragged: list[tuple[str, int]] = []
        try:
            table, skipped = self._read_csv(text, 0, ragged, use_threads=False)
        except pa.ArrowInvalid:
            if ragged:
                raise _ChunkingError from None
            raise
        if b'"' in text:
            if _has_multiline_rows(text, 0, table, skipped):
                raise _ChunkingError
            _check_quotes(text[text.rfind(b"\n", 0, -1) + 1 :], self.separator)
        return pa.table(list(map(_downcast_dictionary, table.columns)), table.column_names), skipped

    def _parse_unchunked(self, text: bytes, start: int) -> ParsedRows:
        ragged: list[tuple[str, int]] = []
        try:
            table, skipped = self._read_csv(text, start, ragged, use_threads=True)
        except pa.ArrowInvalid:
            if not ragged:
                raise
            offset, line, field_count = min((text.find(x.encode(), start), x, n) for x, n in ragged)
            if "\n" in line:
                _check_quotes(text, self.separator)
            raise MarsError(
                f"Line {len(text[: offset + 1].splitlines()):,} has {field_count} cells, and the "
                f'table has {len(self.types)} columns: "{line[:80]}". Complete or remove the line, '
                "and quote any cell that contains the separator."
            ) from None
        # An unclosed quote merges the following rows into one field.
        if text.find(b'"', start) >= 0 and _has_multiline_rows(text, start, table, skipped):
            _check_quotes(text, self.separator)
        return table, skipped

    def _read_csv(
        self, text: bytes, start: int, ragged: list[tuple[str, int]], *, use_threads: bool
    ) -> ParsedRows:
        """Append a line of another width to `ragged`, with that width, and raise."""
        skipped: list[str] = []

        def handle_invalid_row(line: arrow_csv.InvalidRow) -> str:
            parts = (part.strip(' \t"\x1a') for part in line.text.split(self.separator))
            fields = list(filter(None, parts))
            if fields and not _is_comment_line(fields, line.actual_columns):
                ragged.append((line.text, line.actual_columns))
                return "error"
            if fields and not fields[0].startswith("```"):
                skipped.append(line.text)
            return "skip"

        names = [str(position) for position in range(len(self.types))]
        has_quotes = text.find(b'"', start) >= 0
        table = arrow_csv.read_csv(
            pa.BufferReader(pa.py_buffer(text).slice(start)),
            arrow_csv.ReadOptions(
                column_names=names, block_size=self.block_bytes, use_threads=use_threads
            ),
            arrow_csv.ParseOptions(
                delimiter=self.separator,
                quote_char='"' if has_quotes else False,
                newlines_in_values=has_quotes,
                invalid_row_handler=handle_invalid_row,
            ),
            arrow_csv.ConvertOptions(
                check_utf8=not text.isascii(),  # Arrow's check of each cell is ten times as slow.
                column_types=dict(zip(names, self.types, strict=True)),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        return table, skipped


def _find_chunk_offsets(text: Content, start: int, step: int) -> list[int]:
    """Return chunk boundaries about `step` bytes apart, each at the start of a line."""
    targets = range(start + step, len(text) - _LINE_SEARCH_BYTES, step)
    ends = {offset: text[offset : offset + _LINE_SEARCH_BYTES].find(b"\n") for offset in targets}
    return [start, *(offset + end + 1 for offset, end in ends.items() if end >= 0), len(text)]


def _downcast_dictionary(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Store dictionary indices as int8 if they fit."""
    if pa.types.is_dictionary(column.type):
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.dictionary(pa.int8(), column.type.value_type))
    return column


def _concat_tables(tables: Sequence[pa.Table]) -> pa.Table:
    table = pa.concat_tables(tables, promote_options="permissive")
    with suppress(pa.ArrowInvalid):  # The unified dictionary may overflow int8 indices.
        return table.unify_dictionaries()
    return table


def _has_multiline_rows(text: bytes, start: int, table: pa.Table, skipped: Sequence[str]) -> bool:
    """Compare line and row counts first, which usually avoids scanning the values."""
    ends = np.count_nonzero(np.frombuffer(text, np.uint8)[start:-1] == ord("\n"))
    lines = (ends or text.count(b"\r", start, -1)) + 1
    return bool(lines > table.num_rows + len(skipped)) and _has_line_breaks(table, skipped)


def _has_line_breaks(table: pa.Table, skipped: Sequence[str]) -> bool:
    chunks = (chunk for column in table.columns for chunk in column.chunks)
    text_chunks = (chunk for chunk in chunks if not pa.types.is_primitive(chunk.type))
    arrays = (getattr(chunk, "dictionary", chunk) for chunk in text_chunks)
    return any(
        pc.any(pc.match_substring_regex(fields, "[\r\n]")).as_py()
        for fields in chain([pa.array(skipped, pa.large_string())], arrays)
    )


def _is_comment_line(fields: Sequence[str], width: int) -> bool:
    """Return whether `fields` are a comment, footnote or total, and not a truncated row."""
    first = fields[0]
    if first.startswith("#") or first.lower() in TOTAL_LABELS:
        return True
    has_other_separator = any(first.count(mark) >= 2 for mark in SEPARATORS) and " " not in first
    return width == 1 and not is_number(first) and not has_other_separator


def _check_quotes(text: bytes, separator: str) -> None:
    lines = io.TextIOWrapper(io.BytesIO(text), "utf-8", newline="")
    reader = csv.reader(lines, delimiter=separator, strict=True)
    last_valid_line = 0
    try:
        for _ in reader:
            last_valid_line = reader.line_num
    except csv.Error:
        raise UnclosedQuoteError(
            f"Line {last_valid_line + 1:,} opens a quote that is not closed at the end of its "
            'cell. Close it, and escape a quote inside a cell by doubling it ("").'
        ) from None
