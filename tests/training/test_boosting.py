"""The built-in classifiers `lgbm` and `xgb`."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import issparse
from threadpoolctl import threadpool_limits

from mars_mlflow.errors import MarsError
from mars_mlflow.runtime.classifier import preprocessing
from mars_mlflow.training.private_api import list_keyword_parameters

pytest.importorskip("lightgbm")
pytest.importorskip("xgboost")
for_each_booster = pytest.mark.parametrize("code", ["lgbm", "xgb"])

PREDICT_SCRIPT = """
import json, sys
sys.modules["mars_mlflow"] = None
import mlflow, pandas as pd

rows = pd.read_csv("wine.csv")
print(json.dumps([mlflow.pyfunc.load_model(x).predict(rows).tolist() for x in sys.argv[1:]]))
"""


@for_each_booster
def test_text_classes_and_odd_column_names_train_silently(
    make_problem, fit, compute_accuracy, table, capfd, code
):
    table["label"] = np.where(table.x3 > 1, "<odd>", table.label)
    trained = fit(make_problem(table.rename(columns={"x1": 'a[0] < "b"', "x2": "{é}: ,"})), code)
    assert compute_accuracy(trained) > 0.7
    assert list(trained.rows.scores) == ["<odd>", "sick", "well"]
    assert (trained.warnings, *capfd.readouterr()) == ((), "", "")


@for_each_booster
def test_sample_weights_reach_the_fit(make_problem, fit, table, code):
    weighted = table.assign(sample_weight=np.where(table.label == "sick", 30, 1))
    plain_scores, weighted_scores = (
        fit(make_problem(x), code, n_estimators=3).rows.scores["sick"] for x in (table, weighted)
    )
    assert weighted_scores.mean() > plain_scores.mean() + 0.2


@for_each_booster
def test_the_seed_decides_the_model_and_the_thread_count_does_not(make_problem, fit, table, code):
    problem, scores = make_problem(table), []
    for seed, thread_count in (1, 1), (1, 2), (2, 1):
        with threadpool_limits(thread_count, user_api="openmp"):
            trained = fit(problem, code, seed=seed, colsample_bytree=0.5, n_estimators=5)
        scores.append(trained.rows.scores["sick"].tolist())
    assert scores[0] == scores[1] != scores[2]


@for_each_booster
def test_a_sparse_matrix_scores_a_row_alike_in_every_batch(
    make_problem, fit, compute_accuracy, monkeypatch, code
):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(12, size=(600, 4))).map("v{}".format).add_prefix("c")
    monkeypatch.setattr(preprocessing, "_MAX_DENSE_VALUES", 0)
    problem = make_problem(table.assign(label=table.c0 < "v2"))
    trained, rows = fit(problem, code), table.iloc[problem.test_indices[:5]]
    assert issparse(trained.model.preprocessor.transform(rows))
    assert compute_accuracy(trained) > 0.95
    single_scores = [trained.model.predict_proba(rows.iloc[[i]])[0, 1] for i in range(5)]
    assert single_scores == trained.rows.scores["True"][:5].tolist()


def test_lightgbm_takes_its_native_parameters_and_rejects_a_misspelled_one(build):
    estimator = build("lgbm", max_bin=63).estimator
    assert estimator.get_params()["max_bin"] == 63
    assert {"feature_fraction", "verbosity"} <= list_keyword_parameters(estimator)
    with pytest.raises(MarsError, match="Did you mean max_bin"):
        build("lgbm", max_binn=63)


def test_lgbm_builds_without_the_private_api(build, monkeypatch):
    monkeypatch.delattr("lightgbm.basic._ConfigAliases._get_all_param_aliases")
    assert build("lgbm").estimator.get_params()["verbose"] == -1


@pytest.mark.parametrize(("code", "module"), [("lgbm", "lightgbm"), ("xgb", "xgboost")])
def test_a_missing_library_names_the_extra(build, monkeypatch, code, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MarsError, match=r'(?s)pip install "\.\[boosting\]".*--env-manager local'):
        build(code)


def test_a_sweep_stores_pinned_models_that_load_without_this_package(workspace):
    settings = ["classifiers=[lgbm,xgb]", "models.lgbm.max_bin=15,31", "compare=false"]
    workspace.run("train", "-m", "dataset=wine.csv", *settings)
    assert workspace.get_run_names() == ["lgbm(max_bin=15)", "lgbm(max_bin=31)", "xgb"]
    runs = workspace.search_runs("classifier")
    directories = [workspace.download_artifact(run, "model") for run in runs]
    output = subprocess.check_output([sys.executable, "-c", PREDICT_SCRIPT, *directories])
    for run, directory, labels in zip(runs, directories, json.loads(output), strict=True):
        requirements, is_xgb = (
            (directory / "requirements.txt").read_text(),
            "xgb" in run.info.run_name,
        )
        assert ("xgboost" in requirements, "lightgbm==" in requirements) == (is_xgb, not is_xgb)
        assert np.mean(pd.read_csv("wine.csv").class_label == labels) > 0.85
