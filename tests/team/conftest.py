import signal
import socket
import tempfile
import uuid
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
from mlflow import MlflowClient

from tests.team.services import HOST, S3, MlflowServer, Postgres


@pytest.fixture(scope="session")
def create_directory():
    """Avoid `tmp_path`: another user cannot enter it, and it is too long for a socket path."""
    with ExitStack() as stack:
        yield lambda: Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="mars")))


@pytest.fixture(scope="session")
def services(create_directory):
    for module in ("boto3", "psycopg2", "flask_wtf"):
        pytest.importorskip(module)
    with S3(create_directory()) as s3, Postgres(create_directory()) as postgres:
        postgres.wait_until_ready()
        with MlflowServer(create_directory(), postgres, s3) as server:
            s3.wait_until_ready()
            server.wait_until_ready()
            yield SimpleNamespace(postgres=postgres, s3=s3, server=server)


@pytest.fixture
def use_team_server(services, workspace, monkeypatch):
    """Point the workspace at a new experiment on the server, with the login in the address."""

    all_runs = workspace.search_runs

    def join(artifacts="proxied"):
        name = uuid.uuid4().hex
        location = f"s3://team/direct/{name}" if artifacts == "direct" else None
        env = {"MLFLOW_TRACKING_URI": services.server.uri, "MLFLOW_EXPERIMENT_NAME": name}
        for key, value in (env | (services.s3.env if location else {})).items():
            monkeypatch.setenv(key, value)
        experiment_id = workspace.client.create_experiment(name, location)
        workspace.experiment = name
        workspace.search_runs = lambda role=None, _=None: all_runs(role, workspace.experiment)
        return experiment_id

    return join


@pytest.fixture(autouse=True)
def sigint_handler():
    """A shell's background job starts with SIGINT ignored, and passes that on."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.fixture
def closed_port():
    with socket.socket() as bound_socket:
        bound_socket.bind((HOST, 0))
        yield bound_socket.getsockname()[1]


@pytest.fixture
def after_first_call(monkeypatch):
    """Call `callback` right after the first call of an `MlflowClient` method."""

    def register_hook(method, callback):
        original, pending = getattr(MlflowClient, method), [callback]

        def call(*arguments, **options):
            result = original(*arguments, **options)
            if pending:
                pending.pop()()
            return result

        monkeypatch.setattr(MlflowClient, method, call)

    return register_hook


@pytest.fixture
def expected_counts(workspace):
    """Write predictions.csv, and return its ShineThrough and Occlusion counts."""
    (workspace.path / "predictions.csv").write_text(
        "id,true_label,a,b,c\n1,1,1,0,0\n2,1,1,0,0\n3,1,0,1,0\n4,1,1,1,1\n5,0,0,1,0\n6,0,0,0,0\n"
    )
    return {"a": (2, 1), "b": (1, 2), "c": (0, 3)}
