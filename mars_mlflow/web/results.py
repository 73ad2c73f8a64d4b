"""Display a job's progress, and then its report or its error."""

import io
import zipfile
from collections.abc import Callable, Mapping

import streamlit as st

from mars_mlflow.errors import Fix
from mars_mlflow.web.markup import build_element
from mars_mlflow.web.messages import show_error, show_log, show_note, show_task_error
from mars_mlflow.web.pool import JobHandle, JobPool
from mars_mlflow.web.tasks import TaskResult

_MAX_PROGRESS_LINES = 14
# The page provides the theme, the margins and the header.
_EMBEDDED_REPORT_STYLE = """<style>:root { color-scheme: light } body { padding: 8px 0 16px }
  .kicker { display: none }</style></head>"""
# The delay lets the rest of the page render first.
_SCROLL_SCRIPT = """<script>setTimeout(() => document.querySelector(".st-key-answer")
  .scrollIntoView({behavior: "smooth"}), 200)</script>"""


@st.fragment(run_every=0.25)
def show_progress(job: JobHandle, pool: JobPool) -> None:
    job.mark_seen()
    if job.result:
        st.rerun()
    with st.container(border=True):
        with st.container(horizontal=True, vertical_alignment="center"):
            state = "Working" if job.started else "Waiting for other jobs"
            st.html(build_element("p", state, css="working", role="status"))
            st.button("Stop", on_click=pool.stop, args=[job])
        if job.lines:
            show_log(job.lines[-_MAX_PROGRESS_LINES:])
    _scroll_to_result(job)


def show_job_result(
    job: JobHandle,
    mlflow_address: str | None,
    retry: Callable[[Fix], None],
    *,
    is_current: bool,
) -> None:
    """Show the result or error of `job`. `is_current` is whether the form matches its task."""
    result = job.result
    with st.container():  # Always present, so that the report's iframe is not recreated.
        if not is_current:
            noun = "result" if isinstance(result, TaskResult) else "message"
            show_note(f"The form has changed since this {noun}.", css="changed")
    if isinstance(result, TaskResult):
        _show_result(job, result, mlflow_address)
    elif is_current:
        show_task_error(result, retry, key="job")
    else:
        show_error(result.message)
    _scroll_to_result(job)


def _show_result(job: JobHandle, result: TaskResult, mlflow_address: str | None) -> None:
    # Streamlit derives a download URL from the name and, for a large file, only samples of the
    # content. The run id makes the URL unique to this session.
    name = f"mars-{result.run_id}"
    report = result.files["report.html"]
    with st.container(horizontal=True, vertical_alignment="center"):
        for label, data, suffix in (
            ("Report", lambda: report, "html"),
            ("Charts and tables", lambda: _build_zip(result.files), "zip"),
        ):
            st.download_button(
                label, data, f"{name}.{suffix}", on_click="ignore", icon=":material/download:"
            )
        if mlflow_address:
            link = f"{mlflow_address}/{result.link}"
            st.link_button("Open in MLflow", link, icon=":material/open_in_new:")
        show_note(f"Run {result.run_id[:8]} in experiment {result.experiment}")
    with st.expander("Job log"):
        show_log(job.lines)
    # The logged report. It escapes all uploaded text and may not load external resources.
    st.iframe(report.decode().replace("</head>", _EMBEDDED_REPORT_STYLE, 1), alt="MARS report")


def _scroll_to_result(job: JobHandle) -> None:
    """Scroll to the result area, which a long form hides, when `job` starts and when it ends."""
    stage = (job, job.result is None)
    if st.session_state.get("scrolled") != stage:
        st.session_state.scrolled = stage
        st.html(_SCROLL_SCRIPT, unsafe_allow_javascript=True)


def _build_zip(files: Mapping[str, bytes]) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()
