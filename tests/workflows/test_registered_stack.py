"""A stack, from training through the registry to `evaluate` and `gate`."""

import json

import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow.pyfunc.scoring_server import invocations
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.naive_bayes import GaussianNB

import mars_mlflow as mars
from mars_mlflow.workflows.combining import model_directory

pytest.importorskip("lightgbm")


def write_tables(classes):
    """Write train.csv and test.csv, and return the test rows."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(800, 3)).round(3), columns=["x1", "x2", "x3"])
    signal = table.x1 + table.x2 * table.x3 + rng.normal(0, 0.7, len(table))
    table["label"] = pd.qcut(signal, len(classes), classes).astype(type(classes[0]))
    table[:500].to_csv("train.csv", index=False)
    table[500:].to_csv("test.csv", index=False)
    return pd.read_csv("test.csv")


@pytest.mark.parametrize("classes", [["no", "yes"], [2, 9, 10]])
def test_a_registered_stack_serves_the_plans_probabilities(workspace, classes):
    table = write_tables(classes)
    settings = ["classifiers=lgbm,lr", "split=cv", "split.folds=3", "compare=false"]
    workspace.run("train", "dataset=train.csv", *settings)
    output = workspace.run("combine", "--stack", "--register", "stack")
    assert "serves the plan's decisions and probabilities" in output

    plan, rows, scores = mars.Plan.load("mars-plan/plan.json"), table.drop(columns="label"), {}
    for name, run_id in plan.origins.items():
        member = mlflow.sklearn.load_model(f"runs:/{run_id}/model")
        scores[name] = pd.DataFrame(member.predict_proba(rows), columns=member.classes_.astype(str))
    expected = plan.predict_proba(scores)
    model = mlflow.pyfunc.load_model("models:/stack/1")
    served = model.predict(rows, params={"probabilities": True})
    np.testing.assert_allclose(served[[f"score_{x}" for x in classes]], expected)
    assert served["label"].tolist() == model.predict(rows).tolist()
    body = {"dataframe_records": rows[:1].to_dict("records"), "params": {"probabilities": True}}
    schema = model.metadata.get_input_schema()
    response = invocations(json.dumps(body), "application/json", model, schema).response
    assert json.loads(response)["predictions"] == [pytest.approx(served.iloc[0].to_dict())]

    models = {"stack": "models:/stack/1", "lr": f"runs:/{plan.origins['lr']}/model"}
    result = mars.evaluate(models, "test.csv", target="label")
    is_class = np.equal.outer(table.label.to_numpy(), classes)
    auc = roc_auc_score(is_class, expected, average="micro" if len(classes) > 2 else "macro")
    assert result.summary.roc_auc["stack"] == pytest.approx(auc)
    if len(classes) == 2:
        assert result.gate("lr", "stack", metric="roc_auc").status == "pass"


def test_a_model_with_other_probabilities_is_not_logged(workspace, monkeypatch):
    write_tables(["no", "yes"])
    workspace.run("train", "dataset=train.csv", "classifiers=nb,lr", "compare=false")
    to_jsonable = model_directory.to_jsonable

    def shift_log_odds(stack):  # The decisions stay the same.
        shifted = {"intercept": (stack.intercept + 1).tolist(), "threshold": stack.threshold + 1}
        return to_jsonable(stack) | shifted

    monkeypatch.setattr(model_directory, "to_jsonable", shift_log_odds)
    assert "probabilities differ" in workspace.run_failing("combine", "--stack")
    assert not workspace.search_runs("plan")


def test_only_a_default_run_suggests_the_stack(workspace):
    write_tables(["no", "yes"])
    (line,) = (
        x for x in workspace.run("train", "dataset=train.csv").splitlines() if "--stack" in x
    )
    assert "classifiers=lgbm,xgb,rf,lr split=cv" in line
    assert "--stack" not in workspace.run("train", "dataset=train.csv", "classifiers=dt,lr")


def test_a_member_of_weight_zero_is_not_in_the_model(workspace):
    table = write_tables(["no", "yes"])
    rows, y_true = table.drop(columns="label"), table.label
    reversed_model = GaussianNB().fit(rows, y_true.map({"no": "yes", "yes": "no"}))
    models = {"lr": LogisticRegression().fit(rows, y_true), "reversed": reversed_model}
    scores = {name: model.predict_proba(rows) for name, model in models.items()}
    y_pred = {name: model.predict(rows) for name, model in models.items()}
    plan = mars.compare(y_true, y_pred, scores=scores).combine(stack=True)
    uri = mars.log_plan(plan, models={"lr": models["lr"]}, data=rows, verify_rows=20)
    served = mlflow.pyfunc.load_model(uri).predict(rows, params={"probabilities": True})
    np.testing.assert_allclose(served["score_yes"], plan.predict_proba(scores)[:, 1])
