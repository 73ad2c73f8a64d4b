"""Models that were autologged and registered on a server, as a team has them."""

import json
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder


def generate_customers(row_count, seed):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "monthly fee": random.normal(size=row_count).round(3),
            "calls": random.poisson(2, row_count),
            "shop": random.choice(["01", "02", "10"], row_count),
        }
    )
    risk = table["monthly fee"] + table.calls / 2 + 2 * (table.shop == "01")
    return table, (risk + random.normal(size=row_count) > 2).astype(int)


def test_autologged_models_give_their_own_predictions_with_the_columns_reversed(
    use_team_server, workspace, monkeypatch
):
    lightgbm, xgboost = pytest.importorskip("lightgbm"), pytest.importorskip("xgboost")
    # Guessing each model's requirements takes seconds.
    monkeypatch.setattr("mlflow.models.infer_pip_requirements", lambda *_, **__: [])
    experiment_id = use_team_server()
    (X, y), (new, truth) = generate_customers(400, 0), generate_customers(300, 1)
    numbers = ["monthly fee", "calls"]
    shops = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["shop"]), remainder="passthrough"
    )
    models = {
        "sklearn": (make_pipeline(shops, LogisticRegression()), list(X)),
        "xgboost": (xgboost.XGBClassifier(n_estimators=5, n_jobs=1), numbers),
        "lightgbm": (lightgbm.LGBMClassifier(n_estimators=9, n_jobs=1, verbose=-1), numbers),
    }
    expected = {}
    for flavor, (model, columns) in models.items():
        quiet = {"log_post_training_metrics": False} if flavor == "sklearn" else {}
        getattr(mlflow, flavor).autolog(log_datasets=False, silent=True, **quiet)
        try:
            with mlflow.start_run(experiment_id=experiment_id, run_name=flavor):
                model.fit(X[columns], y)
        finally:
            getattr(mlflow, flavor).autolog(disable=True)
        expected[flavor] = model.predict(new[columns])

    class Rule(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input):
            probability = model_input.calls.clip(0, 9) / 10 + (model_input.shop == "02") / 20
            return pd.DataFrame({"label": (probability > 0.25).astype(int), "score": probability})

    with mlflow.start_run(experiment_id=experiment_id, run_name="rule"):
        signature = mlflow.models.infer_signature(X)
        rule = mlflow.pyfunc.log_model(name="model", python_model=Rule(), signature=signature)
    expected["rule"] = Rule().predict(None, new).label.to_numpy()
    ends = {run.info.run_id: run.info.end_time for run in workspace.search_runs()}
    new.assign(churn=truth).iloc[:, ::-1].to_csv("holdout.csv", index=False)

    command = workspace.run_failing("compare").partition("  mars-mlflow ")[2].split()
    assert command == ["evaluate", "holdout.csv", f"--from={workspace.experiment}"]
    workspace.run(*command, "--target", "churn", "--positive", 1)
    for run in workspace.search_runs("classifier"):
        stored = workspace.read_predictions(run)
        assert stored.pred_label.astype(int).tolist() == expected[run.info.run_name].tolist()
        assert run.data.metrics["roc_auc"] > 0.6
    true_positives = {
        name: set(np.flatnonzero(labels & truth)) for name, labels in expected.items()
    }
    for name, (exclusive_count, occluded) in workspace.read_counts().items():
        others = set().union(
            *(row_count for other, row_count in true_positives.items() if other != name)
        )
        assert (exclusive_count, occluded) == (
            len(true_positives[name] - others),
            len(others - true_positives[name]),
        )
    assert workspace.get_run_names() == sorted(expected)
    assert {x.info.run_id: x.info.end_time for x in workspace.search_runs()}.items() >= ends.items()

    name, client = workspace.experiment, workspace.client
    (first,) = [
        x for x in workspace.search_runs() if x.info.run_id in ends and x.info.run_name == "sklearn"
    ]
    for uri in (f"runs:/{first.info.run_id}/model", rule.model_uri):
        mlflow.register_model(uri, name)
    client.set_registered_model_alias(name, "champion", "1")
    pair = ["--baseline", f"models:/{name}@champion", "--candidate", f"models:/{name}/2"]
    gate = ["gate", "holdout.csv", *pair, "--target", "churn", "--positive", 1, "--by", "shop"]
    output = workspace.run(*gate, status=3)
    assert f'"{name}@champion" is version 1' in " ".join(output.split())
    assert (
        set(pd.read_csv("mars-gate/lost.csv").instance_id)
        == true_positives["sklearn"] - true_positives["rule"]
    )
    assert "In shop=01," in " ".join(json.loads(Path("mars-gate/gate.json").read_text())["reasons"])
    assert workspace.search_runs("gate")[0].data.metrics["passed"] == 0

    client.set_registered_model_alias(name, "champion", "2")
    pair[-1] = f"models:/{name}/1"
    assert workspace.run(*gate[:2], *pair, *gate[6:], "--margin=0.3", status=0).count("reused") == 2
    assert "like" in workspace.run_failing(*gate)  # The champion is now the candidate itself.
