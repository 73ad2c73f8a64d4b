"""The page layout. Streamlit reruns it after every interaction."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import streamlit as st

from mars_mlflow.errors import Fix
from mars_mlflow.report.charts.style import ORANGE, YELLOW
from mars_mlflow.web.form_state import FormState
from mars_mlflow.web.forms import ComparisonForm, TrainingForm
from mars_mlflow.web.markup import build_element
from mars_mlflow.web.messages import show_note
from mars_mlflow.web.pool import JobPool
from mars_mlflow.web.preview_cache import PreviewCache
from mars_mlflow.web.results import show_job_result, show_progress
from mars_mlflow.web.sessions import SESSION_COOKIE, Session, SessionStore
from mars_mlflow.web.tasks import TaskError

# Inline, since Streamlit fetches its built-in page icons from external hosts.
_ICON = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="-8 -8 16 16">'
    f'<circle r="8" fill="{ORANGE}"/><circle r="4" fill="{YELLOW}"/></svg>'
)
_FORMS: dict[str, type[ComparisonForm | TrainingForm]] = {
    "I have predictions": ComparisonForm,
    "I have a data set": TrainingForm,
}


@dataclass(frozen=True)
class ServerState:
    """The state that all sessions share."""

    job_pool: JobPool
    preview_pool: JobPool
    """Separate from `job_pool`, so that a form never waits for a training job."""
    mlflow_address: str | None
    sessions: SessionStore = field(default_factory=SessionStore)


def draw_page(server: ServerState) -> None:
    _draw_header()
    state = st.session_state
    session = _load_session(server)
    job = session.job
    result = job and job.result  # Read once: the pool may set it concurrently.
    is_busy = job is not None and not result
    with st.container(border=True, key="form"):
        session.form = form_name = st.segmented_control(
            "Start from",
            _FORMS,
            default=state.setdefault("first_form", session.form or next(iter(_FORMS))),
            required=True,
            label_visibility="collapsed",
        )
        form_state = state.form_states[form_name]
        if job and isinstance(result, TaskError) and form_state.contains_any(job.task.uploads):
            form_state.reveal_fix_options(result)
        form = _FORMS[form_name](form_state, state.previews, session.experiment)
        with st.container():  # A container keeps the button's element index stable.
            task = form.draw()
        is_current = job is not None and job.task == task
        form_state.error = result if is_current and isinstance(result, TaskError) else None
        with st.container(horizontal=True, vertical_alignment="center"):
            # Not a callback, which would miss a value that was typed just before the click.
            is_pressed = st.button(form.action, type="primary", disabled=task is None or is_busy)
            if (state.pop("retry", False) or is_pressed) and task and session.is_idle:
                session.job = server.job_pool.submit(task)
                st.rerun()
            show_note(
                "Results are logged to MLflow, where anyone with access to the store sees them."
            )
    with st.container(key="answer"):
        if job and is_busy:
            show_progress(job, server.job_pool)
        elif job:
            retry = partial(_retry_with_fix, form_state)
            show_job_result(job, server.mlflow_address, retry, is_current=is_current)
    _keep_session_alive(server, session)


def _load_session(server: ServerState) -> Session:
    """Return the browser's session. A new tab gets a copy of the form states, to isolate tabs."""
    state = st.session_state
    session = server.sessions.get_session(
        st.context.cookies.get(SESSION_COOKIE), state.get("session")
    )
    if "form_states" not in state:
        state.previews = PreviewCache(server.preview_pool)
        state.form_states = {
            name: session.form_states.get(name, FormState()).copy() for name in _FORMS
        }
    state.session, session.form_states = session, state.form_states
    uploads = (
        form_state.get_uploads(slot)
        for form_state in state.form_states.values()
        for slot in form_state.files
    )
    state.previews.retain_uploads(set().union(*uploads))
    return session


@st.fragment(run_every=60)
def _keep_session_alive(server: ServerState, session: Session) -> None:
    """Refresh the session's TTL while its tab is open.

    Streamlit reruns a page on reconnection only if it has a timer. The rerun clears the files that
    a server restart has lost.
    """
    server.sessions.get_session(st.context.cookies.get(SESSION_COOKIE), session)


def _retry_with_fix(form_state: FormState, fix: Fix) -> None:
    form_state.apply_fix(fix)
    st.session_state.retry = True


def _draw_header() -> None:
    st.set_page_config("MARS: compare classifiers", _ICON, layout="wide")
    st.html(Path(__file__).with_name("page.css"))
    st.html(
        build_element(
            "header",
            build_element("p", "MARS", css="brand"),
            build_element("h1", "Does a classifier find what the others miss?"),
            build_element(
                "p",
                "Accuracy says how much a classifier finds. MARS says whether it finds different "
                "things, and whether a second classifier is worth adding.",
            ),
            css="masthead",
        )
    )
