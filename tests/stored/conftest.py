import json
import shutil
import sqlite3
import subprocess
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.stored.freeze_store import DIRECTORY_PLACEHOLDER, relocate_store


@pytest.fixture
def format_1_workspace(workspace):
    """A workspace that holds the store written by 0.1.0 on Python 3.11, and its input files."""
    return extract_store(workspace, "format_1.tar.xz")


@pytest.fixture
def format_2_workspace(workspace):
    """A workspace that holds the store and plans written by 0.2.0 on Python 3.13."""
    return extract_store(workspace, "format_2.tar.xz")


@pytest.fixture
def format_2_outputs(format_2_workspace):
    """The summaries and predictions that 0.2.0 computed from its store and plans."""
    return json.loads((format_2_workspace.path / "expected.json").read_text())


@pytest.fixture
def get_uv_option(monkeypatch, tmp_path_factory):
    """Return the option that runs models on a given Python. All tests share the environments."""
    monkeypatch.setenv("MLFLOW_ENV_ROOT", str(tmp_path_factory.getbasetemp() / "environments"))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")

    def get_option(python_version):
        command = ["uv", "python", "find", "--no-project", python_version]
        if not shutil.which("uv") or subprocess.run(command, capture_output=True).returncode:
            pytest.skip(f"needs uv and Python {python_version} on the PATH")
        return "--env-manager=uv"

    return get_option


def extract_store(workspace, archive_name):
    store = workspace.path / "mlflow.db"
    current_revision = get_schema_revision(store)
    with tarfile.open(Path(__file__).with_name(archive_name)) as archive:
        archive.extractall(workspace.path, filter="data")
    relocate_store(workspace.path, DIRECTORY_PLACEHOLDER, str(workspace.path))
    if get_schema_revision(store) != current_revision:  # MLflow migrates its own tables.
        from click.testing import CliRunner
        from mlflow.db import commands

        assert CliRunner().invoke(commands, ["upgrade", f"sqlite:///{store}"]).exit_code == 0
    return workspace


def get_schema_revision(store):
    with closing(sqlite3.connect(store)) as database:
        return database.execute("SELECT version_num FROM alembic_version").fetchone()
