import math

import mlflow
import numpy as np
import pandas as pd
import pytest

import mars_mlflow as mars
from mars_mlflow.tracking.schema import to_key_segment

SPECIAL_NAMES = [
    "<b>x</b>",
    "=SUM(A1)",
    "a/b",
    "a_b",
    "SVC(C=1)",
    "SVC(C:1)",
    ">50K",
    "模型",
    "it's",
    "..",
]


def build_long_table(names, row_count=40, labels=("no", "yes")):
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=row_count)
    parts = []
    for name in names:
        score = 0.3 * truth + 0.7 * rng.random(row_count)
        columns = {"instance_id": [f"{n:03}" for n in range(row_count)], "classifier": name}
        columns |= {
            "pred_label": np.take(labels, score > 0.5),
            "true_label": np.take(labels, truth),
        }
        parts.append(pd.DataFrame({**columns, "score": score}))
    return pd.concat(parts).sample(frac=1, random_state=0)


def test_import_then_compare_equals_scoring_the_file_and_exports_it_again(workspace):
    build_long_table(SPECIAL_NAMES).to_csv("results.csv", index=False)
    expected = mars.compare_table("results.csv").summary.sort_index()

    workspace.run("import", "results.csv", "--experiment", "it's <new>")
    workspace.run("compare", "--experiment", "it's <new>", "--export", "out.csv")

    assert workspace.read_counts() == {
        name: (row.shinethrough_count, row.occlusion_count) for name, row in expected.iterrows()
    }
    pd.testing.assert_frame_equal(mars.compare_table("out.csv").summary.sort_index(), expected)
    logged = workspace.search_runs("comparison")[0].data.metrics
    assert {
        name: logged[f"occlusion/{to_key_segment(name)}"] for name in SPECIAL_NAMES
    } == pytest.approx(expected["occlusion"].to_dict())
    assert "007" in set(
        workspace.read_predictions(workspace.search_runs("classifier")[0])["instance_id"]
    )


def test_importing_twice_adds_nothing_and_new_predictions_replace_the_old(workspace):
    table = build_long_table(["a", "b"])
    table.to_csv("results.csv", index=False)
    workspace.run("import", "results.csv")
    assert workspace.run("import", "results.csv").count("already there") == 2
    assert workspace.get_run_names() == ["a", "b"]

    table.assign(pred_label=table["true_label"]).drop(columns="score").to_csv(
        "new.csv", index=False
    )
    workspace.run("import", "new.csv")
    assert mars.compare_runs()[0].summary["accuracy"].tolist() == [1, 1]


def test_logged_predictions_join_trained_runs_by_id_in_any_label_format(workspace):
    workspace.run("train", "dataset=wine.csv", "classifiers=dt,nb")
    ids = workspace.read_predictions(workspace.search_runs("classifier")[0])["instance_id"]
    truth = pd.read_csv("wine.csv")["class_label"].iloc[ids].astype(bool)
    with mlflow.start_run() as run:
        mlflow.log_metric("accuracy", 0.123)
        assert (
            mars.log_predictions(truth[::-1], truth.sample(frac=1, random_state=0), name="oracle")
            == run.info.run_id
        )

    (result,) = mars.compare_runs()
    assert result.names == ("dt", "nb", "oracle")
    assert result.summary.loc["oracle", "occlusion_count"] == result.missed_by_all == 0
    assert mlflow.get_run(run.info.run_id).data.metrics["accuracy"] == 0.123


def test_without_an_active_run_each_call_is_a_finished_run(workspace):
    for name, y_pred in {"a": [1, 0, 0], "b": [1, 1, 1]}.items():
        mars.log_predictions([1, 1, 0], y_pred, name=name)
    assert mlflow.active_run() is None
    assert mars.compare_runs()[0].summary["shinethrough_count"].to_dict() == {"a": 0, "b": 1}


def test_the_experiment_set_in_python_is_the_current_one(workspace, monkeypatch):
    monkeypatch.setattr(mlflow.tracking.fluent, "_active_experiment_id", None)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "0")  # So that both are put back afterwards.
    mlflow.set_experiment("fraud")
    for name in "ab":
        mars.log_predictions([1, 0], [1, int(name == "a")], name=name)
    mars.compare_runs()
    assert len(workspace.search_runs(experiment="fraud")) == 3


def test_a_run_holds_one_classifier_whose_predictions_may_be_logged_again(workspace):
    with mlflow.start_run() as run:
        mars.log_predictions([1, 0], [0, 0], name="a")
        mars.log_predictions([1, 0], [1, 0], name="a")
        with pytest.raises(mars.MarsError, match="its own"):
            mars.log_predictions([1, 0], [1, 1], name="b")
    assert mlflow.get_run(run.info.run_id).data.metrics["accuracy"] == 1


def test_runs_on_different_rows_are_rejected_or_compared_on_the_shared_ones(workspace):
    full = mars.log_predictions([1, 1, 0, 0], [1, 0, 0, 1], name="full")
    short = mars.log_predictions([1, 1, 0], [0, 1, 0], name="short")

    assert "--common-rows" in workspace.run_failing("compare")
    by_id = workspace.run_failing("compare", "--run-id", full, "--run-id", short)
    assert '"short" has no prediction for 1 of 4 rows (first: id 3)' in by_id
    assert "the 3 rows that all classifiers share" in workspace.run("compare", "--common-rows")


def test_undefined_scores_overwrite_earlier_ones(workspace):
    for name, y_pred in {"a": [0, 0, 0], "b": [0, 0, 1], "c": [1, 0, 0]}.items():
        mars.log_predictions([1, 1, 0], y_pred, name=name)
    mars.compare_runs()
    mars.compare_runs(filter="tags.mars.name != 'c'")
    (run,) = (x for x in workspace.search_runs("classifier") if x.info.run_name == "a")
    assert math.isnan(run.data.metrics["mars/occlusion"])
    assert workspace.read_scores()["classifiers"]["a"]["occlusion"] is None


def test_a_second_call_replaces_its_metrics_and_keeps_the_users(workspace):
    with mlflow.start_run() as run:
        mlflow.log_metric("f1", 0.123)
        mars.log_predictions([1, 1, 0], [1, 1, 0], scores=[0.9, 0.8, 0.1], name="a")
        mars.log_predictions([1, 1, 0], [0, 0, 0], name="a")
        with pytest.raises(mars.MarsError, match="other rows"):
            mars.log_predictions([1, 0], [1, 0], name="a")
    metrics = mlflow.get_run(run.info.run_id).data.metrics
    assert (metrics["accuracy"], metrics["f1"]) == (pytest.approx(1 / 3), 0.123)
    assert [math.isnan(metrics[key]) for key in ("roc_auc", "precision")] == [True, True]
    assert list(workspace.read_predictions(run)["pred_label"]) == ["0", "0", "0"]


def test_import_notes_appear_in_the_report_of_a_later_comparison(workspace):
    table = build_long_table(["a", "b"])
    table.iloc[3:].to_csv("results.csv", index=False)
    read = mars.compare_table("results.csv", common_rows=True).predictions
    workspace.run("import", "results.csv", "--common-rows")
    workspace.run("compare", "--export", "out.csv")
    assert workspace.run("import", "out.csv").count("already there") == 2
    assert set(read.notes) <= set(mars.compare_runs(log=False)[0].notes)

    truth = read.extract_classifier("a").y_true
    mars.log_predictions(list(truth), list(truth), ids=read.ids, name="c")
    workspace.run("compare")
    (note,) = (x for x in workspace.read_scores()["notes"] if "left out 3" in x)
    assert note.startswith('For "a"')
    report = workspace.download_artifact(workspace.search_runs("comparison")[0], "report.html")
    assert "left out 3" in report.read_text(encoding="utf-8")


def test_comparing_without_logging_writes_nothing(workspace):
    for name, y_pred in {"a": [1, 0, 0], "b": [1, 1, 1]}.items():
        mars.log_predictions([1, 1, 0], y_pred, name=name)

    def read_files():
        return {x: x.is_file() and x.read_bytes() for x in workspace.path.rglob("*")}

    before = read_files()
    assert mars.compare_runs(log=False)[0].found == 2
    assert read_files() == before


def test_an_export_replaces_only_an_export_and_is_atomic(workspace, monkeypatch):
    user_file, export_file = workspace.path / "results.csv", workspace.path / "out.csv"
    build_long_table(["a", "b"]).to_csv(user_file, index=False)
    workspace.run("import", user_file)
    for _ in range(2):
        workspace.run("compare", "--export", export_file)
    exported = export_file.read_bytes()

    user_file.write_bytes(exported[:-3])  # It starts like an export, as a table saved by R would.
    assert "not recorded as written by mars-mlflow" in workspace.run_failing(
        "compare", "--export", user_file
    )
    assert user_file.read_bytes() == exported[:-3]

    def raise_disk_full(predictions, path):
        path.write_text("instance_id,")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("mars_mlflow.cli.runs.write_long_csv", raise_disk_full)
    assert "No space left" in workspace.run_failing("compare", "--export", export_file)
    assert export_file.read_bytes() == exported
