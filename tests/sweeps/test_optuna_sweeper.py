import pandas as pd
import pytest
import yaml

optuna = pytest.importorskip("optuna")

STORAGE = "sqlite:///optuna.db"
TUNE = ("train", "dataset=wine.csv", "objective=f1", "hydra/sweeper=optuna", "hydra.sweep.dir=out")
TUNE += ("hydra.sweeper.sampler.seed=1", f"hydra.sweeper.storage={STORAGE}")
DEPTHS = ("classifiers=dt", "models.dt.max_depth=range(1,40)", "compare=false")


def load_trials():
    (name,) = optuna.get_all_study_names(STORAGE)
    return optuna.load_study(study_name=name, storage=STORAGE).trials


def test_a_failing_classifier_fails_its_trial_and_the_rest_are_compared(workspace):

    space = ("classifiers=dt,lr", "models.lr.solver=lbfgs,saga", "models.lr.l1_ratio=0,1")
    message = workspace.run_failing(*TUNE, *space, "hydra.sweeper.n_trials=6")

    assert "lr(l1_ratio=1, solver=lbfgs): it failed" in message
    assert {trial.state.name for trial in load_trials()} == {"COMPLETE", "FAIL"}
    assert len(load_trials()) == 6
    assert "dt" in workspace.read_cohort()
    (tree,) = (x for x in workspace.search_runs("classifier") if x.info.run_name == "dt")
    assert len(workspace.client.get_metric_history(tree.info.run_id, "validation/f1")) == 1


def test_the_same_command_resumes_its_study_with_new_trials(workspace):
    workspace.run(*TUNE, *DEPTHS, "hydra.sweeper.n_trials=2")
    output = workspace.run(*TUNE, *DEPTHS, "hydra.sweeper.n_trials=2")

    assert "after 2 trials" in output
    depths = [trial.params["models.dt.max_depth"] for trial in load_trials()]
    assert len(depths) == 4
    assert depths[:2] != depths[2:]
    best = max(load_trials(), key=lambda trial: trial.value)
    results = yaml.safe_load((workspace.path / "out/optimization_results.yaml").read_text())
    assert (results["best_params"], results["best_value"]) == (best.params, best.value)
    assert f"with {best.value:.4f}" in output


def test_a_named_study_takes_no_trials_on_other_data(workspace):
    command = (*TUNE, *DEPTHS, "hydra.sweeper.n_trials=1", "hydra.sweeper.study_name=mine")
    workspace.run(*command)
    pd.read_csv("wine.csv").iloc[::2].to_csv("wine.csv", index=False)
    assert "on other data" in workspace.run_failing(*command)
    assert len(load_trials()) == 1


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("models.dt.max_depth=range(0,9)", "max_depth"),
        ("models.dt.ccp_alpha=tag(log,interval(0,1))", "above 0"),
        ("objective=null", "Set objective"),
        ("hydra.sweeper.storage=optuna.db", "cannot use the storage"),
        ("hydra.sweeper.storage=sqlite:///mlflow.db", "MLflow's store"),
        ("hydra.sweeper.sampler.sede=1", "sede"),
    ],
)
def test_a_search_that_cannot_work_is_rejected_before_any_training(workspace, setting, cause):
    assert cause in workspace.run_failing(*TUNE, "classifiers=dt,nb", setting)
    assert workspace.search_runs() == []


def test_optuna_maximises_an_objective_that_ignores_the_test_rows(workspace):
    wine = pd.read_csv("wine.csv").drop_duplicates()
    wine[:900].to_csv("train.csv", index=False)
    wine[900:].to_csv("test.csv", index=False)
    wine[900:].assign(class_label=1 - wine["class_label"]).to_csv("flipped.csv", index=False)
    found = []
    for test in ("test.csv", "flipped.csv"):
        workspace.run(
            *("train", "-m", "dataset=train.csv", "split=file", f"split.path={test}"),
            *("classifiers=dt", "models.dt.max_depth=range(1,12)", "objective=roc_auc"),
            *("hydra/sweeper=optuna", "hydra.sweeper.n_trials=4", "hydra.sweeper.sampler.seed=0"),
            *(f"hydra.sweep.dir=study-{test}", "--experiment", test),
        )
        runs = workspace.search_runs("classifier", test)
        found.append({x.info.run_name: x.data.metrics["validation/roc_auc"] for x in runs})
    assert found[0] == found[1]
    assert len(set(found[0].values())) > 1
    results = (workspace.path / "study-test.csv/optimization_results.yaml").read_text()
    assert f"best_value: {max(found[0].values())}" in results
