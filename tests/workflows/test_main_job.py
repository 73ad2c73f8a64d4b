import mlflow
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import mars_mlflow as mars
from mars_mlflow.metrics.binomial import compute_clopper_pearson
from tests.support import ROOT

OUTPUTS = {
    *("report.html", "scores.json", "summary.csv", "pairs.csv", "rows.csv", "cohort.json"),
    *("shinethrough.png", "occlusion.png", "shinethrough.txt", "occlusion.txt"),
}


def test_wine_is_the_papers_table():
    wine = pd.read_csv(ROOT / "wine.csv")
    assert (wine.shape, wine["class_label"].sum()) == ((1599, 12), 855)


def test_the_default_job_logs_five_classifiers_and_their_comparison(workspace):
    output = workspace.spawn("train", "dataset=wine.csv")

    assert workspace.get_run_names() == ["dt", "lr", "nb", "rf", "svm"]
    assert {run.info.status for run in workspace.search_runs()} == {"FINISHED"}
    (comparison,) = workspace.search_runs("comparison")
    stored = {file.path for file in workspace.client.list_artifacts(comparison.info.run_id)}
    assert stored >= OUTPUTS

    runs = {run.info.run_name: run for run in workspace.search_runs("classifier")}
    tables = {name: workspace.read_predictions(run) for name, run in runs.items()}
    found = {
        name: set(rows["instance_id"][(rows["true_label"] == "1") & (rows["pred_label"] == "1")])
        for name, rows in tables.items()
    }
    anyone = set().union(*found.values())
    for name, run in runs.items():
        others = set().union(*(ids for other, ids in found.items() if other != name))
        shinethrough = len(found[name] - others) / len(anyone)
        occlusion = len(anyone - found[name]) / len(anyone)
        assert run.data.metrics["mars/shinethrough"] == pytest.approx(shinethrough)
        assert run.data.metrics["mars/occlusion"] == pytest.approx(occlusion)
        assert comparison.data.metrics[f"shinethrough/{name}"] == pytest.approx(shinethrough)
        assert comparison.data.metrics[f"occlusion/{name}"] == pytest.approx(occlusion)
        assert run.data.tags["mars.comparison"] == comparison.info.run_id
    assert workspace.read_cohort() == {name: run.info.run_id for name, run in runs.items()}

    for expected in ("Target: class_label", "Split: stratified", "ShineThrough", "mars-mlflow ui"):
        assert expected in output
    for noise in ("Warning", "WARNING", "INFO", "Traceback"):
        assert noise not in output


def test_a_classifier_run_holds_params_metrics_lineage_and_a_model(workspace):
    workspace.run("train", "dataset=wine.csv", "classifiers=dt,lr", "models.dt.max_depth=3")
    (run,) = (
        x for x in workspace.search_runs("classifier") if x.info.run_name == "dt(max_depth=3)"
    )
    rows = workspace.read_predictions(run)
    truth, predicted = rows["true_label"] == "1", rows["pred_label"] == "1"

    assert run.data.params["model.max_depth"] == "3"
    assert run.data.tags["mars.family"] == "dt"
    assert run.inputs.dataset_inputs[0].dataset.name == "wine.csv"
    expected = {
        "accuracy": metrics.accuracy_score(truth, predicted),
        "precision": metrics.precision_score(truth, predicted),
        "recall": metrics.recall_score(truth, predicted),
        "f1": metrics.f1_score(truth, predicted),
        "mcc": metrics.matthews_corrcoef(truth, predicted),
        "roc_auc": metrics.roc_auc_score(truth, rows["score_1"]),
        "average_precision": metrics.average_precision_score(truth, rows["score_1"]),
    }
    assert {key: run.data.metrics[key] for key in expected} == pytest.approx(expected)
    model = mlflow.pyfunc.load_model(f"runs:/{run.info.run_id}/model")
    raw = pd.read_csv("wine.csv").iloc[rows["instance_id"]]
    assert model.predict(raw).tolist() == predicted.astype(int).tolist()


def test_a_second_run_reuses_the_first_and_the_mars_step_needs_no_data(workspace):
    job = ("train", "dataset=wine.csv", "classifiers=DT,lr,Nb")
    workspace.run(*job)
    counts, cohort = workspace.read_counts(), workspace.read_cohort()

    assert workspace.run(*job).count("reused") == 3
    assert (workspace.read_counts(), workspace.read_cohort()) == (counts, cohort)

    (workspace.path / "wine.csv").unlink()
    workspace.run("compare")
    assert (workspace.read_counts(), workspace.read_cohort()) == (counts, cohort)
    (result,) = mars.compare_runs("Default")
    assert result.summary["occlusion_count"].to_dict() == {x: counts[x][1] for x in counts}
    assert workspace.get_run_names() == ["dt", "lr", "nb"]


def test_training_from_scratch_gives_the_same_predictions(workspace):
    for experiment in ("one", "two"):
        workspace.run("train", "dataset=wine.csv", "classifiers=dt,rf", "--experiment", experiment)
    one, two = (
        {
            run.info.run_name: run.data.tags["mars.checksum"]
            for run in workspace.search_runs("classifier", x)
        }
        for x in ("one", "two")
    )
    assert one == two
    assert len(workspace.search_runs("classifier")) == 4


def test_compare_false_only_trains(workspace):
    workspace.run("train", "dataset=wine.csv", "classifiers=nb", "compare=false")
    assert [run.info.run_name for run in workspace.search_runs()] == ["nb"]


def test_scores_are_for_the_positive_class_when_it_sorts_first(workspace):
    workspace.run("train", "dataset=wine.csv", "classifiers=lr,svm", "positive=0")
    scores = workspace.read_scores()
    assert scores["positive"] == "0"
    for run in workspace.search_runs("classifier"):
        rows, figures = workspace.read_predictions(run), scores["classifiers"][run.info.run_name]
        auc = metrics.roc_auc_score(rows["true_label"] == "0", rows["score_0"])
        assert figures["roc_auc"] == pytest.approx(auc) == run.data.metrics["roc_auc"]
        assert auc > 0.7


def test_several_classes_are_logged_per_class_micro_and_macro(workspace):
    wine = pd.read_csv("wine.csv")
    wine["class_label"] = pd.cut(
        wine.pop("alcohol"), [0, 9.7, 11, 20], labels=["<9.7", "mid", ">11"]
    )
    wine.to_csv("three.csv", index=False)
    workspace.run("train", "dataset=three.csv", "classifiers=dt,lr")

    scores, logged = workspace.read_scores(), workspace.search_runs("comparison")[0].data.metrics
    assert scores["positive"] is None
    assert logged["shinethrough/lr"] == scores["classifiers"]["lr"]["shinethrough"]
    per_class = [v for k, v in logged.items() if k.startswith("class_roc_auc/") and k[-3:] == "/lr"]
    assert len(per_class) == 3
    assert logged["roc_auc_macro/lr"] == pytest.approx(sum(per_class) / 3)


def test_rows_that_the_split_kept_together_prove_less_than_as_many_others(workspace):
    wine = pd.read_csv("wine.csv").drop_duplicates().head(400)
    frames = wine.assign(clip=[f"take {n}" for n in range(400)]).loc[wine.index.repeat(4)]
    frames.to_csv("frames.csv", index=False)
    split = ("split=group", "split.column=clip")
    workspace.run("train", "dataset=frames.csv", "classifiers=dt,nb", *split)
    scores = workspace.read_scores()
    tree = scores["classifiers"]["dt"]
    low, high = compute_clopper_pearson(
        np.array([tree["occlusion_count"] // 4]), scores["found"] // 4
    )
    assert [tree["occlusion_low"], tree["occlusion_high"]] == pytest.approx([*low, *high])


def test_a_trained_classifier_that_flags_every_row_does_not_block_the_verdict(workspace):
    settings = "classifiers=dt,lr", "models.lr.class_weight={0:1,1:1000}", "models.lr.alpha=1e5"
    workspace.run("train", "dataset=wine.csv", *settings)
    scores = workspace.read_scores()
    false_positives = [x["false_positives"] for x in scores["classifiers"].values()]
    assert max(false_positives) == scores["instances"] - scores["positives"]
    assert scores["verdict"] is not None
