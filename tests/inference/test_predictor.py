"""Every kind of model gives its own predictions, whatever the order and types of the columns."""

from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC

from mars_mlflow.runtime.inference.model_columns import IncompatibleModelError
from mars_mlflow.runtime.inference.predictor import Predictor

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(300, 3)), columns=["fixed acid", "b", "c"])
Y = (X["fixed acid"] + X.b / 2 + RANDOM.normal(size=300) / 2 > 0).astype(int)
Y_MULTICLASS = np.digitize(X["fixed acid"], [-0.5, 0.5])
SHUFFLED = X.iloc[:, ::-1].assign(other="x")


class ConstantModel:
    def __init__(self, output):
        self.predict = lambda rows: output


def interpret_constant(output):
    return Predictor(ConstantModel(output)).predict(X[:2])


def test_labels_come_from_predict_where_a_threshold_was_tuned():
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.9).fit(X, Y)
    result = Predictor(model).predict(SHUFFLED)
    assert result.labels.tolist() == model.predict(X).tolist()
    assert result.labels.sum() < (result.scores["1"] > 0.5).sum()


def test_decision_values_are_scores_unless_they_are_for_pairs_of_classes():
    model = SVC().fit(X, Y)
    assert Predictor(model).predict(X).scores["1"] == pytest.approx(model.decision_function(X))
    assert not Predictor(SVC(decision_function_shape="ovo").fit(X, Y_MULTICLASS)).predict(X).scores


@pytest.mark.parametrize("objective", ["binary:logistic", "binary:logitraw", "multi:softmax"])
def test_an_xgboost_booster_gives_probabilities_whatever_its_objective(objective):
    xgboost = pytest.importorskip("xgboost")
    multiclass_params = {"num_class": 3} if "multi" in objective else {}
    rows = xgboost.DMatrix(X, Y_MULTICLASS if multiclass_params else Y)
    booster = xgboost.train({"objective": objective, "nthread": 1, **multiclass_params}, rows, 5)
    margin = booster.predict(rows, output_margin=True)
    result = Predictor(booster).predict(SHUFFLED)
    assert (
        result.labels.astype(int).tolist()
        == (margin.argmax(1) if multiclass_params else margin > 0).tolist()
    )
    assert sum(result.scores.values()) == pytest.approx(1)


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_boosters_receive_category_columns_in_any_batch(library):
    module = pytest.importorskip(library)
    untyped = X.assign(
        town=np.where(Y, "b", RANDOM.choice(["a", "c"], 300)), shop=Y_MULTICLASS * 10 + 10
    )
    typed = untyped.astype({"town": "category", "shop": "category"})
    if library == "lightgbm":
        trained = module.train(
            {"objective": "binary", "verbose": -1, "n_jobs": 1}, module.Dataset(typed, Y), 5
        )
        model, expected = (
            module.Booster(model_str=trained.model_to_string()),
            trained.predict(typed),
        )
    else:
        model = module.XGBClassifier(n_estimators=5, enable_categorical=True, n_jobs=1).fit(
            typed, Y
        )
        expected = model.predict_proba(typed)[:, 1]
    batches = [(rows, rows[[]]) for _, rows in untyped.iloc[:, ::-1].groupby("town")]
    order = np.concatenate([rows.index for rows, _ in batches])
    assert Predictor(model).predict_batches(batches).scores["1"] == pytest.approx(expected[order])


@pytest.mark.parametrize(
    ("output", "labels", "scores"),
    [
        (["no", "yes"], ["no", "yes"], {}),
        (np.array([1.0, 0.0]), [1, 0], {}),
        (pd.Series([0.25, 0.75]), [0, 1], {"0": [0.75, 0.25], "1": [0.25, 0.75]}),
        (np.array([[0.9, 0.1], [0.2, 0.8]]), ["0", "1"], {"0": [0.9, 0.2], "1": [0.1, 0.8]}),
        ({"proba_a": [1, 0.2], "proba_b": [0, 0.8]}, ["a", "b"], {"a": [1, 0.2], "b": [0, 0.8]}),
        (
            [{"label": "a", "score": 0.9}, {"label": "b", "score": 0.6}],
            ["a", "b"],
            {None: [0.9, 0.6]},
        ),
        (
            pd.DataFrame({"id": [7, 8], "prediction": [1, 0], "p_1": [0.7, 0.1]}),
            [1, 0],
            {"1": [0.7, 0.1]},
        ),
        (
            [{"label": "a", "probabilities": {"a": 0.6, "b": 0.4}}] * 2,
            ["a", "a"],
            {"a": [0.6] * 2, "b": [0.4] * 2},
        ),
    ],
)
def test_labels_and_scores_are_separated_in_any_output(output, labels, scores):
    result = interpret_constant(output)
    assert result.labels.tolist() == labels
    assert {label: x.tolist() for label, x in result.scores.items()} == scores


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        ([1], "returned 1 predictions for 2 rows"),
        ({"first": ["a", "b"], "second": ["a", "b"]}, "label column is ambiguous"),
    ],
)
def test_an_output_without_one_label_per_row_is_rejected(output, reason):
    with pytest.raises(IncompatibleModelError, match=reason):
        interpret_constant(output)


def test_without_a_signature_the_encoder_determines_text_columns():
    raw_text = X.assign(shop=np.where(Y, "01", "02"))
    encoder = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder())
    columns = make_column_transformer((encoder, ["shop"]), remainder="passthrough")
    model = make_pipeline(columns, LogisticRegression()).fit(raw_text, Y)
    result = Predictor(model).predict_batches(
        [(raw_text.astype({"shop": int}), raw_text[["shop"]])]
    )
    assert result.labels.tolist() == model.predict(raw_text).tolist()


def test_a_regressor_and_a_missing_column_are_rejected():
    with pytest.raises(IncompatibleModelError, match="neither labels nor probabilities"):
        Predictor(LinearRegression().fit(X, X.b)).predict(X)
    with pytest.raises(IncompatibleModelError, match='missing its input columns "b"'):
        Predictor(LogisticRegression().fit(X, Y)).predict(X.drop(columns="b"))


def test_a_model_without_names_gets_the_listed_features_in_order():
    model = LogisticRegression().fit(X.to_numpy(), Y)
    result = Predictor(model, features=list(X)).predict(SHUFFLED)
    assert result.labels.tolist() == model.predict(X.to_numpy()).tolist()
    with pytest.raises(IncompatibleModelError, match="3 unnamed columns, not 4"):
        Predictor(model).predict(SHUFFLED)


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("keras"), reason="needs the extra cnn")
def test_a_network_s_logits_become_probabilities(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    import keras

    layers = [keras.Input((3, 1)), keras.layers.Flatten(), keras.layers.Dense(1)]
    network = keras.Sequential(layers)
    network.compile(loss=keras.losses.BinaryCrossentropy(from_logits=True))
    logits = np.ravel(network(X.to_numpy("float32")[..., None]))
    result = Predictor(network).predict(X)
    assert result.scores["1"] == pytest.approx(1 / (1 + np.exp(-logits)), abs=1e-6)


def test_reordered_output_is_restored_to_input_order():
    class Sorting:
        def predict(self, rows):
            return rows.sort_values("b").b > 0

    assert Predictor(Sorting()).predict(X[::-1]).labels.tolist() == (X.b[::-1] > 0).tolist()
