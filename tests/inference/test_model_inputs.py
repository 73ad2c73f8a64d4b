"""A model receives the input that it was trained on, or is rejected with the option that helps."""

import mlflow
import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import VotingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import mars_mlflow as mars
from mars_mlflow.inference.failures import get_result
from mars_mlflow.inference.inputs import save_tables
from mars_mlflow.io.datasets.holdout import read_holdout
from mars_mlflow.runtime.inference.predictor import Predictor
from mars_mlflow.runtime.inference.worker import call_with_model, predict_batches, read_batches
from tests.inference.saved_models import save_and_load

RANDOM = np.random.default_rng(1)
X = pd.DataFrame(RANDOM.normal(size=(240, 2)).round(2), columns=["speed", "angle"])
Y = (X.speed - X.angle / 2 > 0.3).astype(int)
TEXTS = pd.Series(np.where(Y, "late again", RANDOM.choice(["on time", "None"], 240)), name="body")


@pytest.fixture
def predict_csv(tmp_path):
    """Return a function that runs a model on a table saved as CSV, as `evaluate` does."""

    def predict(model, table, features=None):
        table.assign(y=Y).to_csv(tmp_path / "table.csv", index=False)
        holdout = read_holdout(tmp_path / "table.csv", target="y")
        options = {"features": features or list(holdout.features), "threshold": 0.5}
        batches = iter([(holdout.parsed, holdout.written)])
        options["infer_features"] = not features
        return get_result(call_with_model(predict_batches, lambda: model, batches, options))

    return predict


def get_scores(reply, label="1"):
    return np.frombuffer(reply["scores"][label])


def get_fix_options(predict, *arguments):
    with pytest.raises(mars.MarsError) as error:
        predict(*arguments)
    return error.value.fixes[0].options


class Wrapper(mlflow.pyfunc.PythonModel):
    def __init__(self, function, estimator=None):
        self.function, self.estimator = function, estimator

    def predict(self, context, model_input: pd.DataFrame, params=None):
        return self.function(model_input)


@pytest.mark.parametrize("kind", ["None", "NaN", "empty string", "imputer", "wrapper"])
def test_missing_categories_are_represented_as_in_training(kind, predict_csv, tmp_path):
    marker = {"NaN": np.nan, "empty string": ""}.get(kind)
    table = X.assign(lane=pd.Series([marker if y else "left" for y in Y], dtype=object))
    imputers = [SimpleImputer(missing_values=None, strategy="constant")] * (kind == "imputer")
    encoder = make_pipeline(*imputers, OneHotEncoder(handle_unknown="ignore"))
    pipeline = make_pipeline(make_column_transformer((encoder, ["lane"])), LogisticRegression())
    expected = pipeline.fit(table, Y).predict_proba(table)[:, 1]
    model = pipeline
    if kind == "wrapper":
        wrapper = Wrapper(lambda rows: pipeline.predict_proba(rows)[:, 1], pipeline)
        model = save_and_load(mlflow.pyfunc, tmp_path, python_model=wrapper)
    assert get_scores(predict_csv(model, table)) == pytest.approx(expected)
    with_none = table.assign(lane=table.lane.where(Y == 0, None))
    assert Predictor(model).predict(with_none).scores["1"] == pytest.approx(expected)


def test_none_and_nan_in_a_dataframe_reach_a_worker_unchanged(tmp_path):
    lanes = pd.Series([None, np.nan, "left"] * 80, dtype=object)
    holdout = read_holdout(X.assign(lane=lanes, y=Y), target="y")
    files = save_tables(holdout.parsed, holdout.written, tmp_path, portable=False)
    ((parsed, _),) = read_batches(*map(str, files.paths))
    assert list(map(repr, parsed.lane)) == list(map(repr, lanes))


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
@pytest.mark.parametrize("wrapper", ["calibrator", "vote", "column transformer"])
def test_a_wrapped_booster_receives_category_columns(library, wrapper, predict_csv):
    module = pytest.importorskip(library)
    if library == "lightgbm":
        booster = module.LGBMClassifier(n_estimators=3, verbose=-1, n_jobs=1)
    else:
        booster = module.XGBClassifier(n_estimators=3, enable_categorical=True, n_jobs=1)
    scaler = make_column_transformer((StandardScaler(), ["angle"]), remainder="passthrough")
    model = {
        "calibrator": CalibratedClassifierCV(booster, cv=2),
        "vote": VotingClassifier([("only", booster)], voting="soft"),
        "column transformer": make_pipeline(scaler.set_output(transform="pandas"), booster),
    }[wrapper]
    table = X[["angle"]].assign(depot=pd.Categorical(np.where(Y, "07", "7")))
    expected = model.fit(table, Y).predict_proba(table)[:, 1]
    assert get_scores(predict_csv(model, table.iloc[:, ::-1])) == pytest.approx(expected)


@pytest.mark.parametrize("example", [TEXTS, TEXTS.rename(None), TEXTS.to_numpy(str), None])
def test_a_text_pipeline_receives_its_texts_under_any_signature(example, predict_csv, tmp_path):
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression())
    search = GridSearchCV(pipeline, {"logisticregression__tol": [1e-4]}, cv=2).fit(TEXTS, Y)
    signature = example is not None and mlflow.models.infer_signature(example)
    model = save_and_load(
        mlflow.sklearn, tmp_path, search, signature=signature, serialization_format="cloudpickle"
    )
    texts = pd.Series(["", *TEXTS[1:]])
    reply = predict_csv(model, X.assign(ticket_id=[f"t{i}" for i in X.index], body=texts))
    assert get_scores(reply) == pytest.approx(search.predict_proba(texts)[:, 1])


def test_an_estimator_fitted_on_an_array_needs_the_column_order(predict_csv):
    model = LogisticRegression().fit(X.to_numpy(), Y)
    expected = model.predict_proba(X.to_numpy())[:, 1]
    assert get_fix_options(predict_csv, model, X) == {"features": ["speed", "angle"]}
    assert get_scores(predict_csv(model, X.iloc[:, ::-1], list(X))) == pytest.approx(expected)
    numbered = X.set_axis(["x1", "x2"], axis=1)
    assert get_scores(predict_csv(model, numbered)) == pytest.approx(expected)
    assert "features" in get_fix_options(predict_csv, model, numbered.iloc[:, ::-1])
    result = mars.evaluate(
        {"a": model, "b": LogisticRegression(tol=0.1).fit(X.to_numpy(), Y)},
        X.to_numpy(),
        target=Y.to_numpy(),
        log=False,
    )
    assert result.summary.true_positives["a"] == (Y & (expected > 0.5)).sum()


@pytest.mark.parametrize(
    "function",
    [
        lambda rows: rows.to_numpy()[:, 0] > 0,
        lambda rows: rows.to_numpy()[:, 0] > 99,
        lambda rows: rows.assign(speed=rows["speed"] * 2).to_numpy()[:, 0] > 0,
    ],
    ids=["ignores names", "predicts one class", "uses names and positions"],
)
def test_a_positional_pyfunc_without_a_signature_is_detected(function, predict_csv, tmp_path):
    model = save_and_load(mlflow.pyfunc, tmp_path, python_model=Wrapper(function))
    assert get_fix_options(predict_csv, model, X) == {"features": ["speed", "angle"]}


def test_the_name_of_a_tensor_is_not_a_column_name(predict_csv, tmp_path):
    class Network(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input, params=None):
            return 1 / (1 + np.exp(-model_input["input"][:, 0]))

    signature = mlflow.models.infer_signature({"input": X.to_numpy()})
    model = save_and_load(mlflow.pyfunc, tmp_path, python_model=Network(), signature=signature)
    assert get_fix_options(predict_csv, model, X) == {"features": ["speed", "angle"]}
    expected = 1 / (1 + np.exp(-X.speed.to_numpy()))
    assert get_scores(predict_csv(model, X.iloc[:, ::-1], list(X))) == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("has_signature", [False, True])
def test_a_pytorch_network_needs_the_column_order(has_signature, predict_csv, tmp_path):
    torch = pytest.importorskip("torch")
    network = torch.nn.Linear(2, 1)
    network.load_state_dict({"weight": torch.tensor([[4.0, -2.0]]), "bias": torch.tensor([-1.0])})
    model = save_and_load(
        mlflow.pytorch,
        tmp_path,
        network,
        signature=has_signature and mlflow.models.infer_signature(X.to_numpy("float32")),
        serialization_format="pickle",
    )
    assert "features" in get_fix_options(predict_csv, model, X.iloc[:, ::-1])
    reply = predict_csv(model, X.iloc[:, ::-1], list(X))
    expected = 1 / (1 + np.exp(1 - 4 * X.speed + 2 * X.angle))
    assert get_scores(reply) == pytest.approx(expected.to_numpy(), abs=1e-5)
    assert reply["logits"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_transformers_classifier_needs_an_unambiguous_text_column(predict_csv, tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "late", "again", "on", "time", "none"]
    tokenizer = transformers.BertTokenizer(vocab={word: i for i, word in enumerate(words)})
    config = transformers.BertConfig(
        vocab_size=len(words),
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        initializer_range=0.5,
    )
    torch.manual_seed(0)
    network = transformers.BertForSequenceClassification(config).eval()
    pipeline = transformers.pipeline("text-classification", network, tokenizer=tokenizer)
    model = save_and_load(mlflow.transformers, tmp_path, pipeline)
    by_text = {text: pipeline(text)[0]["score"] for text in set(TEXTS)}
    assert np.diff(sorted(by_text.values())).min() > 1e-4
    expected = pytest.approx(TEXTS.map(by_text).to_numpy(), abs=1e-5)

    table = X.assign(subject="on time", body=TEXTS)
    assert "features" in get_fix_options(predict_csv, model, table)
    assert get_scores(predict_csv(model, table, ["body"]), None) == expected
    reply = predict_csv(model, table.drop(columns="subject"))
    assert (reply["features"], get_scores(reply, None)) == (["body"], expected)
    assert reply["score_kind"] == "confidence"
