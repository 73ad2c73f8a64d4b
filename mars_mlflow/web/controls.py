"""Widgets for options and uploaded files. Each writes its value to a `FormState`."""

import secrets
from collections.abc import Callable, Sequence
from typing import Any

import streamlit as st

from mars_mlflow.web.form_state import TABLES_SLOT, FormState
from mars_mlflow.web.markup import build_element
from mars_mlflow.web.options import OPTIONS
from mars_mlflow.web.uploads import Upload

CONTROL_WIDTH = 264
_SHEET_WIDTH = 170


def bind_widget(form_state: FormState, name: str, *depends_on: object) -> dict[str, Any]:
    """Return widget arguments that store its value. A change in `depends_on` resets the widget."""
    key = f"{form_state.revision}-{name}-{hash(depends_on)}"

    def store_value() -> None:
        form_state.values[name] = st.session_state[key]
        form_state.visible_options.add(name)

    return {"key": key, "on_change": store_value}


def draw_option_control(
    form_state: FormState, name: str, get_choices: Callable[[], Sequence[str]]
) -> None:
    """Draw the widget for `name`. `get_choices` may read files, so it is called only if needed."""
    option, value = OPTIONS[name], form_state.values.get(name)
    widget_options: dict[str, Any] = {
        "label": option.label,
        "help": option.help,
        "width": CONTROL_WIDTH,
    }
    if option.kind == "checkbox":
        st.checkbox(value=bool(value), **widget_options, **bind_widget(form_state, name))
        return
    widget_options["placeholder"] = option.unset
    if option.kind == "text":
        st.text_input(value=value or "", **widget_options, **bind_widget(form_state, name))
    elif option.kind == "number":
        # Only an input without a default can be cleared, so set the value in `session_state`.
        binding = bind_widget(form_state, name)
        st.session_state.setdefault(binding["key"], None if value is None else float(value))
        st.number_input(value=None, step=1.0, format="%g", **widget_options, **binding)
    elif option.kind == "boolean":
        labels = {True: "Yes", False: "No"}
        _draw_selectbox(
            labels, value, format_func=labels.get, **widget_options, **bind_widget(form_state, name)
        )
    else:
        choices = get_choices()
        widget_options |= {"accept_new_options": True, **bind_widget(form_state, name, *choices)}
        if option.kind == "select":
            _draw_selectbox(
                dict.fromkeys([*choices, *filter(None, [value])]), value, **widget_options
            )
        else:
            all_choices = dict.fromkeys([*choices, *(value or ())])
            st.multiselect(
                options=all_choices, default=value, select_all=False, wrap=True, **widget_options
            )


def _draw_selectbox(choices: Any, value: object, **arguments: Any) -> None:
    """Draw a clearable selectbox. Streamlit clears only those that have no default."""
    st.session_state.setdefault(arguments["key"], value)
    st.selectbox(options=choices, index=None, **arguments)


def draw_file_control(form_state: FormState, slot: str, *, multiple: bool = False) -> None:
    """Draw a file uploader that moves its files to `form_state` and then resets.

    The uploader's own list is browser state, and would still show files after a server restart.
    """
    uploader_key = f"zone-{form_state.revision}-{slot}"
    key = st.session_state.setdefault(uploader_key, secrets.token_hex())

    def store_uploads() -> None:
        uploaded = st.session_state[key]
        files = filter(None, uploaded if multiple else [uploaded])
        form_state.add(slot, [Upload(x.name, x.getvalue()) for x in files], multiple=multiple)
        del st.session_state[uploader_key]

    option = OPTIONS.get(slot)
    st.file_uploader(
        option.label if option else "Tables",
        accept_multiple_files=multiple,
        key=key,
        help=option.help if option else None,
        on_change=store_uploads,
        label_visibility="visible" if option else "collapsed",
    )


def draw_file_list(
    form_state: FormState,
    slot: str,
    describe_upload: Callable[[Upload], str],
    list_sheets: Callable[[Upload], Sequence[str]],
) -> None:
    with st.container(gap=None):
        for upload in form_state.get_uploads(slot):
            sheets = list_sheets(upload)
            with st.container(horizontal=True, vertical_alignment="center", wrap=bool(sheets)):
                st.html(
                    build_element(
                        "p",
                        build_element("b", upload.name),
                        build_element("span", describe_upload(upload)),
                        css="file",
                    )
                )
                if sheets:
                    _draw_sheet_control(form_state, slot, upload, sheets)
                st.button(
                    "Remove",
                    key=f"remove-{slot}-{hash(upload.name)}",
                    type="tertiary",
                    on_click=form_state.remove,
                    args=[slot, upload.name],
                )
        for index, upload in enumerate(form_state.excluded if slot == TABLES_SLOT else ()):
            with st.container(horizontal=True, vertical_alignment="center", wrap=False):
                status = build_element("span", "rejected, so left out")
                st.html(build_element("p", build_element("s", upload.name), status, css="file"))
                st.button(
                    "Include",
                    key=f"include-{index}",
                    type="tertiary",
                    on_click=form_state.include_table,
                    args=[index],
                )


def _draw_sheet_control(
    form_state: FormState, slot: str, upload: Upload, sheets: Sequence[str]
) -> None:
    """Draw the sheet selector of one workbook, since sheet names differ between workbooks."""
    key = f"{form_state.revision}-sheet-{slot}-{hash(upload)}"
    _draw_selectbox(
        dict.fromkeys([*sheets, *filter(None, [upload.sheet])]),
        upload.sheet,
        label=OPTIONS["sheet"].label,
        label_visibility="collapsed",
        placeholder=OPTIONS["sheet"].unset,
        width=_SHEET_WIDTH,
        key=key,
        on_change=lambda: form_state.set_sheet(slot, upload.name, st.session_state[key]),
    )
