"""Format an error's `Fix` as instructions for the upload page."""

from collections.abc import Mapping

from mars_mlflow.data.labels import quote_names
from mars_mlflow.errors import Fix, Placeholder
from mars_mlflow.web.options import OPTIONS


def format_page_fix(fix: Fix) -> str:
    """Describe `fix` in terms of the form's controls.

    >>> format_page_fix(Fix(true_column="cracked", common_rows=True))
    'set "True label column" to "cracked" and tick "Common rows only"'
    >>> format_page_fix(Fix(drop="age")), format_page_fix(Fix(id_column=Placeholder("COLUMN")))
    ('add "age" to "Columns to drop"', 'set "Id column"')
    """
    return " and ".join(_format_instruction(name, value) for name, value in fix.options.items())


def is_complete(fix: Fix) -> bool:
    """Return whether the page can apply `fix` without further input."""
    return all(
        name in OPTIONS and OPTIONS[name].kind != "per_file" and not _is_placeholder(value)
        for name, value in fix.options.items()
    )


def format_conditions(where: Mapping[str, object]) -> list[str]:
    return [f"{column}={value}" for column, value in where.items()]


def _is_placeholder(value: object) -> bool:
    parts = [*value, *value.values()] if isinstance(value, Mapping) else [value]
    return any(isinstance(part, Placeholder) for part in parts)


def _format_instruction(name: str, value: object) -> str:
    if name not in OPTIONS:
        return f"use the command line, which has the option {name}"
    kind, label = OPTIONS[name].kind, f'"{OPTIONS[name].label}"'
    if isinstance(value, Mapping):
        return f"add {', '.join(format_conditions(value))} to {label}"
    if kind == "file":
        return f"upload a {label}" if _is_placeholder(value) else f'use "{value}" as the {label}'
    if kind == "per_file":
        choice = f"a {name}" if _is_placeholder(value) else quote_names([value])
        return f"choose {choice} beside the file"
    if _is_placeholder(value):
        return f"set {label}"
    if kind == "checkbox":
        return f"{'tick' if value else 'untick'} {label}"
    if isinstance(value, bool):
        return f"set {label} to {'Yes' if value else 'No'}"
    if isinstance(value, list | tuple):
        return f"set {label} to {quote_names(value, 30)}"
    return f'add "{value}" to {label}' if kind == "multiselect" else f'set {label} to "{value}"'
