"""Time `compare` and `import` as processes: on SQLite, through a slow server, and at 10x."""

import os
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import MARS_COMMAND, measure_process, measure_side_by_side, print_measurement

RUN_COUNT, ROW_COUNT = 100, 50_000
DELAY_SECONDS = 0.02
HOST = "127.0.0.1"

# What MLflow offers for the job: a table logged in each run, and one call that loads them all.
LOG_TABLES_SCRIPT = """
import mlflow
import pandas as pd

client = mlflow.MlflowClient()
runs = {run.info.run_name: run.info.run_id for run in client.search_runs(["0"])}
for name, rows in pd.read_parquet("predictions.parquet").groupby("classifier", observed=True):
    client.log_table(runs[name], rows.drop(columns="classifier"), "predictions.json")
"""
LOAD_TABLES_SCRIPT = f"""
import mlflow

table = mlflow.load_table("predictions.json", extra_columns=["run_id"])
assert len(table) == {RUN_COUNT * ROW_COUNT}
"""


def write_predictions(directory: Path, run_count: int) -> None:
    """Write the predictions of classifiers with varied accuracy and correlated errors."""
    rng = np.random.default_rng(0)
    y_true = (rng.random(ROW_COUNT) < 0.2).astype(np.int8)
    margin = rng.uniform(1, 3, (run_count, 1)) * y_true - 1.5 + rng.normal(size=ROW_COUNT)
    scores = 1 / (1 + np.exp(-margin - rng.normal(size=(run_count, ROW_COUNT)))).ravel()
    names = [f"model{number:04}" for number in range(run_count)]
    table = {
        "instance_id": np.tile(np.arange(ROW_COUNT), run_count),
        "classifier": pd.Categorical.from_codes(np.arange(run_count).repeat(ROW_COUNT), names),
        "true_label": np.tile(y_true, run_count),
        "pred_label": (scores > 0.5).astype(np.int8),
        "score_1": scores,
    }
    pd.DataFrame(table).to_parquet(directory / "predictions.parquet")


def measure_store(
    directory: Path, store_name: str, *, run_count: int, skip_baseline: bool = False, **env: str
) -> None:
    """Time both commands. `skip_baseline` omits `load_table`, where it would take minutes."""
    run, size = (
        partial(measure_process, cwd=directory, **env),
        f"{run_count:,} runs x {ROW_COUNT:,} rows, {store_name}",
    )
    write_predictions(directory, run_count)
    print_measurement(f"`import`, {size}", run([*MARS_COMMAND, "import", "predictions.parquet"]))
    title, step = f"`compare`, {size}", partial(run, [*MARS_COMMAND, "compare"])
    if skip_baseline:
        print_measurement(title, step())
        return
    run([sys.executable, "-c", LOG_TABLES_SCRIPT])
    load = partial(run, [sys.executable, "-c", LOAD_TABLES_SCRIPT])
    measure_side_by_side(title, step, load, baseline_name="`mlflow.load_table`", round_count=1)


@contextmanager
def start_mlflow_server(directory: Path) -> Iterator[int]:
    with socket.create_server((HOST, 0)) as listener:
        port = listener.getsockname()[1]
    options = ["--host", HOST, "--port", str(port), "--workers", "1"]
    server = subprocess.Popen(
        [sys.executable, "-m", "mlflow", "server", *options],
        cwd=directory,
        env={**os.environ, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        while True:
            if server.poll() is not None:
                raise RuntimeError("mlflow server did not start")
            with suppress(ConnectionError), socket.create_connection((HOST, port)):
                break
            time.sleep(0.1)
        yield port
    finally:
        server.terminate()
        server.wait()


@contextmanager
def start_latency_proxy(port: int) -> Iterator[str]:
    """Yield the URL of a proxy for `port` that delays each request by `DELAY_SECONDS`."""

    def relay_bytes(source: socket.socket, sink: socket.socket) -> None:
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            while data := source.recv(1 << 20):
                if data.startswith((b"GET /", b"POST /", b"PUT /", b"PATCH /")):
                    time.sleep(DELAY_SECONDS)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def handle_client(client: socket.socket, *_: object) -> None:
        with socket.create_connection((HOST, port)) as server:
            threading.Thread(target=relay_bytes, args=(server, client), daemon=True).start()
            relay_bytes(client, server)

    with socketserver.ThreadingTCPServer((HOST, 0), handle_client) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield f"http://{HOST}:{proxy.server_address[1]}"
        finally:
            proxy.shutdown()


@contextmanager
def create_temp_directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


def main() -> None:
    local = {"MLFLOW_TRACKING_URI": "sqlite:///mlflow.db"}
    with create_temp_directory() as directory:
        measure_store(directory, "SQLite", run_count=RUN_COUNT, **local)
    with (
        create_temp_directory() as directory,
        start_mlflow_server(directory) as port,
        start_latency_proxy(port) as uri,
    ):
        store_name = f"a server {DELAY_SECONDS * 1000:.0f} ms away"
        measure_store(directory, store_name, run_count=RUN_COUNT, MLFLOW_TRACKING_URI=uri)
    with create_temp_directory() as directory:
        measure_store(directory, "SQLite", run_count=10 * RUN_COUNT, skip_baseline=True, **local)


if __name__ == "__main__":
    main()
