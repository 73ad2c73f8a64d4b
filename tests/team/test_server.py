"""The product against `mlflow server` on PostgreSQL and S3, behind logins."""

import os
import subprocess
import sys
from pathlib import Path

import mlflow
import pandas as pd
import pytest
import requests

from tests.support import ROOT
from tests.team.services import HOST, PASSWORD, SECRET, USER

pytestmark = pytest.mark.xdist_group("team")

TRAIN = ("train", "dataset=wine.csv", "classifiers=dt,nb")


def run_every_command(workspace):
    """Return the scores after each command, and the combined output."""
    sweep = ("train", "-m", "dataset=wine.csv", "classifiers=[dt,lr],[lr,nb]")
    scores, output = [], ""
    for commands in ([TRAIN], [sweep], [("import", "predictions.csv"), ("compare",)]):
        output += "".join(workspace.run(*arguments) for arguments in commands)
        scores.append(workspace.read_scores() | {"origins": None, "left_out": None})  # Run ids.
    return scores, output


@pytest.mark.parametrize("artifacts", ["proxied", "direct"])
def test_scores_equal_those_on_sqlite_and_no_password_is_kept(
    workspace, expected_counts, use_team_server, services, artifacts
):
    on_sqlite, _ = run_every_command(workspace)
    experiment_id = use_team_server(artifacts)
    on_server, output = run_every_command(workspace)
    assert on_server == on_sqlite
    assert workspace.read_counts() == expected_counts
    assert workspace.get_run_names() == ["a", "b", "c", "dt", "lr", "nb"]

    link = f"{services.server.address}/#/experiments/{experiment_id}/runs?viewStateShareKey=mars-"
    assert link in output
    assert SECRET not in output + repr(workspace.search_runs())
    directory = experiment_id if artifacts == "proxied" else workspace.experiment
    s3 = services.s3.client
    keys = [
        x["Key"]
        for x in s3.list_objects(Bucket="team", Prefix=f"{artifacts}/{directory}/")["Contents"]
    ]
    assert {"MLmodel", "config.yaml", "report.html"} <= {key.rpartition("/")[2] for key in keys}
    for key in keys:
        assert SECRET.encode() not in s3.get_object(Bucket="team", Key=key)["Body"].read(), key

    (logged,) = workspace.search_runs("classifier")[-1].outputs.model_outputs
    model = mlflow.sklearn.load_model(f"models:/{logged.model_id}")
    assert len(model.predict(pd.read_csv("wine.csv"))) == 1599


def test_mlflow_run_works_with_a_login_in_the_environment(
    workspace, use_team_server, services, monkeypatch
):
    use_team_server()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", services.server.address)
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", USER)
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", PASSWORD)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    options = ["--env-manager", "local", "-P", "dataset=wine.csv", "-P", "classifiers=dt,nb"]
    subprocess.run([sys.executable, "-m", "mlflow", "run", ROOT, *options], check=True)
    assert [run.info.status for run in workspace.search_runs()] == ["FINISHED"] * 3
    assert {run.data.tags["mlflow.user"] for run in workspace.search_runs("classifier")} == {USER}
    assert set(workspace.read_counts()) == {"dt", "nb"}


def test_postgres_works_with_no_server_in_between(
    workspace, expected_counts, use_team_server, services, monkeypatch
):
    use_team_server("direct")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", services.postgres.uri)
    output = workspace.run("import", "predictions.csv") + workspace.run("compare")
    assert workspace.read_counts() == expected_counts
    assert f"postgresql+psycopg2://{HOST}" in output
    assert SECRET not in output

    use_team_server("proxied")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", services.postgres.uri)
    assert "behind an MLflow server" in workspace.run_failing("import", "predictions.csv")


def test_a_wrong_login_is_named_and_not_repeated(workspace, services, monkeypatch):
    for uri, cause in [
        (services.server.address, "requires valid credentials"),
        (services.server.uri.replace(SECRET, f"{SECRET}2"), "requires valid credentials"),
        (services.postgres.uri.replace(SECRET, f"{SECRET}2"), "password authentication failed"),
    ]:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        message = workspace.run_failing("compare")
        assert cause in message
        assert SECRET not in message


def test_a_reader_compares_a_colleagues_runs_into_an_own_experiment(
    workspace, expected_counts, use_team_server, services, monkeypatch
):
    from mlflow.server.auth.client import AuthServiceClient

    use_team_server()
    shared_experiment = workspace.experiment
    workspace.run("import", "predictions.csv")
    AuthServiceClient(services.server.uri).create_user("bo", PASSWORD)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", services.server.uri.replace(f"//{USER}:", "//bo:"))
    assert "EDIT permission" in workspace.run_failing("compare")

    workspace.experiment = "of bo"
    workspace.client.create_experiment("of bo")
    workspace.run("compare", "--experiment", "of bo", "--experiment", shared_experiment)
    assert workspace.read_counts() == expected_counts


def test_a_job_survives_a_server_restart(workspace, use_team_server, services, after_first_call):
    def restart():
        services.server.stop()
        services.server.start()

    use_team_server()
    after_first_call("create_logged_model", restart)
    try:
        workspace.run(*TRAIN)
    finally:
        services.server.wait_until_ready()
    assert [run.info.status for run in workspace.search_runs()] == ["FINISHED"] * 3
    assert set(workspace.read_counts()) == {"dt", "nb"}


@pytest.mark.parametrize("lost", ["request", "reply"])
def test_a_broken_connection_neither_stops_a_job_nor_doubles_anything(
    workspace, use_team_server, monkeypatch, lost
):
    send, seen = requests.Session.request, set()

    def send_unreliably(session, method, url, **options):
        # MLflow retries every other request itself, below this call.
        creates = url.endswith(("runs/create", "log-inputs", "logged-models", "runs/outputs"))
        if not creates or url in seen:
            return send(session, method, url, **options)
        seen.add(url)
        if lost == "reply":
            send(session, method, url, **options)
        raise requests.ConnectionError("Connection aborted.")

    experiment_id = use_team_server()
    monkeypatch.setattr(requests.Session, "request", send_unreliably)
    workspace.run("train", "dataset=wine.csv", "classifiers=nb", "compare=false")
    assert len(seen) == 4
    (run,) = workspace.search_runs()
    (model,) = workspace.client.search_logged_models([experiment_id])
    assert (run.info.status, len(run.inputs.dataset_inputs)) == ("FINISHED", 1)
    assert [x.model_id for x in run.outputs.model_outputs] == [model.model_id]


@pytest.mark.parametrize("artifacts", ["proxied", "direct"])
def test_a_file_missing_from_s3_is_left_out(
    workspace, expected_counts, use_team_server, services, artifacts
):
    use_team_server(artifacts)
    workspace.run("import", "predictions.csv")
    (run,) = (run for run in workspace.search_runs() if run.info.run_name == "c")
    directory = run.info.artifact_uri.replace("mlflow-artifacts:", "proxied").removeprefix(
        "s3://team/"
    )
    services.s3.client.delete_object(Bucket="team", Key=f"{directory}/predictions.parquet")
    assert "its predictions.parquet is missing" in workspace.run("compare")
    assert set(workspace.read_counts()) == {"a", "b"}


def test_a_bucket_that_is_read_only_fails_the_run(
    workspace, expected_counts, use_team_server, monkeypatch
):
    use_team_server("direct")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "reader")
    output = workspace.spawn(
        "import", "predictions.csv", status=1
    )  # boto3 reads its keys only once.
    assert "Cannot write artifacts at s3://team/" in output
    assert "Traceback" not in output
    assert {run.info.status for run in workspace.search_runs()} == {"FAILED"}
