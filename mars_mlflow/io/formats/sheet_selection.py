"""Select the sheet of each workbook, given one `sheet` option for all of them."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from mars_mlflow.data.labels import quote_names
from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.io.formats.files import is_workbook

Sheets = Mapping[Path, str | int | None]

_TRAINING = re.compile(r"(?<![^\W_])(?:train|training|trn)(?![^\W_])", re.IGNORECASE)


def choose_sheets(sources: Iterable[object], requested_sheet: str | int | Sheets | None) -> Sheets:
    """Map each workbook's path to its sheet. At least one must have `requested_sheet`."""
    paths = [Path(x) for x in sources if isinstance(x, str | Path)]
    workbooks = list(filter(is_workbook, paths))
    if requested_sheet is not None and not isinstance(requested_sheet, Mapping):
        return _assign_sheet(workbooks, requested_sheet)
    for path in workbooks:
        if not requested_sheet or requested_sheet.get(path) is None:
            _validate_default_sheet(path)
    return requested_sheet or {}


def _assign_sheet(workbooks: list[Path], requested_sheet: str | int) -> Sheets:
    from mars_mlflow.io.formats.workbooks import find_sheet, list_nonempty_sheets, list_sheets

    if not workbooks:
        raise MarsError(f'sheet="{requested_sheet}" was given, but no file is a workbook. Omit it.')
    names = {path: list_sheets(path) for path in workbooks}
    # If the sheets cannot be listed, reading the workbook raises the error.
    unmatched = [path for path, x in names.items() if x and not find_sheet(x, requested_sheet)]
    selected: dict[Path, str | int] = dict.fromkeys(workbooks, requested_sheet)
    if len(unmatched) == len(names):
        return selected
    for path in unmatched:
        nonempty = list_nonempty_sheets(path)
        if len(nonempty) != 1 or _TRAINING.search(nonempty[0]):
            raise MarsError(
                f'{path.name} has no sheet "{requested_sheet}". Choose among '
                f"{quote_names(names[path], 30)} by writing the file as {path}:SHEET."
            )
        selected[path] = nonempty[0]
    return selected


def _validate_default_sheet(path: Path) -> None:
    """Raise `MarsError` if the largest sheet, which is the default, is named as a training set."""
    from mars_mlflow.io.formats.workbooks import list_nonempty_sheets, list_sheets

    nonempty = list_nonempty_sheets(path) if any(map(_TRAINING.search, list_sheets(path))) else []
    if len(nonempty) > 1 and _TRAINING.search(nonempty[0]):
        raise MarsError(
            f'{path.name}: The largest sheet, "{nonempty[0]}", seems to hold training rows. To '
            f"read {quote_names(nonempty[1:], 30)}, ",
            Fix(sheet=nonempty[1] if len(nonempty) == 2 else Placeholder("NAME")),
            "; to read this one, ",
            Fix(sheet=nonempty[0]),
            ".",
        )
