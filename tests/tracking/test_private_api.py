"""The contract of each private MLflow API in use, and the fallback if it has moved."""

from pathlib import Path

import mlflow
import pytest
from mlflow.tracking.default_experiment import registry

import mars_mlflow as mars
from mars_mlflow.tracking import private_api, store


def test_generated_run_names_are_recognized():
    assert private_api.is_generated_name("bright-owl-112") is True
    assert private_api.is_generated_name("my-trial-7") is False


def test_upload_and_download_round_trip(tmp_path):
    source, location, target = (tmp_path / name for name in ("source", "location", "target"))
    source.mkdir(), target.mkdir()
    (source / "a.txt").write_text("hello")
    assert private_api.upload_directory("http://127.0.0.1", str(location), source)
    files = private_api.list_files("http://127.0.0.1", str(location))
    assert [file.path for file in files if file.file_size] == ["a.txt"]
    assert private_api.download_file("http://127.0.0.1", str(location), "a.txt", target)
    assert (target / "a.txt").read_text() == "hello"


@pytest.mark.slow
def test_the_tables_that_we_create_have_the_revision_that_mlflow_expects(tmp_path):
    import sqlalchemy

    engine = sqlalchemy.create_engine(f"sqlite:///{tmp_path}/new.db", poolclass=sqlalchemy.NullPool)
    assert private_api.create_tables(engine)
    with engine.connect() as connection:
        stored = connection.scalar(sqlalchemy.text("SELECT version_num FROM alembic_version"))
    assert stored == private_api.get_schema_revision()


def test_the_experiment_that_a_provider_names_is_the_current_one(workspace, monkeypatch):
    experiment_id = workspace.client.create_experiment("of the notebook")

    class Provider:
        def in_context(self):
            return True

        def get_experiment_id(self):
            return experiment_id

    providers = registry._default_experiment_provider_registry
    monkeypatch.setattr(providers, "_registry", [Provider()])
    for name in "ab":
        with mlflow.start_run():
            mars.log_predictions([1, 0], [1, int(name == "a")], name=name)
    mars.compare_runs()
    assert len(workspace.search_runs(experiment="of the notebook")) == 3


def test_a_search_for_experiments_reads_every_page(workspace, monkeypatch):
    for name in "abc":
        workspace.client.create_experiment(name)
    search = mlflow.MlflowClient.search_experiments
    monkeypatch.setattr(
        mlflow.MlflowClient,
        "search_experiments",
        lambda x, **more: search(x, max_results=1, **more),
    )
    assert sorted(x.name for x in store.Store().iterate_experiments()) == ["Default", "a", "b", "c"]


def test_a_new_store_and_a_comparison_work_without_the_private_api(workspace, monkeypatch):
    def raise_import_error(name):
        raise ImportError(name)

    monkeypatch.setattr(private_api, "resolve_name", raise_import_error)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{workspace.path}/new.db")
    Path("results.csv").write_text("id,true_label,a,b\n1,1,1,0\n2,1,0,1\n3,1,1,0\n4,0,0,1\n")
    workspace.run("import", "results.csv")
    workspace.run("compare")
    assert workspace.read_counts() == {"a": (2, 1), "b": (1, 2)}
