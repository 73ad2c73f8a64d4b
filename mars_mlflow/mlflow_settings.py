"""MLflow settings that exist only as environment variables, applied for the duration of a call."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# The first two stop MLflow's calls to anything but the user's store; the third stops it printing
# the store's URI, password included, whenever a run ends. Inside a uv project, `save_model` would
# copy its uv.lock, which then overrides the requirements of the model.
MLFLOW_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_UV_AUTO_DETECT": "false",
}

_lock = threading.Lock()
_active_blocks: list[object] = []
_added_variables: list[str] = []


@contextmanager
def apply_mlflow_settings() -> Iterator[None]:
    """Set the unset variables until the last block in any thread exits. Also a decorator."""
    with _lock:
        _active_blocks.append(None)
        _added_variables.extend(MLFLOW_ENVIRONMENT.keys() - os.environ.keys())
        os.environ.update({name: MLFLOW_ENVIRONMENT[name] for name in _added_variables})
    try:
        yield
    finally:
        with _lock:
            _active_blocks.pop()
            while _added_variables and not _active_blocks:
                os.environ.pop(_added_variables.pop(), None)
