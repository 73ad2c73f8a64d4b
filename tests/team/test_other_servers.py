"""A real MLflow 2.22 server, which also stands in for the hosted services."""

import os
import re
import subprocess
import sys

import mlflow
import pandas as pd
import pytest
import requests
from mlflow.store.tracking.rest_store import RestStore
from mlflow.tracking._tracking_service.utils import _tracking_store_registry
from mlflow.utils.rest_utils import MlflowHostCreds
from playwright.sync_api import expect

import mars_mlflow as mars
from mars_mlflow.mlflow_settings import MLFLOW_ENVIRONMENT
from tests.cli.test_ui import TIMEOUT_MS, open_printed_link, open_report, read_metric_column
from tests.team.services import SECRET, OldMlflowServer

pytestmark = pytest.mark.xdist_group("old server")

TRAIN = ("train", "dataset=wine.csv", "classifiers=dt,nb")
AZURE = "azureml://localhost/mlflow/v1.0/subscriptions/s/resourceGroups/g/workspaces/w"
SAGEMAKER = "arn:aws:sagemaker:us-east-1:000000000000:mlflow-tracking-server/ours"


@pytest.fixture(scope="module")
def old_server(create_directory):
    with OldMlflowServer(create_directory()) as server:
        server.wait_until_ready()
        assert requests.get(f"{server.address}/version", timeout=60).text.startswith("2.22.")
        yield server.address


def test_a_job_on_a_2_22_server_keeps_its_models_and_prints_a_link_that_works(
    workspace, old_server, monkeypatch, page
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", old_server)
    output = workspace.run(*TRAIN)
    assert workspace.run(*TRAIN, "compare=false").count("reused") == 2

    run = workspace.search_runs("classifier", "Default")[0]
    logged = workspace.read_predictions(run)
    stored = f"{run.info.artifact_uri}/model"  # MLflow 3.1 itself can't follow runs:/ there.
    model = mlflow.sklearn.load_model(stored)
    y_pred = model.predict(pd.read_csv("wine.csv").iloc[logged["instance_id"]])
    assert list(map(str, y_pred)) == list(logged["pred_label"])

    open_printed_link(page, output)
    expected = {
        name: x["shinethrough"] for name, x in workspace.read_scores()["classifiers"].items()
    }
    assert read_metric_column(page, "mars/shinethrough", 2) == pytest.approx(expected)
    report = open_report(page, "wine.csv: dt + nb")
    expect(report.locator("h1")).to_contain_text("wine.csv", timeout=TIMEOUT_MS)

    pd.read_csv("wine.csv").eval("pH = pH + 0.1").to_csv("later.csv", index=False)
    workspace.run("combine", "nb", "--register", "alone")
    version = mlflow.MlflowClient().create_model_version("alone", stored, run.info.run_id)
    models = ("--model", f"models:/alone/{version.version}", "--from", "Default")
    evaluated = workspace.run("evaluate", "later.csv", *models, "--experiment", "later")
    assert "Left out Plan: nb" in evaluated
    assert f'Left out {run.info.run_name}: it is registered as "alone v2"' in evaluated
    assert len(workspace.get_run_names(experiment="later")) == 2

    assert re.search("Report: .*", output)[0] in workspace.run("ui", "--experiment", "Default")
    workspace.client.delete_run(run.info.run_id)
    assert "viewStateShareKey" not in workspace.run("ui", "--experiment", "Default")


def test_python_calls_print_no_password_and_leave_no_variable(
    workspace, old_server, monkeypatch, capsys, after_first_call
):
    for name in MLFLOW_ENVIRONMENT:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", old_server.replace("//", f"//ana:{SECRET}@"))
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "from Python")
    environment_during_call = {}
    after_first_call("create_run", lambda: environment_during_call.update(os.environ))
    for name in "ab":
        mars.log_predictions([1, 0], [1, int(name == "a")], name=name)
    mars.compare_runs()
    assert SECRET not in "".join(capsys.readouterr())
    assert environment_during_call["MLFLOW_DISABLE_TELEMETRY"] == "true"
    assert not MLFLOW_ENVIRONMENT.keys() & os.environ.keys()


@pytest.mark.parametrize("uri", ["databricks", AZURE, SAGEMAKER], ids=lambda uri: uri[:7])
def test_a_hosted_store_is_a_server(workspace, expected_counts, old_server, monkeypatch, uri):
    """Their plug-ins return a REST store that signs its requests. The mock sends them unsigned."""
    for scheme in ("azureml", "arn"):
        monkeypatch.setitem(
            _tracking_store_registry._registry,
            scheme,
            lambda store_uri, artifact_uri: RestStore(lambda: MlflowHostCreds(old_server)),
        )
    monkeypatch.setenv("DATABRICKS_HOST", old_server)
    monkeypatch.setenv("DATABRICKS_TOKEN", "for-tests")
    monkeypatch.setenv("MLFLOW_ENABLE_DB_SDK", "false")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    assert "--experiment" in workspace.run_failing("import", "predictions.csv")

    name = uri[:7]
    workspace.client.create_experiment(name, str(workspace.path / "bucket"))
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", name)
    workspace.run("import", "predictions.csv")
    output = workspace.run("compare")
    assert workspace.read_counts(workspace.search_runs("comparison", name)[0]) == expected_counts
    assert "#/experiments" not in output
    assert "has its own MLflow UI" in workspace.run("ui")
    assert "trained in" in workspace.run(*TRAIN[:2], "classifiers=nb", "compare=false")


@pytest.mark.parametrize(
    ("uri", "package"), [(AZURE, "azureml-mlflow"), (SAGEMAKER, "sagemaker-mlflow")]
)
def test_a_missing_plug_in_is_named(workspace, monkeypatch, uri, package):
    for scheme in ("azureml", "arn"):
        monkeypatch.delitem(_tracking_store_registry._registry, scheme, raising=False)
    _tracking_store_registry._get_store_with_resolved_uri.cache_clear()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    assert f"pip install {package}" in workspace.run_failing("compare")


def test_the_suggested_commands_migrate_an_mlruns_directory(
    workspace, expected_counts, monkeypatch
):
    directory_uri = (workspace.path / "mlruns").as_uri()
    with monkeypatch.context() as earlier:
        earlier.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
        earlier.setenv("MLFLOW_TRACKING_URI", directory_uri)
        workspace.run("import", "predictions.csv")
    _tracking_store_registry._get_store_with_resolved_uri.cache_clear()
    other_store = (workspace.path / "mlflow.db").read_bytes()

    migrate, export = (x.split() for x in workspace.run_failing("compare").splitlines()[-3:-1])
    subprocess.run([sys.executable, "-m", *migrate], check=True, capture_output=True)
    assert workspace.run_failing("compare").splitlines()[1].split() == export  # As in a new shell.
    monkeypatch.setenv(*export[1].split("="))
    workspace.run("compare")
    assert workspace.read_counts() == expected_counts
    assert (workspace.path / "mlflow.db").read_bytes() == other_store
