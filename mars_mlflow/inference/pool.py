"""Worker processes, each with one model in memory at a time."""

import math
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from queue import LifoQueue
from threading import Lock
from typing import Any, Self

from mars_mlflow import runtime
from mars_mlflow.errors import MarsError
from mars_mlflow.inference.compatibility import check_python_version
from mars_mlflow.inference.failures import build_model_error, get_result
from mars_mlflow.inference.private_api import prepare_environment
from mars_mlflow.processes import (
    WorkerCrashError,
    WorkerProcess,
    build_search_path,
    create_temp_directory,
)

ENV_MANAGERS = ("local", "uv", "virtualenv", "conda")
_MAX_WORKER_COUNT = 4
_WORKER_MODULE = "mars_mlflow.runtime.inference.worker"
_PRELOADED_MODULES = ("mlflow.sklearn", "sklearn.ensemble")
"""What the first worker imports while the caller is still reading the table."""
_DEFAULT_VARIABLES = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_LOGGING_LEVEL": "CRITICAL",
}


@dataclass
class _Slot:
    """One worker's position in the pool, and the interpreter that the worker runs on."""

    worker: WorkerProcess | None = None
    python: str | None = None


class InferencePool:
    """A pool in which a worker starts when a model needs it, or earlier with `warm_up`."""

    def __init__(self, env_manager: str = "local", timeout: float | None = None) -> None:
        """Limit each call of `run` to `timeout` seconds, not counting environment creation."""
        if timeout is not None and not (isinstance(timeout, Real) and timeout > 0):
            raise MarsError(f"timeout must be a number of seconds above 0; got {timeout!r}.")
        if env_manager not in ENV_MANAGERS:
            choices = ", ".join(ENV_MANAGERS)
            raise MarsError(f"env_manager must be one of {choices}; got {env_manager!r}.")
        self.env_manager, self._timeout = env_manager, timeout or math.inf
        # Half the cores, as most models predict in threads and the caller has runs to write.
        self.worker_count = max(1, min(_MAX_WORKER_COUNT, (os.cpu_count() or 1) // 2))
        self._slots = [_Slot() for _ in range(self.worker_count)]
        self._idle_slots: LifoQueue[_Slot] = LifoQueue()
        for slot in reversed(self._slots):
            self._idle_slots.put(slot)
        self._start_lock, self._environment_lock, self._is_stopped = Lock(), Lock(), False

    def __enter__(self) -> Self:
        self._resources = ExitStack()
        self.temp_directory = self._resources.enter_context(create_temp_directory())
        return self

    def __exit__(self, *_: object) -> None:
        with self._resources:
            self.stop()

    def warm_up(self) -> None:
        """Start the first worker, so that it imports its libraries while the caller does."""
        if self.env_manager == "local":
            self._start_worker(self._slots[0], sys.executable, *_PRELOADED_MODULES)

    def stop(self) -> None:
        """Kill all workers, which ends every `run` in progress."""
        with self._start_lock:
            self._is_stopped = True
        for slot in self._slots:
            if worker := slot.worker:
                worker.close()

    def run(
        self,
        function: Callable[..., Any],
        model_directory: Path,
        *arguments: object,
        tracking_uri: str | None = None,
        monitor: AbstractContextManager[object] | None = None,
    ) -> Any:
        """Load a model in a worker, and return `function(pyfunc_model, *arguments)`. Thread-safe.

        Args:
            function: A module-level function in `mars_mlflow.runtime`.
            model_directory: The directory with the MLmodel file.
            arguments: Built-in values, like the result: the worker may have another NumPy.
            tracking_uri: The store, for a model that loads others.
            monitor: Entered while the model occupies the worker.

        Raises:
            MarsError: If the model is incompatible, raises, crashes or times out. The message is
                a clause about the model, such as "it failed to load with ...".
        """
        is_local = self.env_manager == "local"
        local_directory = model_directory if is_local else None
        if is_local:
            check_python_version(model_directory)
        python = sys.executable if is_local else self._prepare_environment(model_directory)
        function_name = f"{function.__module__}:{function.__qualname__}"
        request = (function_name, str(model_directory), arguments, tracking_uri)
        slot = self._idle_slots.get()
        try:
            worker = slot.worker
            if not (worker and worker.is_alive and slot.python == python):
                worker = self._start_worker(slot, python)
            with monitor or nullcontext():
                reply = worker.call(request, timeout=self._timeout)
            if reply["needs_restart"]:
                worker.close()
        except TimeoutError:
            raise MarsError(f"it timed out after {self._timeout:g} s") from None
        except WorkerCrashError as error:
            reason = f"it crashed its process ({error})"
            raise build_model_error([reason], local_directory) from None
        finally:
            self._idle_slots.put(slot)
        return get_result(reply, local_directory)

    def _prepare_environment(self, model_directory: Path) -> str:
        with self._environment_lock:  # Models with the same requirements share one environment.
            return prepare_environment(model_directory, self.env_manager)

    def _start_worker(self, slot: _Slot, python: str, *preloaded_modules: str) -> WorkerProcess:
        with self._start_lock:
            if self._is_stopped:
                raise InterruptedError
            if slot.worker:
                slot.worker.close()
            slot.python = python
            slot.worker = WorkerProcess(
                [python, "-m", _WORKER_MODULE, *preloaded_modules],
                {**_DEFAULT_VARIABLES, **os.environ, "PYTHONPATH": self._build_search_path()},
                stderr=subprocess.DEVNULL,
            )
            return slot.worker

    def _build_search_path(self) -> str:
        """Return this process's search path, or for a model's environment only the runtime."""
        if self.env_manager == "local":
            return build_search_path()
        package = self.temp_directory / "code" / "mars_mlflow"
        if not package.exists():
            shutil.copytree(Path(runtime.__file__).parent, package / "runtime")
            (package / "__init__.py").touch()
        return str(package.parent)
