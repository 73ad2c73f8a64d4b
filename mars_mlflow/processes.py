"""Child processes that can time out or crash, and that do not outlive their parent."""

import math
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import TIMEOUT_MAX, Event, Timer
from typing import Any

from mars_mlflow.runtime.protocol import PROGRESS, send_message

_EXIT_TIMEOUT_SECONDS = 5


class WorkerCrashError(Exception):
    """The worker exited before it replied. The message is the exit status or the signal."""


class WorkerProcess:
    """The parent's end of `runtime.protocol`. The process starts at once, with a private TMPDIR."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str] = os.environ,
        *,
        stderr: int | None = None,
    ) -> None:
        """Run `command`, which must call `serve_requests`."""
        with ExitStack() as stack:
            directory = stack.enter_context(_create_private_directory())
            self.temp_directory = Path(directory)
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env={**environment, "TMPDIR": directory},
                start_new_session=True,
            )
            self.pid = self._process.pid
            stack.enter_context(suppress(OSError))  # From flushing a broken pipe.
            stack.enter_context(self._process)
            stack.enter_context(_clean_up_if_killed(directory, self.pid))
            stack.callback(kill_group, self._process)
            self._resources = stack.pop_all()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def call(
        self,
        request: object,
        *,
        report_progress: Callable[[str], None] = lambda line: None,
        timeout: float = math.inf,
    ) -> Any:
        """Send `request`, and return the reply.

        Raises:
            TimeoutError: If no reply came within `timeout` seconds. The worker is killed.
            WorkerCrashError: If the worker exited or was stopped.
        """
        assert self._process.stdin
        assert self._process.stdout
        with (
            start_watchdog(timeout, self.stop) as timed_out,
            suppress(OSError, EOFError, ValueError, pickle.UnpicklingError),
        ):
            send_message(self._process.stdin, request)
            while (message := pickle.load(self._process.stdout))[0] == PROGRESS:
                report_progress(message[1])
            return message[1]
        if timed_out.is_set():
            raise TimeoutError
        self._kill_after(_EXIT_TIMEOUT_SECONDS)
        raise WorkerCrashError(_describe_exit_status(self._process.wait()))

    def stop(self, grace_seconds: float = 0) -> None:
        """Send SIGTERM, and kill the process group after `grace_seconds`. Thread-safe."""
        self._process.terminate()
        self._kill_after(grace_seconds)

    def close(self) -> None:
        """Kill the process group, close the pipes and delete the temporary directory."""
        self._resources.close()

    def _kill_after(self, seconds: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        kill_group(self._process)
        self._process.wait()


def build_search_path() -> str:
    """Return the `PYTHONPATH` with which a worker imports the same modules as this process."""
    return os.pathsep.join([*filter(None, sys.path), str(Path(__file__).parents[1])])


@contextmanager
def create_temp_directory() -> Iterator[Path]:
    """Create a directory that only this user can read, and that is deleted even after SIGKILL."""
    directory = _create_private_directory()
    with _clean_up_if_killed(directory.name), directory as name:
        yield Path(name)


@contextmanager
def _clean_up_if_killed(directory: str, *process_groups: int) -> Iterator[None]:
    """Kill `process_groups` and delete `directory` if this process dies within the block."""
    script = Path(__file__).with_name("cleanup_process.py")
    with subprocess.Popen(
        [sys.executable, "-I", "-S", script, directory, *map(str, process_groups)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as process:
        try:
            yield
        finally:
            process.kill()


@contextmanager
def start_watchdog(seconds: float, action: Callable[[], None]) -> Iterator[Event]:
    """Call `action` once the block has taken `seconds`. The event is set if it was called."""
    expired = Event()

    def expire() -> None:
        expired.set()
        action()

    timer = Timer(min(seconds, TIMEOUT_MAX), expire)
    timer.start()
    try:
        yield expired
    finally:
        timer.cancel()
        timer.join()


def kill_group(process: subprocess.Popen[bytes]) -> None:
    """Kill `process`, started with `start_new_session=True`, and on POSIX its descendants."""
    with suppress(OSError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)


def _create_private_directory() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="mars-", ignore_cleanup_errors=True)


def _describe_exit_status(status: int) -> str:
    if status >= 0:
        return f"exit status {status}"
    cause = signal.strsignal(-status) or f"signal {-status}"
    return cause.lower() + ", most often for lack of memory" * (-status == signal.SIGKILL)
