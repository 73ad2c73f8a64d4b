"""Serve the upload page, with its worker pools and the MLflow UI that it links to."""

import ipaddress
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import streamlit as st
import uvicorn

from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.report.charts.style import FONTS, GRID_COLOUR, SHADE_COLOUR, TEXT_COLOUR
from mars_mlflow.tracking.connection.errors import translate_store_errors
from mars_mlflow.tracking.store import Store
from mars_mlflow.tracking.ui.local_server import serve_ui
from mars_mlflow.web.messages import show_error
from mars_mlflow.web.page import ServerState, draw_page
from mars_mlflow.web.pool import JobPool
from mars_mlflow.web.private_api import configure_streamlit
from mars_mlflow.web.sessions import add_session_cookie
from mars_mlflow.web.tasks import TaskError
from mars_mlflow.web.uploads import MAX_UPLOAD_MEGABYTES

# These override the user's Streamlit configuration.
_STREAMLIT_OPTIONS: dict[str, Any] = {
    "browser.gatherUsageStats": False,
    "client.toolbarMode": "minimal",  # No deploy button.
    "client.showErrorDetails": "none",
    "client.showErrorLinks": False,
    "logger.level": "error",
    "runner.postScriptGC": False,  # Collecting after each progress poll would occupy a core.
    "server.headless": True,
    "server.fileWatcherType": "none",
    "server.maxUploadSize": MAX_UPLOAD_MEGABYTES,
    "theme.base": "light",
    "theme.primaryColor": "#b85c00",
    "theme.textColor": TEXT_COLOUR,
    "theme.borderColor": GRID_COLOUR,
    "theme.secondaryBackgroundColor": SHADE_COLOUR,
    "theme.codeTextColor": TEXT_COLOUR,
    "theme.font": ", ".join((*FONTS, "sans-serif")),
}
_SHUTDOWN_TIMEOUT_SECONDS = 2


def serve_page(host: str, port: int, ui_port: int | None, job_memory: float | None) -> None:
    """Serve until `KeyboardInterrupt`, then stop all child processes. `job_memory` is in GB."""
    memory_limit_gb = _compute_default_job_memory() if job_memory is None else job_memory
    if not memory_limit_gb > 0:
        raise MarsError(
            f"--job-memory must be a positive number of gigabytes; got {memory_limit_gb:g}."
        )
    with (
        _open_listener(host, port) as listener,
        JobPool("mars_mlflow.web.job_worker", memory_limit_gb) as job_pool,
        JobPool("mars_mlflow.web.preview_worker", memory_limit_gb) as preview_pool,
    ):
        address, port = listener.getsockname()[:2]
        is_loopback = ipaddress.ip_address(address).is_loopback
        host = f"[{host}]" if ":" in host else host
        with _serve_mlflow_ui(is_loopback, ui_port) as mlflow_address:
            # Restrict the Host header, to prevent DNS rebinding.
            allowed_hosts = [host.strip("[]"), address, "localhost"] if is_loopback else []
            configure_streamlit(
                _STREAMLIT_OPTIONS | {"server.port": port, "server.allowedHosts": allowed_hosts}
            )
            server = ServerState(job_pool, preview_pool, mlflow_address)

            def run_script() -> None:
                draw_page(server)

            if not is_loopback:
                print("The page has no login: anyone who can reach it can upload and train.")
            print(f"Open http://{host}:{port}\nPress Ctrl-C to stop.")
            app = add_session_cookie(st.App(run_script, on_script_error=_show_unexpected_error))
            config = uvicorn.Config(
                app, log_level="error", timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS
            )
            uvicorn.Server(config).run([listener])


def _compute_default_job_memory() -> float:
    """Return a third of the machine's or container's memory in GB: two jobs, and the server."""
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_bytes()))
    return max(1.0, round(float(total) / 3e9, 1))


def _show_unexpected_error(error: Exception) -> bool:
    """Replace Streamlit's error message. Streamlit has already printed the traceback."""
    show_error(TaskError.from_unexpected_error(error).message)
    return True


def _open_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0].rstrip(".")
        raise MarsError(
            f"Cannot listen on {host}, port {port}: {reason}. Choose another --port or --host."
        ) from None


@contextmanager
def _serve_mlflow_ui(is_loopback: bool, port: int | None) -> Iterator[str | None]:
    """Yield the URL of the MLflow UI, or None. A local store's UI is served on loopback only."""
    with translate_store_errors():
        store = Store()
        store.client.search_experiments(max_results=1)  # Create or validate it at startup.
    print(f"Results go to {store}")
    if store.is_server:
        yield store.ui_url
    elif is_loopback:
        print("Starting the MLflow UI, for the page's links")
        try:
            with serve_ui(store, port) as (address, _):
                yield address
        except MarsError as error:  # The UI's `port` is this command's `ui_port`.
            ui_port_fix = Fix(ui_port=Placeholder("PORT"))
            raise MarsError(
                *(ui_port_fix if isinstance(x, Fix) else x for x in error.args)
            ) from None
    else:
        yield None
