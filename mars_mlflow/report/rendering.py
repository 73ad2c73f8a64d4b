"""The Jinja environment, which escapes every value that is not `Markup`."""

from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemBytecodeCache, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from mars_mlflow.display_text import shorten, to_printable
from mars_mlflow.report.formatting import (
    TITLES,
    describe_sample,
    describe_score,
    describe_truncation,
    format_count,
    format_decimal,
    format_interval,
    pluralize,
    sort_notes_by_impact,
)


def render_template(template: str, **values: Any) -> str:
    return _get_environment().get_template(template).render(values)


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        finalize=_escape_control_characters,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    # Compiling the templates takes several times as long as rendering them.
    with suppress(OSError, RuntimeError):  # There is no private temporary directory.
        environment.bytecode_cache = FileSystemBytecodeCache()
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters |= {
        "format_count": format_count,
        "decimal": format_decimal,
        "pluralize": pluralize,
        "shorten": shorten,
        "sort_notes_by_impact": sort_notes_by_impact,
    }
    environment.globals |= {
        "selection": describe_truncation,
        "TITLES": TITLES,
        "describe_sample": describe_sample,
        "format_interval": format_interval,
        "meaning": describe_score,
    }
    return environment


def _escape_control_characters(value: object) -> object:
    return (
        to_printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
    )
