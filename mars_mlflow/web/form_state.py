"""The state of a form, kept outside Streamlit's widgets, which lose it when not drawn."""

import secrets
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any, Self

from mars_mlflow.errors import Fix
from mars_mlflow.io.formats.files import strip_compression_suffix
from mars_mlflow.web.fixes import format_conditions
from mars_mlflow.web.options import OPTIONS
from mars_mlflow.web.tasks import TaskError
from mars_mlflow.web.uploads import Upload

TABLES_SLOT = "tables"
"""The slot of the form's main files. Any other slot is named for its option."""


@dataclass
class FormState:
    files: dict[str, dict[str, Upload]] = field(default_factory=dict)
    """By slot, then by name."""
    values: dict[str, Any] = field(default_factory=dict)
    """The value of each control, by option name."""
    visible_options: set[str] = field(default_factory=set)
    """The options that stay visible while "More options" is off."""
    excluded: list[Upload] = field(default_factory=list)
    """Rejected tables that were left out when another was uploaded."""
    error: TaskError | None = None
    """The last job's error, while the form still matches that job's task."""
    revision: str = field(default_factory=secrets.token_hex)
    """Part of every widget key. A new revision resets the widgets to `values`."""

    def copy(self) -> Self:
        files = {slot: dict(uploads) for slot, uploads in self.files.items()}
        return type(self)(files, dict(self.values), set(self.visible_options), list(self.excluded))

    def get_uploads(self, slot: str = TABLES_SLOT) -> tuple[Upload, ...]:
        return tuple(self.files.get(slot, {}).values())

    def contains_any(self, tables: Iterable[Upload]) -> bool:
        return any(table.name in self.files.get(TABLES_SLOT, {}) for table in tables)

    def add(self, slot: str, uploads: Iterable[Upload], *, multiple: bool) -> None:
        """Add `uploads` to `slot`.

        With `multiple`, they are appended under unique names, and a sample or a rejected file is
        removed. Otherwise the upload replaces the existing file.
        """
        uploads = list(uploads)
        if not uploads:
            return
        names = {upload.name for upload in uploads}
        sheets = {upload.name: upload.sheet for upload in self.get_uploads(slot)}
        for existing in self.get_uploads(slot):
            if existing.is_sample or not (multiple or existing.name in names):
                self.remove(slot, existing.name)
            elif not multiple:
                del self.files[slot][existing.name]
            elif self._is_rejected(existing):
                self.excluded.append(self.files[slot].pop(existing.name))
        self.error = None
        files = self.files.setdefault(slot, {})
        existing_files = {(x.name, x.content) for x in files.values()}
        for upload in uploads:
            if (upload.name, upload.content) not in existing_files:
                name = _make_unique_name(upload.name, files)
                files[name] = replace(upload, name=name, sheet=upload.sheet or sheets.get(name))
        self.visible_options.add(slot)

    def include_table(self, index: int) -> None:
        """Move `excluded[index]` back among the tables."""
        self.error = None
        self.add(TABLES_SLOT, [self.excluded.pop(index)], multiple=True)

    def _is_rejected(self, upload: Upload) -> bool:
        """Return whether `upload` was rejected with an error that another table would not fix."""
        if not self.error or self.error.file_name != upload.name:
            return False
        options = {name for fix in self.error.fixes for name in fix.options}
        if "truth" in options:
            return len(self.get_uploads()) == 1
        return "classifiers" not in options

    def set_sheet(self, slot: str, name: str, sheet: str | None) -> None:
        self.files[slot][name] = replace(self.files[slot][name], sheet=sheet)

    def remove(self, slot: str, name: str) -> None:
        """Remove a file. Removing the last table resets the whole form."""
        self.files.get(slot, {}).pop(name, None)
        if not self.get_uploads():
            self.files, self.values, self.visible_options, self.excluded = {}, {}, set(), []
            self.revision = secrets.token_hex()

    def reveal_fix_options(self, error: TaskError) -> None:
        self.visible_options.update(name for fix in error.fixes for name in fix.options)

    def apply_fix(self, fix: Fix) -> None:
        """Set the options of `fix`, as `format_page_fix` describes them."""
        self.visible_options.update(fix.options)
        for name, value in fix.options.items():
            kind, current_values = OPTIONS[name].kind, self.values.get(name) or []
            if kind == "file":
                if upload := self.files[TABLES_SLOT].pop(str(value), None):
                    self.add(name, [upload], multiple=False)
            elif isinstance(value, Mapping):
                self.values[name] = list(
                    dict.fromkeys([*current_values, *format_conditions(value)])
                )
            elif kind == "multiselect" and isinstance(value, str):
                self.values[name] = list(dict.fromkeys([*current_values, value]))
            else:
                self.values[name] = value
        self.revision = secrets.token_hex()

    def get_options(self, names: Iterable[str]) -> dict[str, Any]:
        """Return the options in `names` that are set, as keyword arguments for the workflows."""
        values = {name: self._parse_value(name) for name in names}
        return {name: value for name, value in values.items() if value is not None}

    def _parse_value(self, name: str) -> Any:
        value = self.values.get(name)
        match OPTIONS[name].kind:
            case "file":
                return next(iter(self.get_uploads(name)), None)
            case "conditions" if value:
                where: dict[str, list[str]] = {}
                for column, _, raw_value in (condition.partition("=") for condition in value):
                    where.setdefault(column.strip(), []).append(raw_value.strip())
                return where
            case "multiselect" if value:
                return tuple(value)
            case "number" if value is not None:
                return int(value) if float(value).is_integer() else value
            case "text" if value and name != "label_separator":  # It may be a space.
                return value.strip() or None
            case "boolean":
                return value
        return value or None


def _make_unique_name(name: str, taken_names: Container[str]) -> str:
    """Return `name`, numbered if it is taken.

    >>> _make_unique_name("run.csv.gz", {"run.csv.gz", "run (2).csv.gz"})
    'run (3).csv.gz'
    """
    stem = strip_compression_suffix(Path(name)).stem
    numbered = (f"{stem} ({number}){name.removeprefix(stem)}" for number in count(2))
    return name if name not in taken_names else next(x for x in numbered if x not in taken_names)
