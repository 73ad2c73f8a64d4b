"""The job queue, with its limits on concurrency, time and memory."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Self

from mars_mlflow.web.tasks import TaskError
from mars_mlflow.web.worker_process import WORKER_CRASH_ERROR, TaskWorker

MAX_CONCURRENT_JOBS = 2
"""More than one, so that a long training job does not block the queue."""
JOB_TIMEOUT_MINUTES = 30
ABANDONED_SECONDS = 90
"""Time since the last poll. A background tab may poll only once a minute."""

_POLL_INTERVAL_SECONDS = 0.2
_STOPPED_ERROR = TaskError("Stopped. Classifiers that had finished are kept, and will be reused.")
_TIMEOUT_ERROR = TaskError(
    f"Stopped after {JOB_TIMEOUT_MINUTES} minutes, the page's limit. Try fewer rows or faster "
    "classifiers, or use the command line."
)
_PREEMPTED_ERROR = TaskError(
    "Stopped, because its page was closed and another job was waiting. Start it again: "
    "classifiers that had finished are kept, and will be reused."
)


@dataclass(eq=False)
class JobHandle:
    """The status of a submitted task, written by the pool and read by the page."""

    task: Any
    started: bool = False
    lines: list[str] = field(default_factory=list)
    result: Any = None
    last_seen: float = field(default_factory=time.monotonic)

    def mark_seen(self) -> None:
        self.last_seen = time.monotonic()

    @property
    def is_abandoned(self) -> bool:
        return time.monotonic() - self.last_seen > ABANDONED_SECONDS


class JobPool:
    """Runs tasks in FIFO order, one at a time in each worker process of `module`."""

    def __init__(self, module: str, memory_limit_gb: float) -> None:
        """`memory_limit_gb` applies to each task."""
        self._module, self._memory_limit_gb = module, memory_limit_gb
        self._memory_error = TaskError(
            f"Stopped at {memory_limit_gb:g} GB of memory, the page's limit. Try a smaller table, "
            "or start the page with a larger --job-memory."
        )
        self._queue = ThreadPoolExecutor(MAX_CONCURRENT_JOBS)
        self._lock = threading.Lock()
        self._idle: list[TaskWorker] = []
        self._waiting: set[JobHandle] = set()
        self._busy: dict[JobHandle, TaskWorker] = {}

    def __enter__(self) -> Self:
        self._idle.append(TaskWorker(self._module))
        return self

    def __exit__(self, *error: object) -> None:
        with self._lock:
            unfinished = [*self._waiting, *self._busy]
        for job in unfinished:
            self.stop(job)
        self._queue.shutdown()
        for worker in self._idle:
            worker.close()

    def submit(self, task: object) -> JobHandle:
        job = JobHandle(task)
        with self._lock:
            self._waiting.add(job)
        future = self._queue.submit(self._run_job, job)
        future.add_done_callback(
            lambda _: self.stop(job, WORKER_CRASH_ERROR)
        )  # If no worker starts.
        return job

    def stop(self, job: JobHandle, error: TaskError = _STOPPED_ERROR) -> None:
        with self._lock:
            job.result = job.result or error
            worker = self._busy.get(job)
        if worker:
            worker.terminate(immediately=error is self._memory_error)

    def _run_job(self, job: JobHandle) -> None:
        with self._lock:
            self._waiting.remove(job)
            if job.result:
                return
            worker = self._busy[job] = self._acquire_worker()
        job.started = True
        threading.Thread(target=self._enforce_limits, args=[job, worker], daemon=True).start()
        result = worker.execute_task(job.task, job.lines)
        with self._lock:
            del self._busy[job]
            is_reusable = not job.result and result is not WORKER_CRASH_ERROR
            if is_reusable:
                self._idle.append(worker)
            job.result = job.result or result
        if not is_reusable:
            worker.close()

    def _enforce_limits(self, job: JobHandle, worker: TaskWorker) -> None:
        deadline = time.monotonic() + 60 * JOB_TIMEOUT_MINUTES
        while not job.result:
            if worker.measure_memory() > self._memory_limit_gb * 1e9:
                self.stop(job, self._memory_error)
            elif time.monotonic() > deadline:
                self.stop(job, _TIMEOUT_ERROR)
            elif self._should_preempt(job):
                self.stop(job, _PREEMPTED_ERROR)
            time.sleep(_POLL_INTERVAL_SECONDS)

    def _should_preempt(self, job: JobHandle) -> bool:
        """Return whether `job` is preempted: one abandoned job is, per job without a free slot."""
        with self._lock:
            running = [x for x in self._busy if not x.result]
            waiting_count = sum(not (x.result or x.is_abandoned) for x in self._waiting)
        abandoned = sorted((x for x in running if x.is_abandoned), key=lambda x: x.last_seen)
        return job in abandoned[: max(0, len(running) + waiting_count - MAX_CONCURRENT_JOBS)]

    def _acquire_worker(self) -> TaskWorker:
        while self._idle:
            if (worker := self._idle.pop()).is_alive:
                return worker
            worker.close()
        return TaskWorker(self._module)
