import os
import shutil

import mlflow
import pytest
from mlflow.exceptions import MlflowException
from sklearn.dummy import DummyClassifier

from mars_mlflow.tracking.models import find_model_uri, log_model
from mars_mlflow.tracking.store import Store


@pytest.fixture
def log(workspace):
    model = DummyClassifier().fit([[0], [1], [2]], [7, 7, 8])
    mlflow.sklearn.save_model(model, "saved", serialization_format="pickle", pip_requirements=[])

    def log(store):
        with store.start_run("0", "run", {}) as run:
            details = {"name": "lr(C=0.1)", "params": {"C": 0.1}, "metrics": {"f1": 0.5}}
            return run.info.run_id, log_model(store, run, workspace.path / "saved", **details)

    return log


def test_a_model_is_listed_by_name_and_loads_by_either_uri_until_it_is_deleted(log):
    store = Store()
    run_id, uri = log(store)
    (listed,) = store.client.search_logged_models(["0"])
    assert (listed.name, listed.params, listed.status) == ("lr(C=0_1)", {"C": "0.1"}, "READY")
    assert [(metric.key, metric.value) for metric in listed.metrics] == [("f1", 0.5)]
    assert find_model_uri(store, run_id) == uri == listed.model_uri
    for address in (uri, f"runs:/{run_id}/model"):
        loaded = mlflow.pyfunc.load_model(address)
        assert (loaded.predict([[0]]).tolist(), loaded.model_id) == ([7], listed.model_id)
    store.client.delete_logged_model(listed.model_id)
    assert find_model_uri(store, run_id) is None


@pytest.mark.parametrize("can_link", [True, False])
def test_on_a_local_disk_the_files_are_stored_once(log, workspace, monkeypatch, can_link):
    def raise_os_error(*paths):
        raise OSError("another disk")

    if not can_link:
        monkeypatch.setattr(os, "link", raise_os_error)
    run_id, uri = log(Store())
    run_file, model_file = workspace.path.glob("mlruns/**/model.pkl")
    assert run_file.samefile(model_file) == can_link
    shutil.rmtree(f"mlruns/0/{run_id}")
    assert mlflow.pyfunc.load_model(uri).predict([[0]]).tolist() == [7]


def test_where_logged_models_answer_404_the_model_is_a_run_artifact(log, monkeypatch):
    def raise_not_found(*arguments, **options):
        raise MlflowException("404", mlflow.protos.databricks_pb2.ENDPOINT_NOT_FOUND)

    store = Store()
    monkeypatch.setattr(store.client, "create_logged_model", raise_not_found)
    run_id, uri = log(store)
    assert find_model_uri(store, run_id) == uri == f"runs:/{run_id}/model"
    assert mlflow.pyfunc.load_model(uri).predict([[0]]).tolist() == [7]
    assert store.client.get_run(run_id).data.metrics == {"f1": 0.5}
    shutil.rmtree(f"mlruns/0/{run_id}/artifacts/model")
    assert find_model_uri(store, run_id) is None
