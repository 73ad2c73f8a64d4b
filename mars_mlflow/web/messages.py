"""Messages that may contain user input, rendered as escaped HTML and never as Markdown."""

from collections.abc import Callable, Iterable

import streamlit as st

from mars_mlflow.errors import Fix
from mars_mlflow.redaction import redact_uris
from mars_mlflow.web.fixes import format_page_fix, is_complete
from mars_mlflow.web.markup import build_element
from mars_mlflow.web.tasks import TaskError


def show_error(message: str) -> None:
    lines = (build_element("p", line) for line in redact_uris(message).splitlines())
    st.html(build_element("div", *lines, css="problem", role="alert"))


def show_task_error(error: TaskError, apply_fix: Callable[[Fix], None], *, key: str) -> None:
    """Show the message of `error`, and a button for each fix that needs no further input."""
    show_error(error.message)
    for index, fix in enumerate(filter(is_complete, error.fixes)):
        name = f"fix-{key}-{index}"
        with st.container(horizontal=True, vertical_alignment="center", wrap=False, key=name):
            st.button("Do this", key=f"do-{name}", on_click=apply_fix, args=[fix])
            instruction = format_page_fix(fix)
            show_note(f"{instruction[0].upper()}{instruction[1:]}.", css="fix")


def show_note(text: str, css: str = "note") -> None:
    st.html(build_element("p", text, css=css))


def show_log(lines: Iterable[str]) -> None:
    st.html(
        build_element("div", *(build_element("p", line) for line in lines), css="log", role="log")
    )
