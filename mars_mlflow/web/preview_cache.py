"""A cache of table previews for one browser tab, each computed once and on demand."""

import time

import streamlit as st

from mars_mlflow.web.pool import JobHandle, JobPool
from mars_mlflow.web.tasks import PreviewTask, TablePreview, TaskError
from mars_mlflow.web.uploads import Upload


class PreviewCache:
    """Stored in `session_state`, because Streamlit's caches are shared by all sessions."""

    def __init__(self, pool: JobPool) -> None:
        self._pool = pool
        self._jobs: dict[PreviewTask, JobHandle] = {}

    def retain_uploads(self, uploads: set[Upload]) -> None:
        self._jobs = {task: x for task, x in self._jobs.items() if task.upload in uploads}

    def get(self, *tasks: PreviewTask) -> list[TablePreview]:
        for task in tasks:
            if task not in self._jobs:
                self._jobs[task] = self._pool.submit(task)
        jobs = [self._jobs[task] for task in tasks]
        if not all(job.result for job in jobs):
            with st.bottom, st.spinner("Reading the table"):  # Avoids a layout shift.
                while pending_jobs := [job for job in jobs if not job.result]:
                    for job in pending_jobs:
                        job.mark_seen()
                    time.sleep(0.02)
        results = (job.result for job in jobs)
        return [TablePreview(error=x) if isinstance(x, TaskError) else x for x in results]
