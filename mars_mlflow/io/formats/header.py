"""Find the header among the first rows of a sheet or a text file."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from mars_mlflow.io.formats import column_names
from mars_mlflow.runtime.parsing.values import NA_VALUES, normalize_column_name

Row = Sequence[str]

_NUMBER = re.compile(r"['(]?[-+−$€£]*[.,]?\d[\d.,'\s]*(?:[eE][-+]?\d+)?[%)€-]?")
_UNIT = re.compile(
    r"[(\[].*[)\]]|[-–—%]+|\d+/\d+|units?|text|string|str|int|integer|float|number|label|class|id",
    re.IGNORECASE,
)
_NUMBERED_LABELS = re.compile(r"\d+(?:[|;, ]+\d+)+")
_ORANGE_TYPES = {"c", "d", "s", "t", "continuous", "discrete", "string", "text", "time"}
_ORANGE_ROLES = re.compile(r"(?:(?:class|meta|ignore|weight|[cmiw]|\w+=\S+)(?: |$))*")
_MAX_TITLE_ROWS = 50


@dataclass(frozen=True)
class HeaderLayout:
    header: list[str] | None
    first_data_row: int
    width: int
    notes: list[str]
    target: int | None = None
    """The index of the column that the file marks as the class."""


def find_modal_width(rows: Sequence[Row]) -> tuple[int, int]:
    """Return the most frequent row length above 1, and the number of rows that have it."""
    widths = Counter(len(row) for row in reversed(rows) if len(row) > 1)
    return widths.most_common(1)[0] if widths else (1, 0)


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def find_layout(rows: Sequence[Row]) -> HeaderLayout:
    """Separate titles, the header and a units row from the data. `rows` must have a value."""
    if orange := _detect_orange_layout(rows):
        return orange
    width, _ = find_modal_width(rows)
    numbered = [(n, [cell.strip() for cell in row]) for n, row in enumerate(rows)]
    row_indices, nonempty_rows = zip(*((n, row) for n, row in numbered if any(row)), strict=True)
    top = _find_first_table_row(nonempty_rows, width)
    first = nonempty_rows[top]
    body = [row for row in nonempty_rows[top + 1 :] if len(row) == width]
    if width > 1 or is_number(nonempty_rows[-1][0]):  # A single recurring word is not a header.
        body = [row for row in body if row != first]
    has_header = len(first) != width or _is_header(first, body)
    while not has_header and top and len(nonempty_rows[top - 1]) == width:
        if not any(map(is_number, nonempty_rows[top - 1])):
            break
        top -= 1  # A sparse data row, not a title.
    title = _format_row(nonempty_rows[0])
    notes = [f'Skipped the lines above the table, from "{title}".'] if top else []
    if not has_header:
        notes.append(f"Found no header, so the columns are named column_1 to column_{width}.")
        return HeaderLayout(None, row_indices[top], width, notes)

    first = [first[0].removeprefix("# "), *first[1:]]  # As numpy.savetxt writes it.
    if len(first) == width - 1 and any(row[-1] for row in body):
        first = ["", *first]  # R omits the name of its row-name column.
    padded = {x.strip(): x for x in rows[row_indices[top]] if x.strip()}  # As pandas does.
    header = [padded.get(name, name) for name in first] + [""] * (width - len(first))
    while len(header) > width and not header[-1]:
        header.pop()
    if body and body[0] is nonempty_rows[top + 1] and (note := describe_units_row(body)):
        notes.append(note)
        top += 1
    return HeaderLayout(header, row_indices[top] + 1, len(header), notes)


def _detect_orange_layout(rows: Sequence[Row]) -> HeaderLayout | None:
    """Detect Orange's three header rows: names, types and roles."""
    if len(rows) < 4 or len(rows[1]) != len(rows[0]) or len(rows[2]) > len(rows[0]):
        return None
    names, types, roles = rows[:3]
    is_typed = all(x in _ORANGE_TYPES or " " in x for x in types)  # A category lists its values.
    if not (is_typed and all(map(_ORANGE_ROLES.fullmatch, roles))):
        return None
    if not any(roles) and _ORANGE_TYPES.isdisjoint(types):
        return None
    targets = [index for index, role in enumerate(roles) if {"c", "class"} & set(role.split())]
    note = "Skipped Orange's rows of types and roles under the header."
    target = targets[0] if len(targets) == 1 else None
    return HeaderLayout(list(names), 3, len(names), [note], target)


def _format_row(row: Row) -> str:
    return ", ".join(filter(None, row))[:60]


def _count_nonempty(row: Row) -> int:
    return sum(map(bool, row))


def _find_first_table_row(rows: Sequence[Row], width: int) -> int:
    counts = sorted(_count_nonempty(row) for row in rows if len(row) == width) or [1]
    median_count = counts[len(counts) // 2]
    for top, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        is_comment = row[0].startswith("#") and len(row) != width
        is_over_index = len(row) == width == 2 and not row[0]  # As `Series.to_csv` writes it.
        is_sparse = _count_nonempty(row) * 2 <= median_count and not is_over_index
        if is_sparse and _is_partial_header(row, rows[top + 1 :], width):
            return top
        if is_comment or is_sparse or len(row) < width - 1:
            continue
        if _count_nonempty(row) >= median_count or not _has_header_below(rows[top:], width):
            return top
    return 0


def _is_partial_header(row: Row, body: Sequence[Row], width: int) -> bool:
    """Return whether a sparse `row` is a header with unnamed columns, as R's `cbind` leaves them.

    Unlike a title, it is directly above the data, and is not one cell in the first column.
    """
    has_table_width = body and len(row) == len(body[0]) == width
    if not has_table_width or _count_nonempty(body[0]) <= _count_nonempty(row):
        return False
    is_title = (row[0] and _count_nonempty(row) == 1) or row[0].startswith("#")
    if is_title or any(is_number(cell) or cell.endswith(":") for cell in row):
        return False
    body = [x for x in body if len(x) == width]
    return _is_header(row, body, default=False) and not _is_header(body[0], body[1:])


def _has_header_below(rows: Sequence[Row], width: int) -> bool:
    """Return whether the sparse `rows[0]` is a title or names column groups."""
    cell_count = _count_nonempty(rows[0])
    denser_rows = [row for row in rows if len(row) == width and _count_nonempty(row) > cell_count]
    if not denser_rows or any(map(is_number, denser_rows[0])):
        return False
    above, below = (
        len(column_names.KNOWN & set(map(normalize_column_name, x)))
        for x in (rows[0], denser_rows[0])
    )
    return below >= above and _is_header(denser_rows[0], denser_rows[1:], default=False)


def _is_missing(cell: str) -> bool:
    return cell.lower() in NA_VALUES


def _is_numeric_column(column: Sequence[str]) -> bool:
    cells = [cell for cell in column if not _is_missing(cell)]
    return bool(cells) and sum(map(is_number, cells)) >= 0.8 * len(cells)


def _is_header(first: Row, body: Sequence[Row], default: bool = True) -> bool:
    """Return whether `first` differs from `body`: text above numbers, or non-recurring values."""
    if not body:
        return default
    is_numbered = list(filter(None, first)) == [str(n) for n in range(_count_nonempty(first))]
    if is_numbered and (len(first) > 2 or not first[0]):
        return True  # The column numbers that pandas writes.
    data_votes, header_votes, numeric_count = 0, 0, 0
    for cell, column in zip(first, zip(*body, strict=True), strict=True):
        if _is_missing(cell):
            continue
        if _is_numeric_column(column):
            if not is_number(cell) and cell not in column:
                return True
            numeric_count += 1
        elif cell in column:
            data_votes += 1
        elif normalize_column_name(cell) in column_names.KNOWN:
            return True
        elif any(column) and len(set(column)) * 2 <= len(column):
            header_votes += 1
    if numeric_count:  # Years may be column names, but one rare category does not make a header.
        is_unique = len(set(first)) == len(first)
        return header_votes > data_votes and is_unique and _has_ascending_integers(first)
    return header_votes > data_votes if data_votes or header_votes else default


def _has_ascending_integers(row: Row) -> bool:
    cells = [cell for cell in row if is_number(cell)]
    numbers = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 10]
    return len(numbers) == len(cells) and numbers == sorted(numbers)


def _is_unit(cell: str) -> bool:
    return not _is_missing(cell) and bool(_UNIT.fullmatch(cell))


def describe_units_row(rows: Sequence[Row]) -> str | None:
    """Return a note if `rows[0]` has text in numeric columns, or consists mostly of units."""
    if len(rows) < 2 or any(is_number(x) or _NUMBERED_LABELS.fullmatch(x) for x in rows[0]):
        return None
    columns = zip(rows[0], zip(*rows[1:], strict=True), strict=True)
    cells = [(cell, column) for cell, column in columns if not _is_missing(cell)]
    if not cells or any(cell in column and cell != "-" for cell, column in cells):
        return None
    # Label lists are bracketed like units, but so is the rest of their column.
    unit_count = sum(_is_unit(cell) and not any(map(_is_unit, column)) for cell, column in cells)
    if unit_count * 2 > len(cells) or any(_is_numeric_column(column) for _, column in cells):
        return f'Skipped the row of units under the header: "{_format_row(rows[0])}".'
    return None
