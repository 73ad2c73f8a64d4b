"""The upload page's worker processes, which return progress and a result or a `TaskError`.

Training sets process-wide random seeds and thread limits, so a worker runs one task at a time.
A separate process can also be terminated, or run out of memory, without affecting the server.
"""

import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil

from mars_mlflow.errors import MarsError
from mars_mlflow.processes import WorkerCrashError, WorkerProcess
from mars_mlflow.redaction import redact_uris
from mars_mlflow.runtime.protocol import serve_requests
from mars_mlflow.web.tasks import TaskError

WORKER_CRASH_ERROR = TaskError(
    "The job ended early, most likely for lack of memory or disk. Try a smaller table."
)

_GRACE_SECONDS = 3  # Time to close an open run. Native code does not handle the signal.


class TaskWorker:
    """The server's handle on a worker process, which starts and imports its libraries eagerly."""

    def __init__(self, module: str) -> None:
        """`module` calls `serve_tasks` when it is run."""
        self._process = WorkerProcess([sys.executable, "-m", module])

    @property
    def is_alive(self) -> bool:
        return self._process.is_alive

    def measure_memory(self) -> int:
        """Return the resident bytes of the process and its descendants, excluding shared memory."""
        used_bytes = 0
        with suppress(psutil.Error):
            process = psutil.Process(self._process.pid)
            for member in process, *process.children(recursive=True):
                with suppress(psutil.Error):
                    memory = member.memory_info()
                    used_bytes += memory.rss - getattr(memory, "shared", 0)
        return used_bytes

    def execute_task(self, task: object, lines: list[str]) -> Any:
        """Run `task` and return its result, appending progress messages to `lines`."""
        try:
            return self._process.call(task, report_progress=lambda x: lines.append(redact_uris(x)))
        except WorkerCrashError:
            return WORKER_CRASH_ERROR

    def terminate(self, *, immediately: bool = False) -> None:
        """Terminate the process and its descendants. This method is thread-safe."""
        self._process.stop(0 if immediately else _GRACE_SECONDS)

    def close(self) -> None:
        self.terminate()
        self._process.close()


def serve_tasks(execute_task: Callable[[Any, Path, Callable[[str], None]], object]) -> None:
    """Run the worker loop. `execute_task` takes a task, a temporary directory and a callback."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Closes open runs, as Ctrl-C does.

    def handle_request(task: object, report_progress: Callable[[str], None]) -> object:
        try:
            with TemporaryDirectory(ignore_cleanup_errors=True) as directory:
                return execute_task(task, Path(directory), report_progress)
        except MarsError as error:
            return TaskError.from_error(error)
        except Exception as error:
            print(redact_uris(traceback.format_exc()), file=sys.stderr)
            return TaskError.from_unexpected_error(error)

    serve_requests(handle_request)
