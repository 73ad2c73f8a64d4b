"""Unreachable or invalid tracking URIs fail fast, and no message contains the password."""

import socket
import threading
import traceback
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import mars_mlflow as mars
from mars_mlflow.redaction import redact_uris
from tests.team.services import HOST, SECRET


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at https://u:p@host:5000/x failed", "at https://host:5000/x failed"),
        ("https://token@host", "https://host"),
        ("mysql://u:p@ss@host/db", "mysql://host/db"),
        ("mysql://u:1/2#3?@host/db", "mysql://host/db"),
        ("mysql://u:two words@host/db", "mysql://host/db"),
        ("mysql://host/db?password=p&ssl=1", "mysql://host/db?password=***&ssl=1"),
        ("mssql:///?odbc_connect=UID%3Du%3BPWD%3Dp", "mssql:///?odbc_connect=***"),
        (
            "url: /f?X-Amz-Credential=c&X-Amz-Signature=s",
            "url: /f?X-Amz-Credential=***&X-Amz-Signature=***",
        ),
    ],
)
def test_credentials_are_redacted(text, shown):
    assert redact_uris(text) == shown


@pytest.mark.parametrize(
    "text",
    [
        "http://host:5000 is run by ana@example.org",
        "s3://bucket: ask ana@example.org",
        "sqlite:////home/ana@lab/mlflow.db",
        "http://host/#/experiments/1/runs?viewStateShareKey=mars-1&workflowType=machine_learning",
    ],
)
def test_other_text_is_kept(text):
    assert redact_uris(text) == text


@pytest.mark.parametrize(
    ("uri", "cause"),
    [
        ("http://ana:{secret}@{address}", "Cannot reach the MLflow server"),
        ("https://{address}/?token={secret}", "Cannot reach the MLflow server"),
        ("http://ana:[{secret}@{address}", "Cannot reach the MLflow server"),
        ("postgresql+psycopg2://ana:a/{secret}@{address}/db", "Cannot open the store"),
        ("postgresql+psycopg2://ana:a@{secret}@{address}/db", "is written %40"),
        ("postgresql+pg8000://ana:{secret}@{address}/db", "needs a database driver"),
        ("htp://ana:{secret}@{address}", "htp://"),
    ],
)
def test_no_error_shows_the_password(workspace, closed_port, monkeypatch, uri, cause):
    uri = uri.format(secret=SECRET, address=f"{HOST}:{closed_port}")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    messages = [workspace.run("train", "dataset=wine.csv", status=1)]
    for call in (mars.compare_runs, lambda: mars.log_predictions([0, 1], [0, 1], name="a")):
        with pytest.raises(mars.MarsError) as caught:
            call()
        messages.append("".join(traceback.format_exception(caught.value)))
    for text in messages:
        assert cause in text
        assert SECRET not in text


def test_a_uri_among_a_models_parameters_is_stored_without_its_password(workspace):
    Path("own/models").mkdir(parents=True)
    Path("own/models/remote.yaml").write_text("_target_: remote_model.Remote\n")
    Path("own/remote_model.py").write_text(
        "from sklearn.naive_bayes import GaussianNB\n"
        "class Remote(GaussianNB):\n"
        "    def __init__(self, url=None):\n"
        "        super().__init__()\n"
        "        self.url = url\n"
    )
    url = f"models.remote.url='db://u:{SECRET}@h'"
    output = workspace.run("train", "-cd", "own", "dataset=wine.csv", "classifiers=dt,remote", url)
    assert "MARS_REMOTE_URL" in repr(workspace.search_runs("classifier"))
    assert SECRET not in output + repr(workspace.search_runs())
    stored = list(Path("mlruns").rglob("*.*"))
    assert [x for x in stored if SECRET.encode() in x.read_bytes()] == []


def test_an_unresponsive_server_times_out_in_seconds(workspace, monkeypatch):
    with socket.create_server((HOST, 0)) as silent:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://{HOST}:{silent.getsockname()[1]}")
        with workspace.start("compare") as process:
            try:
                with silent.accept()[0]:  # Counted from here: a busy machine starts Python slowly.
                    output = process.communicate(timeout=12)[0]
            finally:
                process.kill()
    assert output.startswith("Error: Cannot reach the MLflow server")


@pytest.mark.parametrize(
    ("status", "cause"),
    [
        (200, "is not an MLflow server"),
        (404, "is not an MLflow server"),
        (502, "returned HTTP 502"),
    ],
)
def test_another_web_server_is_distinguished_from_mlflow(workspace, monkeypatch, status, cause):
    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(b"<html>Hello</html>")

    with HTTPServer((HOST, 0), Page) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://{HOST}:{server.server_port}")
        assert cause in workspace.run_failing("compare")
