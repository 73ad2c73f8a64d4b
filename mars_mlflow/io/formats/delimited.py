"""Read CSV, TSV and other delimited text."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mars_mlflow.errors import MarsError
from mars_mlflow.io.formats.column_names import PREDICTED, UNAMBIGUOUS_TRUE, is_id_name
from mars_mlflow.io.formats.content import Content
from mars_mlflow.io.formats.header import find_layout, find_modal_width
from mars_mlflow.io.formats.row_parser import SEPARATORS, ParsedRows, RowParser, UnclosedQuoteError
from mars_mlflow.io.formats.table import Table, build_table, check_column_count
from mars_mlflow.runtime.parsing.values import normalize_column_name

_SAMPLE_ROWS = 300
_SAMPLE_BYTES = 2**20
_BLOCK_BYTES = 2**20
_MAX_ROW_BYTES = 2**24
_DECIMALS = re.compile(r"(?:-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?;|;)*+")
_SMALL_INTEGERS = re.compile(r"(?:(?:0|-?[1-9][0-9]{0,3});)++")
_TEXT = pa.large_string()


def read_delimited(text: Content, separator: str | None = None) -> Table:
    """Read UTF-8 `text`. Possible ids remain strings, which preserves the zeros of `007`."""
    csv.field_size_limit(max(csv.field_size_limit(), 2**30))  # The default rejects long fields.
    if declared := re.match(rb'"?sep=([\t -~])"?[\r\n]+', text[:100]):  # Excel's hint.
        separator, text = declared[1].decode(), text[declared.end() :]
    separator = separator or _detect_separator(_read_first_lines(text))
    try:
        return _read_with_separator(text, separator)
    except UnclosedQuoteError:
        if separator != "\t":
            raise
    # Many TSV files are unquoted, so treat quotes as literal characters.
    quoted = re.sub(rb"[^\t\r\n]+", rb'"\g<0>"', text[:].replace(b'"', b'""'))
    return _read_with_separator(quoted, separator)


def _read_with_separator(text: Content, separator: str) -> Table:
    lines = _read_first_lines(text)
    if separator == " ":
        text = re.sub(rb"(?m)^ +| +(?= |\r?$)", b"", text[:])
        lines = _read_first_lines(text)
    elif _has_padded_quotes(lines, separator):
        text = text[:].replace(f'{separator} "'.encode(), f'{separator}"'.encode())
        lines = _read_first_lines(text)

    rows = _split_rows(lines, separator)
    if not any(cell.strip() for row in rows for cell in row):
        raise MarsError("The file is empty. Check the step that wrote it.")
    check_column_count(find_modal_width(rows)[0])
    layout = find_layout(rows)
    reader = csv.reader(lines, delimiter=separator)
    list(islice(reader, layout.first_data_row))
    start = len("".join(lines[: reader.line_num]).encode())
    if not (text[start : start + _SAMPLE_BYTES].strip() or text[start:].strip()):
        raise MarsError("There is a header but no rows. Check the step that wrote the file.")

    sample = [row for row in rows[layout.first_data_row :] if len(row) == layout.width]
    values = list(zip(*sample, strict=True)) or [()] * layout.width
    names = layout.header or [""] * layout.width
    text_types = list(map(_choose_text_type, names, values, strict=True))
    number_types = [_infer_number_type(*x, separator) for x in zip(names, values, strict=True)]
    block_bytes = max(_BLOCK_BYTES, 4096 * layout.width)  # Each column of a block has a fixed cost.
    try:
        types = [number or other for number, other in zip(number_types, text_types, strict=True)]
        columns, skipped = _parse_rows(RowParser(separator, types, block_bytes), text, start)
    except pa.ArrowInvalid:  # Text in a numeric column, or a row longer than a block.
        parser = RowParser(separator, text_types, max(block_bytes, _MAX_ROW_BYTES))
        try:
            columns, skipped = _parse_rows(parser, text, start)
        except pa.ArrowInvalid as error:
            if "straddl" in str(error):  # Arrow's error for a row that spans three blocks.
                raise _build_long_row_error("A row") from None
            raise
    notes = layout.notes
    if skipped:
        example = min(skipped)[:60]
        notes.append(f'Skipped {len(skipped):,} of the lines as comments, such as "{example}".')
    frame = columns.to_pandas(split_blocks=True, self_destruct=True)
    table = build_table(frame, layout.header, notes, separator)
    return table if layout.target is None else replace(table, marked_target=names[layout.target])


def _parse_rows(parser: RowParser, text: Content, start: int) -> ParsedRows:
    """Parse, and enforce `_MAX_ROW_BYTES`: Arrow accepts a row of up to two blocks."""
    columns, skipped = parser.parse(text, start)
    if min(len(text), 2 * parser.block_bytes) > _MAX_ROW_BYTES:
        row_bytes = np.full(len(columns), columns.num_columns - 1)
        for column in columns.columns:
            if not pa.types.is_primitive(column.type):
                row_bytes += pc.binary_length(column.cast(_TEXT)).fill_null(0).to_numpy()
        if row_bytes.max(initial=0) > _MAX_ROW_BYTES:
            raise _build_long_row_error(f"Data row {row_bytes.argmax() + 1:,}")
    return columns, skipped


def _build_long_row_error(row: str) -> MarsError:
    return MarsError(
        f"{row} is longer than the limit of {_MAX_ROW_BYTES >> 20} MiB. Check for a quote that is "
        "not closed, or save the table as Parquet."
    )


def _read_first_lines(text: Content) -> list[str]:
    # A very wide table needs more bytes to show a few rows.
    size = _SAMPLE_BYTES + 20 * text[:_SAMPLE_BYTES].find(b"\n")
    head = io.StringIO(text[:size].decode(errors="ignore"), newline="")
    lines = list(islice(head, 10 * _SAMPLE_ROWS))
    return lines[:-1] if len(text) > size and len(lines) > 1 else lines


def _split_rows(lines: Sequence[str], separator: str) -> list[list[str]]:
    return list(islice(csv.reader(lines, delimiter=separator), _SAMPLE_ROWS))


def _has_padded_quotes(lines: Sequence[str], separator: str) -> bool:
    """Detect `1, "a, b"`: the parser recognizes a quote only at the start of a field."""
    if not any(f'{separator} "' in line for line in lines):
        return False
    return any(cell.startswith(' "') for row in _split_rows(lines, separator) for cell in row)


def _detect_separator(lines: Sequence[str]) -> str:
    """Return the separator that splits the most `lines` into the same number of fields."""
    separators = [separator for separator in SEPARATORS if any(separator in line for line in lines)]
    row_counts = {x: find_modal_width(_split_rows(lines, x))[1] for x in separators}
    best = max(row_counts, key=row_counts.__getitem__, default=",")
    space_row_count = find_modal_width([line.split() for line in lines[:_SAMPLE_ROWS]])[1]
    return " " if row_counts.get(best, 0) * 4 < space_row_count else best


def _is_low_cardinality(values: Sequence[str]) -> bool:
    return len(set(values)) * 20 <= len(values)


def _choose_text_type(column_name: str, values: Sequence[str]) -> pa.DataType:
    """Dictionary-encode low-cardinality text, so that later steps run once per category."""
    is_coded = _is_low_cardinality(values) and not is_id_name(column_name)
    return pa.dictionary(pa.int32(), pa.string()) if is_coded else _TEXT


def _infer_number_type(name: str, values: Sequence[str], separator: str) -> pa.DataType | None:
    """Return a numeric type, unless `values` could be ids, whose exact text matters."""
    if is_id_name(name):
        return None
    joined = ";".join(values) + ";"
    if _is_low_cardinality(values) and _SMALL_INTEGERS.fullmatch(joined):
        is_label = normalize_column_name(name) in (*PREDICTED, *UNAMBIGUOUS_TRUE)
        return pa.int16() if is_label else pa.int32()
    # With other separators, the point in 1.234 may be a thousands separator.
    is_decimal = separator == "," and "." in joined and _DECIMALS.fullmatch(joined)
    return pa.float64() if is_decimal and not _is_low_cardinality(values) else None
