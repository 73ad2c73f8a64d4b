"""The stored model through MLflow's own loading and scoring server, and among scikit-learn's."""

import json
from io import StringIO

import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow.pyfunc import scoring_server
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer, roc_auc_score
from sklearn.model_selection import FixedThresholdClassifier

from mars_mlflow.tracking.model_saving import save_classifier

CSV, JSON = "text/csv", "application/json"


@pytest.fixture
def ambiguous_table(table):
    """Columns whose type, for pandas, depends on which rows are there."""
    n = table.index
    return table.assign(
        x3=[("", "ask me")[i // 40 % 2] if i % 40 == 0 else str(i % 17 + i % 2) for i in n],
        dept=np.where(n % 30 == 0, "2A", np.where(table.label == "sick", "01", "02")),
        member=np.take(["TRUE", "FALSE", "TRUE", "FALSE", ""], n % 5),
        seen=pd.date_range("2024-01-01", periods=240).strftime("%d/%m/%Y"),
    ).rename(columns={"x2": " x2"})


@pytest.fixture
def load(tmp_path):
    def load(problem, trained):
        inputs = {"columns": problem.dataset.column_aliases, "classes": trained.model.classes_}
        save_classifier(trained.model, tmp_path / "saved", requirements=[], **inputs)
        return mlflow.pyfunc.load_model(str(tmp_path / "saved"))

    return load


def invoke_endpoint(model, body, kind):
    body = body if kind == CSV else json.dumps(body)
    response = scoring_server.invocations(body, kind, model, model.metadata.get_input_schema())
    return json.loads(response.response)["predictions"]


def test_a_row_gets_its_logged_score_however_it_arrives(make_problem, fit, load, ambiguous_table):
    problem = make_problem(ambiguous_table)
    trained = fit(problem, "lr")
    trained.model.predict = lambda X: trained.model.predict_proba(X)[
        :, 0
    ]  # Scores are more sensitive than labels.
    model, raw_rows = load(problem, trained), ambiguous_table.iloc[problem.test_indices]
    for batch in (slice(None), slice(0, 1), slice(1, 2), slice(2, 9)):
        text = raw_rows.iloc[batch].to_csv(index=False)
        typed = pd.read_csv(StringIO(text))
        records = json.loads(typed.to_json(orient="records"))
        responses = [
            model.predict(typed),
            model.predict(typed.convert_dtypes()),
            model.predict(pd.read_csv(StringIO(text), dtype="category")),
            model.predict(typed.assign(seen=pd.to_datetime(typed.seen, dayfirst=True))),
            invoke_endpoint(model, text, CSV),
            invoke_endpoint(model, {"dataframe_records": records}, JSON),
            invoke_endpoint(
                model, {"dataframe_split": json.loads(typed.to_json(orient="split"))}, JSON
            ),
            invoke_endpoint(model, {"instances": records}, JSON),
            invoke_endpoint(model, {"inputs": records}, JSON),
            invoke_endpoint(
                model, {"inputs": raw_rows.iloc[batch].astype(str).to_dict("list")}, JSON
            ),
        ]
        for response in responses:
            np.testing.assert_allclose(response, trained.rows.scores["sick"][batch])


@pytest.mark.parametrize(
    ("column", "cell"), [("x1", "abc"), ("x3", "ask you"), ("seen", "3/4/24"), ("seen", 1704067200)]
)
def test_an_unparsable_value_raises_with_its_column_name(
    make_problem, fit, ambiguous_table, column, cell
):
    model = fit(make_problem(ambiguous_table), "nb").model
    with pytest.raises(ValueError, match=f'Column "{column}": "{cell}" in row 1'):
        model.predict(ambiguous_table.head(1).assign(**{column: cell}))


def test_the_endpoint_returns_400_with_the_column_name(make_problem, fit, load, table):
    problem, body = make_problem(table), {"dataframe_records": [{"x1": 1, "x2": "abc", "x3": 3}]}
    with pytest.raises(mlflow.MlflowException) as error:
        invoke_endpoint(load(problem, fit(problem, "nb")), body, JSON)
    assert error.value.get_http_status_code() == 400
    assert 'Column "x2"' in error.value.message


def test_thousands_that_pandas_took_for_fractions_are_an_error(make_problem, fit, table):
    prices = (table.x1 * 400 + 2000).round()
    raw_rows = table.assign(x1=[f"{x:,.2f}".translate({44: ".", 46: ","}) for x in prices])
    model = fit(make_problem(raw_rows), "lr").model
    mixed = raw_rows.head(2).astype({"x1": object}).assign(x1=[prices[0], raw_rows.x1[1]])
    for rows in (table.assign(x1=prices).head(2), mixed):
        np.testing.assert_allclose(model.predict_proba(rows), model.predict_proba(raw_rows.head(2)))
    with pytest.raises(ValueError, match=r'"x1": "2\.051" .* decimals or thousands'):
        model.predict(table.head(1).assign(x1=2.051))


@pytest.mark.parametrize("code", ["lr", "svm"])
@pytest.mark.parametrize("labels", [("sick", "well"), ("10", "9+"), ("9", "10+")])
def test_it_is_a_scikit_learn_classifier(make_problem, fit, table, code, labels):
    y = pd.Series(np.where(table.label == "sick", *labels))
    model = fit(make_problem(table.assign(label=y)), code).model
    assert is_classifier(model)
    assert get_scorer("roc_auc")(model, table, y) > 0.9
    assert model.score(table, y) > 0.85
    thresholded = FixedThresholdClassifier(model, threshold=-99 if code == "svm" else 0.0).fit(
        table, y
    )
    assert set(thresholded.predict(table)) == {max(labels)}
    assert roc_auc_score(y, thresholded.decision_function(table)) > 0.9


def test_was_trained_on_matches_the_training_rows(make_problem, fit, ambiguous_table):
    ambiguous_table["x1"] = np.random.default_rng(0).normal(size=240)  # All seventeen digits.
    problem = make_problem(ambiguous_table)
    is_training = fit(problem, "nb").model.was_trained_on(pd.read_csv(problem.source).iloc[:, ::-1])
    assert np.flatnonzero(is_training).tolist() == problem.folds[0].train.tolist()


def test_was_trained_on_matches_rounded_training_rows(make_problem, fit, table):
    problem = make_problem(table)
    is_training = fit(problem, "nb").model.was_trained_on(table.round(2).astype({"x1": "float32"}))
    assert np.flatnonzero(is_training).tolist() == problem.folds[0].train.tolist()


def test_was_trained_on_ignores_frequent_rows(make_problem, fit, table):
    coarse = table[["label"]].assign(high=table.x1 > 0)
    assert not fit(make_problem(coarse), "nb").model.was_trained_on(coarse).any()


def test_it_is_listed_by_name_with_a_signature_and_is_trained_again_once_deleted(workspace):
    arguments = (
        "train",
        "dataset=wine.csv",
        "classifiers=dt",
        "models.dt.max_depth=2",
        "compare=false",
    )
    workspace.run(*arguments)
    (run,), (listed,) = (
        workspace.search_runs("classifier"),
        workspace.client.search_logged_models(["0"]),
    )
    assert (listed.name, listed.params) == ("dt(max_depth=2)", run.data.params)
    assert {metric.key: metric.value for metric in listed.metrics} == run.data.metrics
    signature = mlflow.models.get_model_info(f"runs:/{run.info.run_id}/model").signature
    assert (len(signature.inputs.required_input_names()), len(signature.outputs)) == (11, 1)

    workspace.client.delete_logged_model(listed.model_id)
    assert ": trained in" in workspace.run(*arguments)
    assert ": reused" in workspace.run(*arguments)
