from itertools import combinations

import pandas as pd
import pytest
from sklearn.datasets import load_iris

FLAKY = """
import os
from sklearn.naive_bayes import GaussianNB

class Flaky(GaussianNB):
    def fit(self, X, y):
        if os.environ.get("FLAKY") == "fail":
            raise RuntimeError("simulated failure")
        if os.environ.get("FLAKY") == "interrupt":
            raise KeyboardInterrupt
        return super().fit(X[:, :2], y)

    def predict(self, X):
        return super().predict(X[:, :2])

    def predict_proba(self, X):
        return super().predict_proba(X[:, :2])
"""


def sweep(*settings):
    return ("train", "-m", "dataset=wine.csv", *settings)


def read_artifact_table(workspace, name):
    return pd.read_csv(workspace.download_artifact(workspace.search_runs("job")[0], f"{name}.csv"))


def get_cohort_runs(workspace):
    """The comparison run of each set, by its members."""
    runs = [run for run in workspace.search_runs("comparison") if "mars.sweep" in run.data.tags]
    return {frozenset(workspace.read_cohort(run)): run for run in runs}


@pytest.fixture
def flaky(workspace):
    (workspace.path / "own/models").mkdir(parents=True)
    (workspace.path / "own/models/flaky.yaml").write_text("_target_: flaky_model.Flaky\n")
    (workspace.path / "own/flaky_model.py").write_text(FLAKY)
    return "--config-dir=own"


def test_all_sets_train_each_model_once_serially_and_with_joblib_on_a_new_store(
    workspace, monkeypatch
):
    names = ["dt", "lr", "nb"]
    subsets = [x for size in (2, 3) for x in combinations(names, size)]
    listed = ",".join(f"[{','.join(subset)}]" for subset in subsets)
    results = []
    for directory, settings in {
        "serial": [f"classifiers={listed}"],
        "joblib": [
            "classifiers=dt,lr,nb",
            "subsets=all",
            "hydra/launcher=joblib",
            "hydra.launcher.start_seconds=0",
        ],
    }.items():
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{workspace.path}/{directory}/new.db")
        output = workspace.spawn(*sweep(*settings))
        assert ("Sending 3 trainings" in output) == (directory == "joblib")
        assert workspace.get_run_names() == names
        assert {run.info.status for run in workspace.search_runs()} == {"FINISHED"}
        results.append(
            {members: run.data.metrics for members, run in get_cohort_runs(workspace).items()}
        )
    assert results[0] == results[1]
    assert set(results[0]) == set(map(frozenset, subsets))


def test_sets_are_ranked_by_their_union_and_only_the_closing_comparison_writes_columns(workspace):
    output = workspace.run(*sweep("classifiers=dt,lr,nb", "subsets=2"))

    ranked = read_artifact_table(workspace, "sets")
    assert list(ranked) == ["set", "recall", "false_positives", "precision", "gain_shown"]
    assert ranked["recall"].is_monotonic_decreasing
    assert ranked["set"][0] in output.partition("Sets, by")[2].splitlines()[2]
    predictions = {
        x.info.run_name: workspace.read_predictions(x) for x in workspace.search_runs("classifier")
    }
    for row in ranked.itertuples():
        first, second = (predictions[name] for name in row.set.split(" + "))
        flagged = (first["pred_label"] == "1") | (second["pred_label"] == "1")
        positive = first["true_label"] == "1"
        assert row.recall == pytest.approx(flagged[positive].mean())
        assert row.false_positives == flagged[~positive].sum()
        logged = get_cohort_runs(workspace)[frozenset(row.set.split(" + "))].data.metrics
        assert logged["union/recall"] == pytest.approx(row.recall)

    closing = workspace.search_runs("comparison")[0]
    assert sorted(workspace.read_cohort(closing)) == ["dt", "lr", "nb"]
    for run in workspace.search_runs("classifier"):
        assert run.data.tags["mars.comparison"] == closing.info.run_id
        assert len(workspace.client.get_metric_history(run.info.run_id, "mars/occlusion")) == 1


def test_a_parameter_can_be_swept_over_sets_that_lack_its_classifier(workspace):
    workspace.run(*sweep("classifiers=[dt,nb],[lr,nb]", "models.dt.max_depth=2,3"))
    assert workspace.get_run_names() == ["dt(max_depth=2)", "dt(max_depth=3)", "lr", "nb"]
    assert len(get_cohort_runs(workspace)) == 3
    assert workspace.read_scores()["classifiers"]["dt(max_depth=2)"]["family"] == "dt"


def test_one_classifier_can_be_swept_against_itself(workspace):
    workspace.run(*sweep("classifiers=dt", "seed=0,1"))
    assert sorted(workspace.read_cohort()) == ["dt [seed=0]", "dt [seed=1]"]
    assert read_artifact_table(workspace, "classifiers")[
        ["classifier", "seeds"]
    ].values.tolist() == [["dt", 2]]


def test_model_seeds_give_each_score_s_mean_and_spread_within_its_own_seed(workspace):
    output = workspace.run(*sweep("classifiers=dt,nb", "seed=0,1,2"))
    each = pd.DataFrame([run.data.metrics for run in list_split_cohort_runs(workspace)])
    row = read_artifact_table(workspace, "classifiers").set_index("classifier").loc["dt"]
    alone = each["shinethrough/dt"]
    assert (row["seeds"], row["shinethrough"], row["shinethrough_sd"]) == pytest.approx(
        (3, alone.mean(), alone.std())
    )
    (union,) = read_artifact_table(workspace, "sets").itertuples()
    assert union.recall_sd == pytest.approx(each["union/recall"].std())
    assert f"{alone.mean():.3f} ±{alone.std():.3f}" in output


def test_every_set_gets_its_report_and_charts(workspace):
    workspace.run(*sweep("classifiers=dt,lr,nb", "subsets=all"))
    runs = list_split_cohort_runs(workspace)
    files = [{x.path for x in workspace.client.list_artifacts(run.info.run_id)} for run in runs]
    assert [{"report.html", "shinethrough.png"} <= names for names in files] == [True] * 4


@pytest.mark.parametrize("split", ["holdout", "cv"])
def test_split_seeds_give_each_scores_mean_and_spread(workspace, split):
    output = workspace.run(*sweep("classifiers=dt,nb", f"split={split}", "split.seed=0,1,2"))
    each = pd.Series([x.data.metrics["occlusion/dt"] for x in list_split_cohort_runs(workspace)])
    row = read_artifact_table(workspace, "classifiers").set_index("classifier").loc["dt"]
    assert (row["splits"], len(each)) == (3, 3)
    assert (row["occlusion"], row["occlusion_sd"]) == pytest.approx((each.mean(), each.std()))
    assert f"{each.mean():.3f} ±{each.std():.3f}" in output


def test_a_mean_covers_every_split_even_where_two_seeds_predict_alike(workspace):
    load_iris(as_frame=True).frame.to_csv("iris.csv", index=False)
    settings = ("classifiers=dt,nb", "seed=0,1", "split.seed=0,1,2")
    output = workspace.run("train", "-m", "dataset=iris.csv", *settings)
    counts = read_artifact_table(workspace, "classifiers")[["classifier", "splits", "seeds"]]
    assert counts.values.tolist() == [["dt", 3, 2], ["nb", 3, 2]]
    assert "nan" not in output


def list_split_cohort_runs(workspace):
    return [run for run in workspace.search_runs("comparison") if "mars.sweep" in run.data.tags]


def test_data_sets_are_swept_each_with_its_own_closing_comparison(workspace):
    pd.read_csv("wine.csv").iloc[::2].to_csv("half (é).csv", index=False)
    workspace.run("train", "-m", "dataset=wine.csv,half (é).csv", "classifiers=dt,nb")
    assert workspace.get_run_names("comparison") == [
        "MARS half (é).csv: dt + nb",
        "MARS wine.csv: dt + nb",
    ]
    assert read_artifact_table(workspace, "sets")["dataset"].tolist() == [
        "half (é).csv",
        "wine.csv",
    ]


def test_a_failing_classifier_is_a_failed_run_and_the_others_are_compared(
    workspace, flaky, monkeypatch
):
    monkeypatch.setenv("FLAKY", "fail")
    message = workspace.run_failing("train", "dataset=wine.csv", "classifiers=dt,flaky,nb", flaky)

    assert "flaky: it failed with RuntimeError: simulated failure" in message
    runs = {run.info.run_name: run for run in workspace.search_runs("classifier")}
    assert {name: run.info.status for name, run in runs.items()} == {
        "dt": "FINISHED",
        "nb": "FINISHED",
        "flaky": "FAILED",
    }
    traceback = workspace.download_artifact(runs["flaky"], "error.txt").read_text()
    assert "in fit" in traceback
    assert traceback.endswith("\nRuntimeError\n")  # Its message may quote the rows.
    assert runs["flaky"].data.tags["mars.error"] == "RuntimeError"
    assert sorted(workspace.read_cohort()) == ["dt", "nb"]
    assert workspace.read_scores()["left_out"] == [
        {"name": "flaky", "reason": "it failed with RuntimeError"}
    ]


def test_an_interrupted_sweep_resumes_without_retraining(workspace, flaky, monkeypatch):
    command = sweep("classifiers=[dt,nb],[dt,flaky]", flaky)
    monkeypatch.setenv("FLAKY", "interrupt")
    workspace.run(*command, status=130)
    assert workspace.get_run_names() == ["dt", "nb"]

    monkeypatch.delenv("FLAKY")
    assert workspace.run(*command).count("reused") == 2
    assert workspace.get_run_names() == ["dt", "flaky", "nb"]


def test_a_typo_in_the_last_job_stops_a_sweep_before_any_training(workspace):
    message = workspace.run_failing(*sweep("classifiers=dt,nb", "models.dt.max_depth=2,-1"))
    assert "max_depth" in message
    assert workspace.search_runs() == []


def test_joblib_starts_no_worker_for_a_few_quick_trainings(workspace):
    assert "Sending" not in workspace.run(*sweep("classifiers=dt,nb", "hydra/launcher=joblib"))
    assert workspace.get_run_names() == ["dt", "nb"]


def test_a_union_objective_is_at_least_its_best_member(workspace):
    output = workspace.run(
        "train", "dataset=wine.csv", "classifiers=dt,nb", "objective=union_recall"
    )
    union = float(output.partition("on validation rows is ")[2].split()[0])
    alone = [run.data.metrics["validation/recall"] for run in workspace.search_runs("classifier")]
    assert max(alone) < union <= 1


def test_sets_that_drop_other_columns_are_ranked_against_each_other(workspace):
    rows = pd.DataFrame({"good": [n % 2 + n / 99 for n in range(80)], "poor": range(0, 640, 8)})
    rows.assign(poor=rows["poor"] ** 0.5, label=[0, 1] * 40).to_csv("data.csv", index=False)
    workspace.run("train", "-m", "dataset=data.csv", "classifiers=dt,nb", "drop=[good],[poor]")
    assert read_artifact_table(workspace, "sets")["drop"].tolist() == ["poor", "good"]
    assert "dt [drop=poor]" in read_artifact_table(workspace, "classifiers")["classifier"].tolist()
