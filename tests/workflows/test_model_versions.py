"""A name means its latest model, and no model is scored on its training data."""

import os
import signal
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import mlflow
import numpy as np
import pandas as pd
import psutil
import pytest
from mlflow.entities.model_registry import ModelVersion
from mlflow.store.entities import PagedList
from sklearn.linear_model import LogisticRegression

import mars_mlflow as mars
from mars_mlflow.inference.sources import resolve_store_uri
from mars_mlflow.io.datasets.holdout import read_holdout
from mars_mlflow.workflows.evaluating.training_rows import count_training_rows
from tests.support import wait_until

X = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), columns=["a", "b", "c"])
Y = (X.a + X.b > 0.5).astype(int)
SAVE_OPTIONS = {"pip_requirements": [], "serialization_format": "cloudpickle"}


def register_version(columns, alias=None, name="fraud"):
    model = LogisticRegression().fit(X[list(columns)], Y)
    with mlflow.start_run() as run:
        info = mlflow.sklearn.log_model(
            model, name="model", registered_model_name=name, **SAVE_OPTIONS
        )
    if alias:
        mlflow.MlflowClient().set_registered_model_alias(name, alias, info.registered_model_version)
    return run.info.run_id, info.model_uri


def test_an_earlier_version_never_stands_in_for_one_that_failed(workspace):
    X[["a", "b"]].assign(y=Y).to_csv("holdout.csv", index=False)
    for columns, alias in [("a", "live"), ("b", "shadow"), ("ab", "next")]:
        register_version(columns, alias)
    command = ["evaluate", "holdout.csv"]
    command += [f"--model=models:/fraud@{alias}" for alias in ("live", "shadow", "next")]
    workspace.run(*command)
    register_version("ac", "next")
    assert "fraud@next" in workspace.run_failing(*command)
    assert workspace.get_run_names() == ["fraud v1", "fraud v2", "fraud v3", "fraud v4"]

    workspace.run("compare")
    assert set(workspace.read_counts()) == {"fraud@live", "fraud@shadow"}
    assert "FAILED" in workspace.run_failing(
        "gate", "--baseline=fraud@live", "--candidate=fraud@next"
    )
    assert '"fraud@next" cannot be combined' in workspace.run_failing("combine")

    workspace.client.set_registered_model_alias("fraud", "next", "3")
    assert workspace.run(*command).count(": reused") == 3
    workspace.run("compare")
    assert len(workspace.read_counts()) == 3


def test_a_request_that_fails_before_inference_supersedes_the_earlier_model(workspace):
    X[["a", "b"]].assign(y=Y).to_csv("holdout.csv", index=False)
    for columns in ("a", "b", "ab"):
        register_version(columns)
    pinned = ["--model=old=models:/fraud/1", "--model=other=models:/fraud/2"]
    command = ["evaluate", "holdout.csv", *pinned, "--model=models:/fraud/latest"]
    workspace.run(*command)
    register_version("ac")  # The table has no column "c".
    workspace.run_failing(*command)
    assert '"fraud v3" cannot be combined' in workspace.run_failing("combine")
    register_version("ba")
    workspace.run(*command)
    assert {"old", "other", "fraud v5"} <= set(mars.compare_runs(log=False)[0].names)

    for table, uri in [("holdout.csv", "typo"), ("typo.csv", "models:/fraud/3")]:
        workspace.run_failing("evaluate", table, pinned[0], f"--model=other={uri}", "--model=typo2")
        error = workspace.run_failing("gate", "--baseline=old", "--candidate=other")
        assert 'The latest "other"' in error
        names = mars.compare_runs(log=False)[0].names
        assert "old" in names
        assert "other" not in names
        assert mars.evaluate({"other": "models:/fraud/2", "old": "models:/fraud/1"}, "holdout.csv")
    assert "typo2" not in workspace.get_run_names()


def test_a_gate_by_alias_renames_no_run(workspace):
    X.assign(y=Y).to_csv("holdout.csv", index=False)
    register_version("a", "live")
    register_version("ab", "next")
    workspace.run("evaluate", "holdout.csv", "--model=models:/fraud/1", "--model=models:/fraud/2")
    pair = ["--baseline=models:/fraud@live", "--candidate=models:/fraud@next"]
    assert workspace.run("gate", "holdout.csv", *pair).count(": reused") == 2
    workspace.run("gate", "--baseline=fraud@live", "--candidate=fraud@next")
    workspace.run("compare")
    assert workspace.get_run_names() == sorted(workspace.read_counts()) == ["fraud v1", "fraud v2"]


def test_a_killed_command_leaves_no_worker_no_table_and_no_earlier_model(workspace, tmp_path):
    class BlockingClassifier(LogisticRegression):
        def predict(self, rows):
            Path("started").touch()
            sum(range(10**12))  # Never releases the GIL.

    X.assign(y=Y).to_csv("holdout.csv", index=False)
    models = {
        "a": LogisticRegression(fit_intercept=False),
        "b": LogisticRegression(),
        "c": BlockingClassifier(),
    }
    for name, model in models.items():
        mlflow.sklearn.save_model(model.fit(X, Y), name, **SAVE_OPTIONS)
    workspace.run("evaluate", "holdout.csv", "--model=old=a", "--model=new=b")
    (temp_directory := tmp_path / "tmp").mkdir()
    environment = {**os.environ, "TMPDIR": str(temp_directory)}
    command = ["evaluate", "holdout.csv", "--model=old=a", "--model=new=c"]
    with workspace.start(*command, env=environment) as process:
        try:
            wait_until(Path("started").exists)
            children = psutil.Process(process.pid).children(recursive=True)
            assert list(temp_directory.glob("*/*.arrow"))
        finally:
            process.send_signal(signal.SIGKILL)

    def has_exited(child):
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(has_exited, children)))
    assert not list(temp_directory.glob("mars-*/*"))
    assert "cannot be compared" in workspace.run_failing(
        "gate", "--baseline=old", "--candidate=new"
    )
    assert "a later model of that name" in workspace.run_failing("compare")


def test_an_autologged_model_is_not_scored_on_its_training_table(workspace, monkeypatch):
    monkeypatch.setattr("mlflow.models.infer_pip_requirements", lambda *_, **__: [])
    mlflow.sklearn.autolog(log_post_training_metrics=False, silent=True)
    try:
        with mlflow.start_run() as run:
            LogisticRegression().fit(X[:200], Y[:200])
    finally:
        mlflow.sklearn.autolog(disable=True)
    model = f"--model=runs:/{run.info.run_id}/model"
    X.assign(y=Y)[:200].iloc[:, ::-1].to_csv("train.csv", index=False)
    assert "trained on every one" in workspace.run_failing("evaluate", "train.csv", model)

    X.assign(y=Y).to_csv("all.csv", index=False)
    workspace.run("evaluate", "all.csv", model)
    stored = workspace.read_predictions(workspace.search_runs("classifier")[0])
    assert stored.instance_id.tolist() == list(range(200, 300))


@pytest.mark.parametrize(
    "build_dataset",
    [
        lambda: mlflow.data.from_pandas(X[["b", "a"]].astype("float32")),
        lambda: mlflow.data.from_pandas(X.assign(y=Y)),
        lambda: mlflow.data.from_numpy(X.to_numpy(), targets=Y.to_numpy()),
        lambda: mlflow.data.from_numpy(X.to_numpy("float32")),
    ],
)
def test_a_training_digest_matches_its_table_and_no_other(build_dataset):
    def count_rows(table, context):
        tags = [mlflow.entities.InputTag("mlflow.data.context", context)]
        inputs = [mlflow.entities.DatasetInput(build_dataset()._to_mlflow_entity(), tags)]
        run = SimpleNamespace(inputs=SimpleNamespace(dataset_inputs=inputs))
        return count_training_rows(run, read_holdout(table.assign(y=Y)), list(X))

    assert (count_rows(X, "train"), count_rows(X, "eval"), count_rows(-X, "train")) == (300, 0, 0)


def test_a_model_is_evaluated_without_its_run_and_with_an_at_sign_in_its_name(workspace):
    X.assign(y=Y).to_csv("holdout.csv", index=False)
    run_id, logged_uri = register_version("a")
    register_version("ab", "live", name="team@fraud")
    register_version("b", name="team@fraud")
    workspace.client.delete_run(run_id)
    with closing(sqlite3.connect("mlflow.db")) as store, store:  # As `mlflow gc` does.
        store.execute("DELETE FROM runs WHERE run_uuid = ?", [run_id])
    uris = [logged_uri, "models:/team@fraud@live", "models:/team@fraud/2"]
    workspace.run("evaluate", "holdout.csv", *(f"--model={uri}" for uri in uris))
    assert set(workspace.read_counts()) == {"model", "team@fraud@live", "team@fraud v2"}


def test_latest_is_resolved_in_a_registry_that_lists_no_latest_versions():
    pages = {
        None: PagedList([ModelVersion("main.ml.fraud", "9", 0, source="s3://a")], "next"),
        "next": PagedList([ModelVersion("main.ml.fraud", "10", 0, source="s3://b")], None),
    }
    unity_catalog = SimpleNamespace(
        get_registered_model=lambda name: SimpleNamespace(latest_versions=None),
        search_model_versions=lambda filter, page_token=None: pages[page_token],
    )
    assert (
        resolve_store_uri(unity_catalog, "models:/main.ml.fraud/latest").uri
        == "models:/main.ml.fraud/10"
    )
