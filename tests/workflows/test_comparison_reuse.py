"""A comparison run is reused only if its inputs are unchanged."""

from pathlib import Path
from urllib.parse import urlsplit

import mlflow
import pandas as pd
import pytest

import mars_mlflow as mars
from mars_mlflow.report.images import renderer
from mars_mlflow.tracking import comparison_reuse
from mars_mlflow.tracking.store import Store
from mars_mlflow.tracking.ui.saved_views import list_views
from mars_mlflow.workflows import publishing

Y_TRUE = [1, 1, 0, 0]
SITES = pd.DataFrame({"id": range(4), "site": list("xyxy")})


def log_classifier(name, y_pred):
    return mars.log_predictions(Y_TRUE, y_pred, name=name, ids=range(4))


@pytest.fixture
def first(workspace, monkeypatch):
    """Log two runs and return one id. PNG rendering is stubbed, because it is slow."""
    monkeypatch.setattr(renderer.PngRenderer, "render_png", lambda *_: b"image")
    log_classifier("b", [0, 1, 0, 1])
    return log_classifier("a", [1, 0, 0, 0])


def test_every_change_makes_a_new_comparison_and_nothing_else_does(workspace, first, monkeypatch):
    def is_new(**options):
        before = len(workspace.search_runs("comparison"))
        mars.compare_runs(**{"data": SITES, "by": "site", **options})
        return len(workspace.search_runs("comparison")) > before

    assert is_new()
    assert not is_new(data=SITES.copy())
    assert len(workspace.client.get_metric_history(first, "mars/recall")) == 1
    for change in [{"data": SITES.assign(site=list("xyxx"))}, {"positive": 0}]:
        assert is_new(**change)
        assert is_new()  # It is no longer the latest.

    with mlflow.start_run(first):
        log_classifier("a", [1, 1, 0, 0])
    assert is_new()
    for corrupt in (Path.unlink, lambda file: file.write_text("")):
        corrupt(
            Path(
                urlsplit(workspace.search_runs("comparison")[0].info.artifact_uri).path, "rows.csv"
            )
        )
        assert is_new()
    workspace.client.delete_run(workspace.search_runs("comparison")[0].info.run_id)
    assert is_new()
    monkeypatch.setattr(comparison_reuse, "_CODE_DIGEST", "of the next release")
    assert is_new()

    workspace.client.log_metric(first, "mars/recall", 0.25)
    assert not is_new()
    assert workspace.client.get_run(first).data.metrics["mars/recall"] == 1


def test_no_view_leads_to_a_report_that_could_not_be_made(workspace, first, monkeypatch):
    monkeypatch.setattr(publishing, "write_report_files", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        mars.compare_runs()
    assert [run.info.status for run in workspace.search_runs("comparison")] == ["FAILED"]
    assert not list_views(mlflow.get_experiment("0"))


def test_an_artifact_store_that_is_down_leaves_the_last_view(workspace, first, monkeypatch):
    mars.compare_runs()
    comparison_id = workspace.client.get_run(first).data.tags["mars.comparison"]
    monkeypatch.setattr(Store, "upload_directory", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        mars.compare_runs(positive=0)
    assert workspace.client.get_run(first).data.tags["mars.comparison"] == comparison_id


def test_the_same_training_again_starts_no_browser(workspace, monkeypatch):
    started = []
    monkeypatch.setattr(renderer, "_start_browser", lambda: started.append(True))
    for _ in range(2):
        workspace.run("train", "dataset=wine.csv", "classifiers=nb,dt")
    assert (len(started), len(workspace.search_runs("comparison"))) == (1, 1)
