import json
import os
import pickle
import subprocess
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import mars_mlflow as mars

PREDICT_WITHOUT_THE_PACKAGE = """
import json, sys
sys.modules["mars_mlflow"] = None
import mlflow, pandas
print(json.dumps(mlflow.pyfunc.load_model(sys.argv[1]).predict(pandas.read_csv("rows.csv")).tolist()))
"""


def generate_payments(row_count=2_000, seed=0):
    """Draw two kinds of fraud: one that suits a linear model, and one a tree."""
    rng = np.random.default_rng(seed)
    kind = rng.choice(3, row_count, p=[0.8, 0.1, 0.1])
    table = pd.DataFrame(rng.normal(size=(row_count, 12)) + 0.9 * (kind == 1)[:, None]).add_prefix(
        "x"
    )
    amount = np.where(
        kind == 2, rng.integers(495, 505, row_count), rng.integers(1_000, size=row_count)
    )
    shop = rng.choice(["01", "02", "web"], row_count)
    return table.round(2).assign(amount=amount, shop=shop, fraud=np.where(kind, "yes", "no"))


def test_a_registered_pair_gives_the_plan_s_decisions_here_and_on_python_3_15(workspace, subtests):
    table = generate_payments()
    table.to_csv("payments.csv", index=False)
    workspace.run("train", "dataset=payments.csv", "classifiers=dt,lr", "compare=false")
    output = workspace.run("combine", "--miss-cost", "3", "--register", "fraud")
    assert "mlflow models serve -m models:/fraud/1" in output
    assert "Verified on 500 of the 500 evaluated rows of payments.csv" in output
    plan, (run,) = mars.Plan.load("mars-plan/plan.json"), workspace.search_runs("plan")
    assert sorted(plan.members) == ["dt", "lr"]
    assert run.data.metrics["combination/cost"] == plan.estimate["cost"]["combination"]
    assert json.loads(workspace.download_artifact(run, "plan.json").read_text()) == plan.to_dict()

    (stored,) = (result.predictions for result in mars.compare_runs(log=False))
    y_pred = plan.predict({name: scores["yes"] for name, scores in stored.scores.items()})
    expected, rows = np.where(y_pred, "yes", "no").tolist(), table.iloc[stored.ids]
    directory = mlflow.artifacts.download_artifacts("models:/fraud/1", dst_path="downloaded")
    assert not any(b"CodeType" in path.read_bytes() for path in Path(directory).rglob("*.pkl"))
    model = mlflow.pyfunc.load_model(directory)
    inputs = model.metadata.get_input_schema().input_names()
    assert sorted(inputs) == sorted(table.columns.drop("fraud"))
    assert model.predict(rows).tolist() == expected
    assert set(expected) == {"yes", "no"}

    with subtests.test("Python 3.15"):
        if not (python := os.environ.get("MARS_PYTHON_3_15")):
            pytest.skip("needs MARS_PYTHON_3_15")
        rows.to_csv("rows.csv", index=False)
        command = [python, "-I", "-c", PREDICT_WITHOUT_THE_PACKAGE, directory]
        assert json.loads(subprocess.check_output(command)) == expected


def log_python_model(model, name):
    return mlflow.pyfunc.log_model(name=name, python_model=model, pip_requirements=[]).model_uri


def test_a_cascade_of_evaluated_models_calls_the_expensive_one_only_in_its_band(workspace):
    class Logits(mlflow.pyfunc.PythonModel):
        """Its classes are codes, and its logits share an offset."""

        def __init__(self, column):
            self.column, self.predicted_row_count = column, 0

        def predict(self, context, model_input: pd.DataFrame, params=None):
            self.predicted_row_count += len(model_input)
            offset = 9 * model_input["offset"].to_numpy()
            return np.column_stack([offset, offset + model_input[self.column].to_numpy() - 1])

    rng = np.random.default_rng(0)
    ill = rng.random(4_000) < 0.2
    table = pd.DataFrame(rng.normal(size=(4_000, 3)) + np.outer(ill, [1.5, 2.5, 0]))
    table.columns = ["cheap", "dear", "offset"]
    table["state"] = np.where(ill, "ill", "well")
    models = {name: log_python_model(Logits(name), name) for name in ("cheap", "dear")}
    result = mars.evaluate(models, table, target="state", labels={0: "well", 1: "ill"})
    plan = result.combine(miss_cost=4, call_cost={"dear": 0.15})
    model = mlflow.pyfunc.load_model(mars.log_plan(plan))

    called_rows = []

    def call_expensive(rows):
        called_rows.extend(rows)
        return table["dear"].to_numpy()[rows] - 1

    y_pred = plan.predict({"cheap": table["cheap"] - 1, "dear": call_expensive})
    assert model.predict(table).tolist() == np.where(y_pred, "ill", "well").tolist()
    members = [x.model.unwrap_python_model() for x in model.unwrap_python_model().members]
    assert [member.predicted_row_count for member in members] == [4_000, len(called_rows)]
    assert 0 < len(called_rows) < 3_000


def test_a_vote_of_fitted_estimators_keeps_their_labels(workspace):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=1_200)
    X = pd.DataFrame(
        1.5 * np.tile(np.eye(3)[y], 2) + rng.normal(size=(1_200, 6)), columns=[*"abcdef"]
    )
    columns = {"left": [*"abc"], "right": [*"def"]}
    models = {
        name: LogisticRegression().fit(X[feature_names], y + 10)
        for name, feature_names in columns.items()
    }
    scores = {
        name: models[name].predict_proba(X[feature_names])
        for name, feature_names in columns.items()
    }
    y_pred = {name: x.argmax(axis=1) + 10 for name, x in scores.items()}
    plan = mars.compare(y + 10, y_pred, scores=scores).combine()
    with pytest.raises(mars.MarsError, match='No model is stored for "left", "right"'):
        mars.log_plan(plan)
    options = {"pip_requirements": [], "serialization_format": "cloudpickle"}
    mlflow.sklearn.save_model(models["left"], "left", **options)
    uri = mars.log_plan(plan, models=models | {"left": "left"}, experiment="votes")
    assert mlflow.pyfunc.load_model(uri).predict(X).tolist() == [*map(int, plan.predict(scores))]


def test_a_majority_of_labels_is_served_as_planned(workspace):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=900)
    X = pd.DataFrame({name: y + rng.normal(0, 0.5, 900) for name in "abc"})
    y_true, y_pred = np.array(["low", "mid", "top"])[y], {}
    for name in X:
        model = LogisticRegression().fit(X[[name]], y_true)
        y_pred[name] = model.predict(X[[name]])
        mlflow.sklearn.save_model(
            model, name, pip_requirements=[], serialization_format="cloudpickle"
        )
    plan = mars.compare(y_true, y_pred).combine()
    assert len(plan.members) == 3
    served = mlflow.pyfunc.load_model(mars.log_plan(plan, models={name: name for name in X}))
    assert served.predict(X).tolist() == plan.predict(y_pred).tolist()


def test_conflicting_requirements_are_rejected_before_anything_is_logged(workspace):
    X, y = pd.DataFrame({"a": [1, 0, 0] * 20, "b": [0, 1, 0] * 20}), [1, 1, 0] * 20
    for name, version in ("a", "1.0"), ("b", "2.0"):
        mlflow.sklearn.save_model(
            DecisionTreeClassifier().fit(X[[name]], X[name]),
            name,
            pip_requirements=[f"scipy=={version}"],
            serialization_format="cloudpickle",
        )
    plan = mars.compare(y, X).combine(miss_cost=1)
    with pytest.raises(mars.MarsError, match=r'"a" needs scipy==1.0 and "b" needs scipy==2.0'):
        mars.log_plan(plan, models={"a": "a", "b": "b"})
    assert not workspace.search_runs("plan")


def test_predictions_without_models_give_the_rule(workspace):
    table = pd.DataFrame({"y_true": [1, 1, 0] * 20, "a": [1, 0, 0] * 20, "b": [0, 1, 0] * 20})
    table.to_csv("wide.csv", index=False)
    rule = "Flag a row when a flags it or b flags it."
    assert rule in workspace.run("combine", "a", "b", "--files", "wide.csv")
    assert rule in workspace.run("combine", "wide.csv", "--call-cost", "a=0,b=0.1", "--out", "p")
    assert mars.Plan.load("p/plan.json").predict(table).tolist() == table["y_true"].tolist()
    assert not workspace.search_runs()
    assert "not supported on files" in workspace.run_failing(
        "combine", "wide.csv", "--register", "x"
    )

    workspace.run("import", "wide.csv")
    assert "no model to register" in workspace.run_failing("combine", "--register", "x")
    assert "no classifier 'c'" in workspace.run_failing("combine", "a", "c")
    as_project = ["--project", "--dataset", ".", "--names", "a,b", "--miss_cost", "2"]
    assert "the rule without a model" in workspace.run("combine", *as_project)
    assert workspace.get_run_names("plan") == ["Plan: a + b"]


def test_single_probabilities_confidences_and_labels_are_parsed_as_they_were_stored(workspace):
    class Member(mlflow.pyfunc.PythonModel):
        def __init__(self, column):
            self.column = column

        def predict(self, context, model_input: pd.DataFrame, params=None):
            probability = model_input[self.column].to_numpy()
            labels = (probability > 0.5).astype(int)
            labels = np.where(abs(probability - 0.45) < 0.03, -1, labels)
            with_confidence = {
                "label": labels,
                "confidence": np.maximum(probability, 1 - probability),
            }
            return {"a": probability, "b": pd.DataFrame(with_confidence), "c": labels}[self.column]

    rng = np.random.default_rng(0)
    kind = rng.choice(4, 1_500, p=[0.7, 0.1, 0.1, 0.1])
    probabilities = rng.normal(0.2, 0.12, (1_500, 3)) + 0.6 * np.eye(4)[kind, 1:]
    table = pd.DataFrame(probabilities, columns=[*"abc"]).clip(0, 1).round(3)
    models = {name: log_python_model(Member(name), name) for name in "abc"}
    result = mars.evaluate(models, table.assign(y=np.sign(kind)), target="y", abstain=-1)
    plan, is_abstention = result.combine(miss_cost=3), abs(table["b"] - 0.45) < 0.03
    assert sorted(plan.members) == [*"abc"]
    assert "Where b abstains" in plan.rule
    model = mlflow.pyfunc.load_model(mars.log_plan(plan))
    expected = plan.predict(table.assign(b=table["b"].mask(is_abstention), c=table["c"] > 0.5))
    assert model.predict(table).tolist() == expected.tolist()
    # Alone, 0.0 and 1.0 look like labels.
    for row in table["a"].idxmin(), table["a"].idxmax(), is_abstention.idxmax():
        assert model.predict(table.loc[[row]]).tolist() == [expected[row]]


def save_column_models(table):
    """Save a tree for each of the columns a and b, in directories of those names."""
    for name in "ab":
        tree = DecisionTreeClassifier().fit(table[[name]], table[name])
        mlflow.sklearn.save_model(
            tree, name, pip_requirements=[], serialization_format="cloudpickle"
        )


@pytest.fixture
def flags():
    return pd.DataFrame({"a": [1, 0, 0] * 20, "b": [0, 1, 0] * 20, "y": [1, 1, 0] * 20})


def test_a_model_whose_decisions_differ_from_the_plan_is_rejected(workspace, flags):
    save_column_models(flags)
    plan = mars.compare(flags["y"], flags[["a", "b"]]).combine(miss_cost=1)
    with pytest.raises(mars.MarsError, match="differ from the plan's on 20 of 60 rows") as error:
        mars.log_plan(plan, models={"a": "a", "b": "a"}, data=flags)
    assert not error.value.fixes  # Skipping the verification would log a wrong model.
    with pytest.raises(mars.MarsError, match="data must hold the 60 rows"):
        mars.log_plan(plan, models={"a": "a", "b": "b"}, data=flags[:30])
    with pytest.raises(mars.MarsError, match="verify_rows must be an integer"):
        mars.log_plan(plan, verify_rows=-1)
    assert not workspace.search_runs("plan")
    assert pickle.loads(pickle.dumps(plan)).fitted_predictions is None


def test_the_evaluated_file_is_used_only_while_it_is_unchanged(workspace, flags):
    save_column_models(flags)
    flags.to_csv("flags.csv", index=False)
    workspace.run("evaluate", "flags.csv", "--target=y", "--model=./a", "--model=./b")
    Path("flags.csv").rename("moved.csv")
    flags.assign(a=1 - flags["a"]).to_csv("flags.csv", index=False)
    assert "To verify it, pass --data TABLE" in workspace.run("combine", "--miss-cost=1")
    output = workspace.run("combine", "--miss-cost=1", "--data=moved.csv", "--verify-rows=7")
    assert "Verified on 7 of the 60 evaluated rows of moved.csv" in output
    mars.log_plan(mars.Plan.load("mars-plan/plan.json"), data="moved.csv")
    counts = [run.data.params["plan.verified_rows"] for run in workspace.search_runs("plan")]
    assert counts == ["60", "7", "0"]


def test_cross_validated_members_are_verified_with_their_final_models(workspace):
    generate_payments(400).to_csv("payments.csv", index=False)
    workspace.run("train", "dataset=payments.csv", "classifiers=dt,nb", "split=cv", "compare=false")
    assert "Verified on 400 of the 400" in workspace.run("combine", "--miss-cost=3")


def test_a_member_that_crashes_on_loading_is_named(workspace, flags):
    class Crashing(mlflow.pyfunc.PythonModel):
        def load_context(self, context):
            os._exit(7)

        def predict(self, context, model_input: pd.DataFrame, params=None):
            return model_input["b"]

    save_column_models(flags)
    plan = mars.compare(flags["y"], flags[["a", "b"]]).combine(miss_cost=1)
    with pytest.raises(mars.MarsError, match='"b" cannot be used: it crashed'):
        mars.log_plan(plan, models={"a": "a", "b": log_python_model(Crashing(), "b")})


def test_a_plan_inside_a_uv_project_has_no_lock_file(workspace, flags, monkeypatch):
    monkeypatch.delenv("MLFLOW_UV_AUTO_DETECT", raising=False)
    save_column_models(flags)
    Path("pyproject.toml").write_text('[project]\nname = "user"\nversion = "1"\n')
    Path("uv.lock").write_text("version = 1\n")
    plan = mars.compare(flags["y"], flags[["a", "b"]]).combine(miss_cost=1)
    uri = mars.log_plan(plan, models={"a": "a", "b": "b"})
    directory = Path(mlflow.artifacts.download_artifacts(uri, dst_path="downloaded"))
    names = {path.name for path in directory.rglob("*")}
    assert names & {"uv.lock", "pyproject.toml", "MLmodel"} == {"MLmodel"}


def test_documents_that_pandas_parses_as_missing_or_numeric_stay_text(workspace):
    table = pd.DataFrame({"text": ["None", "007", "", "hello"] * 15, "y": [1, 1, 0, 0] * 15})
    table.to_csv("texts.csv", index=False)
    options = {"pip_requirements": [], "serialization_format": "cloudpickle"}
    for name in "ab":
        model = make_pipeline(CountVectorizer(), LogisticRegression())
        mlflow.sklearn.save_model(model.fit(table["text"], table["y"]), name, **options)
    models = ["--model=./a", "--model=./b"]
    workspace.run("evaluate", "texts.csv", "--target=y", "--features=text", *models)
    assert "Verified on 60 of the 60" in workspace.run("combine", "--miss-cost=1")


def test_only_the_notes_on_the_named_classifiers_are_printed(workspace):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=300)
    for name in ("first", "second", "third"):
        y_pred = np.where(rng.random(300) < 0.8, y, 1 - y)
        rows = pd.DataFrame({"id": range(300), "y_true": y, "y_pred": y_pred})
        pd.concat([rows, rows[:1]] if name == "third" else [rows]).to_csv(
            f"{name}.csv", index=False
        )
    files = ["first.csv", "second.csv", "third.csv"]
    assert "Dropped duplicate" in workspace.run("combine", *files, "first", "third")
    assert "Dropped duplicate" not in workspace.run("combine", *files, "first", "second")

    for name in ("first", "second", "third"):
        rows = pd.read_csv(f"{name}.csv")[:300]
        with mlflow.start_run(run_name=name):
            mars.log_predictions(rows.y_true, rows.y_pred, name=name, ids=rows.id)
    for run in workspace.search_runs("classifier"):
        note = "Rescaled." if run.info.run_name == "first" else "Rounded."
        workspace.client.set_tag(run.info.run_id, "mars.notes", note)
    output = workspace.run("combine", "first", "second")
    assert 'For "second": Rounded.' in output
    assert "third" not in output


def test_only_the_named_runs_must_agree_on_the_positive_class(workspace):
    y_true = np.arange(60) % 2
    for index, (name, positive) in enumerate({"a": 0, "b": 0, "other": 1}.items()):
        y_pred = y_true ^ (np.arange(60) % 7 == index)
        mars.log_predictions(y_true, y_pred, name=name, positive=positive)
    workspace.run("combine", "a", "b", "--miss-cost=1")
    assert mars.Plan.load("mars-plan/plan.json").positive == "0"
