"""Read a sheet of an Excel or OpenDocument workbook."""

import csv
import io
import re
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from mars_mlflow.data.labels import quote_names
from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.io.formats.delimited import read_delimited
from mars_mlflow.io.formats.table import Table

# Libraries that write formulas save no value, or 0, and set a flag to recalculate on load.
_FORMULA = re.compile(rb"<f[ >]")
_UNCOMPUTED = b'fullCalcOnLoad="1"'


def read_workbook(content: bytes, requested_sheet: str | int | None) -> Table:
    """Read a sheet through CSV, to share the detection of titles and totals."""
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        name, notes = _choose_sheet(workbook, requested_sheet)
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    except CalamineError as error:
        raise ValueError(error) from None
    notes += _clear_uncomputed_formulas(content, name, rows)
    text = io.StringIO()
    csv.writer(text).writerows(
        [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in row]
        for row in rows
    )
    table = read_delimited(text.getvalue().encode(), ",")
    return replace(table, notes=(*notes, *table.notes), sheet=name)


def list_sheets(path: Path) -> list[str]:
    """Return all sheet names, including hidden ones; none if `path` is not a workbook."""
    try:
        with CalamineWorkbook.from_path(path.expanduser()) as workbook:
            return workbook.sheet_names
    except CalamineError, OSError:
        return []


def list_nonempty_sheets(path: Path) -> list[str]:
    """Return the visible, non-empty sheets in descending order of size."""
    try:
        with CalamineWorkbook.from_path(path.expanduser()) as workbook:
            return _list_nonempty(workbook)
    except CalamineError:
        return []


def find_sheet(names: list[str], requested_sheet: str | int) -> str | None:
    """Match `requested_sheet` by case-insensitive name, or else by zero-based index."""
    by_key = {str(index): name for index, name in enumerate(names)}
    if isinstance(requested_sheet, str):
        by_key |= {name.casefold(): name for name in names}
    return by_key.get(str(requested_sheet).casefold())


def _list_worksheets(workbook: CalamineWorkbook, *, visible: bool) -> list[str]:
    sheets = [x for x in workbook.sheets_metadata if x.typ == SheetTypeEnum.WorkSheet]
    return [x.name for x in sheets if (x.visible == SheetVisibleEnum.Visible) == visible]


def _list_nonempty(workbook: CalamineWorkbook) -> list[str]:
    names = _list_worksheets(workbook, visible=True)
    sheets = (workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names)
    sizes = {x.name: x.height * x.width for x in sheets if x.height}
    return sorted(sizes, key=sizes.__getitem__, reverse=True)


def _choose_sheet(
    workbook: CalamineWorkbook, requested_sheet: str | int | None
) -> tuple[str, list[str]]:
    names = workbook.sheet_names
    if requested_sheet is not None:
        if name := find_sheet(names, requested_sheet):
            return name, [f'Read the sheet "{name}".']
        cause = f'There is no sheet "{requested_sheet}". Choose among {quote_names(names, 30)}: '
        raise MarsError(cause, Fix(sheet=Placeholder("NAME")), ".")
    nonempty, hidden = _list_nonempty(workbook), _list_worksheets(workbook, visible=False)
    if hidden and not nonempty:
        cause = "No visible sheet has cells. To read a hidden one, "
        raise MarsError(cause, Fix(sheet=hidden[0]), ".")
    name, *others = nonempty or names[:1]
    unread = [quote_names(others), f"the hidden {quote_names(hidden)}" if hidden else ""]
    skipped = " or ".join(filter(None, unread))
    return name, [f'Read the largest visible sheet, "{name}", and not {skipped}.'] * bool(skipped)


def _clear_uncomputed_formulas(content: bytes, name: str, rows: list[list[Any]]) -> list[str]:
    """Clear the cells of `rows` whose formulas have no cached value, and return a note."""
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return []
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        parts = archive.namelist()
        if "xl/workbook.xml" not in parts or _UNCOMPUTED not in archive.read("xl/workbook.xml"):
            return []
        if not any(_FORMULA.search(archive.read(x)) for x in parts if "worksheets/" in x):
            return []
    from openpyxl import load_workbook  # Slow, but it sees formulas.

    workbook = load_workbook(io.BytesIO(content), read_only=True)
    formulas: dict[int, list[Any]] = {}
    for cell in (x for row in workbook[name].iter_rows() for x in row if x.data_type == "f"):
        formulas.setdefault(cell.column, []).append(cell)
    workbook.close()
    letters = []
    for column, cells in formulas.items():
        in_range = (x for x in cells if x.row <= len(rows) and column <= len(rows[0]))
        formula_rows = [rows[cell.row - 1] for cell in in_range]
        if all(row[column - 1] in ("", 0) for row in formula_rows):
            letters.append(cells[0].column_letter)
            for row in formula_rows:
                row[column - 1] = ""
    note = (
        f"The formulas in column {', '.join(letters)} have no saved values, so their cells are "
        "empty. Open the workbook in a spreadsheet and save it."
    )
    return [note] * bool(letters)
