"""Run the MLflow UI as a child process on loopback, with outbound requests disabled."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager

from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.mlflow_settings import MLFLOW_ENVIRONMENT
from mars_mlflow.redaction import redact_uris
from mars_mlflow.tracking.store import Store

HOST = "127.0.0.1"
_DEFAULT_PORT = 5000
_MAX_PORT_ATTEMPTS = 20
_STARTUP_TIMEOUT_SECONDS = 120


@contextmanager
def serve_ui(store: Store, port: int | None) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """Yield the UI's URL and process once it accepts connections."""
    with reserve_port(port) as reserved_port, _start_server(store, reserved_port) as server:
        yield f"http://{HOST}:{reserved_port}", server


@contextmanager
def _start_server(store: Store, port: int) -> Iterator[subprocess.Popen[bytes]]:
    # Proxied artifacts would tie new experiments to this server, and lock out direct use.
    options = ["--host", HOST, "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    environment = {
        **MLFLOW_ENVIRONMENT,
        **os.environ,
        "MLFLOW_BACKEND_STORE_URI": store.uri,  # Not an argument, which other users could read.
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # Nine more processes, for GenAI jobs.
    }
    with tempfile.TemporaryFile("w+") as log:
        command = [sys.executable, "-m", "mlflow", "server", *options]
        server = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
            while not _is_listening(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    log_tail = redact_uris(log.read())[-1500:]
                    raise MarsError(f"MLflow's UI did not start:\n{log_tail}")
                time.sleep(0.1)
            yield server
        finally:
            server.terminate()
            server.wait()


@contextmanager
def reserve_port(requested_port: int | None) -> Iterator[int]:
    """Yield a free TCP port that no other mars-mlflow process will choose.

    MLflow takes seconds to bind it and accepts no open socket. The UDP port of the same number
    therefore serves as a lock that is visible to all users and released on process exit.
    """
    default_ports = (_DEFAULT_PORT, *[0] * _MAX_PORT_ATTEMPTS)
    for candidate in default_ports if requested_port is None else (requested_port,):
        with socket.socket(type=socket.SOCK_DGRAM) as lock:
            try:
                lock.bind((HOST, candidate))
                port = lock.getsockname()[1]
                socket.create_server((HOST, port)).close()
            except OSError, OverflowError:
                continue
            yield port
            return
    raise MarsError(
        f"Port {requested_port} is taken or not allowed. To choose another, ",
        Fix(port=Placeholder("PORT")),
        ".",
    )


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
