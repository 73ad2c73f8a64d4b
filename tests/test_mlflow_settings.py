import os
import subprocess
import sys

import pytest

from mars_mlflow.mlflow_settings import MLFLOW_ENVIRONMENT, apply_mlflow_settings

IMPORT_EVERYTHING = """
import os
import polars, sklearn  # They set environment variables, and MLflow imports them.
before = dict(os.environ)
from mars_mlflow import *
from mlflow.telemetry import get_telemetry_client
assert get_telemetry_client() is None
assert dict(os.environ) == before, dict(os.environ).items() ^ before.items()
"""


def test_settings_last_until_the_outer_block_exits_and_user_values_are_kept(monkeypatch):
    for name in MLFLOW_ENVIRONMENT:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("MLFLOW_MODEL_CATALOG_URI", "file:///mine")
    with apply_mlflow_settings():
        with apply_mlflow_settings():
            assert os.environ["MLFLOW_MODEL_CATALOG_URI"] == "file:///mine"
        assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"
    assert MLFLOW_ENVIRONMENT.keys() & os.environ.keys() == {"MLFLOW_MODEL_CATALOG_URI"}


@pytest.mark.slow
def test_importing_changes_no_variable_and_sets_up_no_telemetry(tmp_path):
    # A minimal environment, since MLflow turns its telemetry off by itself under pytest and in CI.
    environment = {"HOME": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", IMPORT_EVERYTHING], env=environment, check=True)
