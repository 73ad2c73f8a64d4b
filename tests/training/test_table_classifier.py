import json
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest

PREDICT_SCRIPT = """
import json, sys
sys.modules.update(dict.fromkeys(["mars_mlflow", "owned", "early", "late"]))
import mlflow, pandas as pd

rows = pd.read_csv("data.csv")
print(json.dumps({
    name: [load(directory).predict(rows).tolist()
           for load in (mlflow.sklearn.load_model, mlflow.pyfunc.load_model)]
    for name, directory in json.loads(sys.argv[1]).items()
}))
"""


def get_model_uri(run):
    return f"models:/{mlflow.get_run(run.info.run_id).outputs.model_outputs[0].model_id}"


def test_models_load_without_this_package_or_the_user_s_files(workspace, write_user_file, table):
    table.assign(
        id=table.index,
        x1=[" " if n % 50 == 0 else f"${x + 9:.2f}" for n, x in enumerate(table.x1)],
        colour=["Red", "red ", "blue", None] * 60,
        seen=pd.date_range("2024-01-01", periods=240).strftime("%d/%m/%Y"),
        note=[f"visit {n} went as planned" for n in table.index],
    ).to_csv("data.csv", index=False)
    write_user_file("own.yaml", "_target_: owned.Own")
    write_user_file("early.py", "def squash(X):\n    return X.clip(-2, 2)")
    write_user_file("late.py", "from sklearn.svm import SVC\nclass Inner(SVC): pass")
    write_user_file(
        "owned.py",
        """
        import early

        class Own:
            def fit(self, X, y):
                from late import Inner
                self.inner = Inner().fit(early.squash(X), y)
            def predict(self, X):
                return self.inner.predict(early.squash(X))
        """,
    )
    codes, overrides = (
        ("lr,own,cnn", ["models.cnn.epochs=2"]) if find_spec("keras") else ("lr,own", [])
    )
    arguments = ("dataset=data.csv", f"classifiers={codes}", "compare=false", *overrides)
    workspace.run("train", "--config-dir", "mine", *arguments)
    runs = {run.info.run_name: run for run in workspace.search_runs("classifier")}
    directories = {
        name: mlflow.artifacts.download_artifacts(get_model_uri(x)) for name, x in runs.items()
    }

    command = [sys.executable, "-c", PREDICT_SCRIPT, json.dumps(directories)]
    loaded = subprocess.run(command, capture_output=True, text=True)

    assert loaded.returncode == 0, loaded.stderr
    assert len(runs) == len(codes.split(","))
    for name, flavors in json.loads(loaded.stdout).items():
        stored = workspace.read_predictions(runs[name])
        for predicted in flavors:
            assert np.take(predicted, stored.instance_id).tolist() == stored.pred_label.tolist()
        assert not re.search(
            b"CodeType|bytecode", Path(directories[name], "model.pkl").read_bytes()
        )


def test_the_model_gives_the_stored_scores_whatever_the_order_of_columns(make_problem, fit, table):
    problem = make_problem(table)
    rows = table.iloc[problem.test_indices, ::-1].rename(columns=str.upper)
    logistic, svm = fit(problem, "lr"), fit(problem, "svm")
    np.testing.assert_allclose(
        logistic.model.predict_proba(rows)[:, 0], logistic.rows.scores["sick"]
    )
    np.testing.assert_allclose(svm.model.decision_function(rows), svm.rows.scores["well"])
    assert not hasattr(svm.model, "predict_proba")


@pytest.mark.parametrize("labels", [("no", "yes"), (2, 10), (-1, 1), ("FALSE", "TRUE")])
def test_predictions_equal_the_labels_as_pandas_reads_them(make_problem, fit, table, labels):
    problem = make_problem(table.assign(label=np.where(table.label == "sick", *labels)))
    rows = pd.read_csv(problem.source)
    assert (fit(problem, "lr").model.predict(rows) == rows.label).mean() > 0.85


@pytest.mark.parametrize("columns", [["x1", "x2", "x3", "label"], ["label", "x1", "x2", "x3"]])
def test_a_file_without_a_header_is_predicted_with_or_without_its_target(workspace, table, columns):
    table[columns].to_csv("data.csv", index=False, header=False)
    target = columns.index("label")
    arguments = (
        "dataset=data.csv",
        f"target=column_{target + 1}",
        "classifiers=lr",
        "compare=false",
    )
    workspace.run("train", *arguments)
    (run,) = workspace.search_runs("classifier")
    stored, model = workspace.read_predictions(run), mlflow.pyfunc.load_model(get_model_uri(run))
    rows = pd.read_csv("data.csv", header=None).iloc[stored.instance_id]
    for inputs in (rows, rows.drop(columns=target), rows.drop(columns=target).to_numpy()):
        assert model.predict(inputs).tolist() == stored.pred_label.tolist()


def test_rows_that_lack_a_column_or_its_name_are_rejected(make_problem, fit, table):
    model = fit(make_problem(table), "nb").model
    with pytest.raises(ValueError, match=r"missing the columns: x2\."):
        model.predict(table.drop(columns="x2"))
    with pytest.raises(ValueError, match="Pass a DataFrame"):
        model.predict(table[["x1", "x2", "x3"]].to_numpy())
