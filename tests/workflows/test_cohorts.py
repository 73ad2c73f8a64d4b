"""The runs that the MARS step selects after typical changes to an experiment."""

import shutil

import mlflow
import pandas as pd
import pytest

import mars_mlflow as mars


@pytest.fixture
def train(workspace):
    def run(*settings, dataset="wine.csv", classifiers="dt,nb"):
        """Return the cohort of the job."""
        workspace.run("train", f"dataset={dataset}", f"classifiers={classifiers}", *settings)
        return workspace.read_cohort()

    return run


def list_cohorts(**options):
    return [dict(result.origins) for result in mars.compare_runs(**options)]


def list_exclusion_reasons(**options):
    return [x.reason for result in mars.compare_runs(**options) for x in result.left_out]


def test_a_new_seed_replaces_the_old_runs(train):
    old, new = train(), train("seed=1")
    assert not set(old.values()) & set(new.values())
    assert list_cohorts() == [new]
    assert [reason.startswith("a run of that name") for reason in list_exclusion_reasons()] == [
        True,
        True,
    ]


def test_history_keeps_both_seeds_but_no_classifier_twice(train):
    train(), train("seed=1")
    (history,) = list_cohorts(history=True)
    assert sorted(history) == ["dt [seed=0]", "dt [seed=1]", "nb"]  # Naive Bayes has no randomness.


def test_going_back_to_an_old_seed_reuses_its_runs_and_makes_them_the_latest(train):
    first = train()
    train("seed=1")
    assert train() == first
    assert list_cohorts() == [first]


def test_a_changed_parameter_is_a_sibling_and_changing_it_back_trains_nothing(workspace, train):
    first, changed = train(), train("models.dt.max_depth=2")
    assert sorted(changed) == ["dt(max_depth=2)", "nb"]
    assert train() == first
    assert workspace.get_run_names() == ["dt", "dt(max_depth=2)", "nb"]

    (result,) = mars.compare_runs()
    assert result.origins == first | changed
    assert result.summary["family"].tolist() == ["dt", "dt", "nb"]
    assert "shinethrough_vs_families/dt" in workspace.search_runs("comparison")[0].data.metrics


@pytest.mark.parametrize("saved_as", ["leaky.csv", "clean.csv"])
def test_models_trained_before_a_column_was_dropped_are_excluded(train, saved_as):
    wine = pd.read_csv("wine.csv")
    wine.assign(leak=wine["class_label"] * 2.5).to_csv("leaky.csv", index=False)
    train("keep=leak", dataset="leaky.csv", classifiers="dt,nb,lr")
    wine.to_csv(saved_as, index=False)
    clean = train(dataset=saved_as)

    assert list_cohorts() == [clean]
    assert list_exclusion_reasons() == ["it was trained on an earlier content of the data"] * 3


def test_a_filter_does_not_bring_back_models_that_saw_a_leak(workspace, train):
    wine = pd.read_csv("wine.csv")
    wine.assign(leak=wine["class_label"] * 2.5).to_csv("wine.csv", index=False)
    train("keep=leak")
    wine.to_csv("wine.csv", index=False)
    train()
    assert "earlier content" in workspace.run_failing("compare", "--filter", "metrics.f1 > 0.95")


def test_training_on_a_backup_does_not_displace_the_current_data(workspace, train):
    old = train()
    shutil.copy("wine.csv", "backup.csv")
    pd.read_csv("wine.csv").iloc[100:].to_csv("wine.csv", index=False)
    current = train()
    assert train(dataset="backup.csv") == old
    assert workspace.search_runs("comparison")[0].info.run_name == "MARS backup.csv: dt + nb"
    assert list_cohorts() == [old, current]


def test_a_parameter_that_changes_nothing_makes_no_second_classifier(workspace, train):
    default_cohort = train()
    assert train("models.dt.criterion=gini", "models.dt.max_depth=None") == default_cohort
    train("models.dt.max_depth=500")
    assert [sorted(cohort) for cohort in list_cohorts()] == [["dt(max_depth=500)", "nb"]]


def test_the_last_job_of_a_sweep_is_the_latest_whether_trained_or_reused(workspace, train):
    last = train("seed=2")
    for _ in range(2):
        train("-m", "seed=0,1,2")
        assert list_cohorts() == [last]


def test_an_edit_that_changes_the_split_excludes_the_old_runs(train):
    train()
    pd.read_csv("wine.csv").iloc[100:].to_csv("wine.csv", index=False)
    edited = train()
    assert list_cohorts() == [edited]


def test_another_positive_class_replaces_the_runs_or_must_be_chosen(workspace, train):
    train(classifiers="dt,nb,lr")
    train("positive=0")
    assert "--positive" in workspace.run_failing("compare")

    workspace.run("compare", "--positive", "0")
    assert (workspace.read_scores()["positive"], len(workspace.read_cohort())) == ("0", 3)

    train("positive=0", classifiers="dt,nb,lr")
    assert [result.positive for result in mars.compare_runs()] == ["0"]


def test_a_second_data_set_gets_its_own_comparison(workspace, train):
    wine = train()
    pd.read_csv("wine.csv").iloc[::2].to_csv("half.csv", index=False)
    half = train(dataset="half.csv")
    assert list_cohorts() == [half, wine]

    comparison_ids = {
        x.info.run_id: x.data.tags["mars.comparison"] for x in workspace.search_runs("classifier")
    }
    for comparison in workspace.search_runs("comparison")[:2]:
        assert {comparison_ids[x] for x in workspace.read_cohort(comparison).values()} == {
            comparison.info.run_id
        }


def test_a_job_compares_exactly_its_own_classifiers(train):
    train(classifiers="dt,nb,lr")
    assert sorted(train(classifiers="nb,svm")) == ["nb", "svm"]


def test_a_filter_run_ids_and_the_best_of_each_family_choose_the_cohort(workspace, train):
    train("-m", "models.dt.max_depth=1,5", classifiers="dt,nb,lr")
    runs = {run.info.run_name: run for run in workspace.search_runs("classifier")}

    workspace.run("compare", "--filter", "tags.mars.family = 'dt'")
    assert sorted(workspace.read_cohort()) == ["dt(max_depth=1)", "dt(max_depth=5)"]

    workspace.run(
        "compare", *(f"--run-id={runs[x].info.run_id[:n]}" for x, n in (("nb", 8), ("lr", 32)))
    )
    assert sorted(workspace.read_cohort()) == ["lr", "nb"]

    workspace.run("compare", "--best-per-family", "roc_auc")
    best = max(
        (x for x in runs if x.startswith("dt")), key=lambda x: runs[x].data.metrics["roc_auc"]
    )
    assert sorted(workspace.read_cohort()) == [best, "lr", "nb"]
    assert 'best_per_family="auc" is no metric' in workspace.run_failing(
        "compare", "--best-per-family", "auc"
    )


def test_several_experiments_are_compared_in_the_first(workspace, train):
    first = train("--experiment", "first")
    second = train("--experiment", "second", classifiers="nb,lr")
    workspace.run("compare", "--experiment", "first", "--experiment", "second")
    assert workspace.read_cohort(workspace.search_runs("comparison", "first")[0]) == first | second


def test_external_runs_are_keyed_by_user_and_name(workspace):
    for user, y_pred in [("a", [0, 0, 0]), ("a", [1, 0, 0]), ("b", [0, 1, 0])]:
        with mlflow.start_run(tags={"mlflow.user": user}):
            mars.log_predictions([1, 1, 0], y_pred, name="xgb")
    (result,) = mars.compare_runs()
    assert result.summary["true_positives"].to_dict() == {"xgb [a]": 1, "xgb [b]": 1}
