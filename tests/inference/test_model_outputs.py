"""The recorded labels are those of the served pyfunc, with scores wherever the model has any."""

import mlflow
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.tree import DecisionTreeClassifier

import mars_mlflow as mars
from mars_mlflow.runtime.inference.outputs import ScoreScaleError
from mars_mlflow.runtime.inference.predictor import Predictor
from tests.inference.saved_models import save_and_load

RANDOM = np.random.default_rng(2)
X = pd.DataFrame(RANDOM.normal(size=(300, 2)), columns=["speed", "angle"])
Y = (X.speed + RANDOM.normal(size=300) > 0.4).astype(int)
LINEAR = LogisticRegression().fit(X, Y)


class Function:
    def __init__(self, predict):
        self.predict = predict


def compute_logistic_gradients(labels, margins):
    probabilities = expit(margins)
    return probabilities - labels, probabilities * (1 - probabilities)


def test_an_early_stopped_booster_predicts_as_served_with_a_note(tmp_path):
    xgboost = pytest.importorskip("xgboost")
    booster = xgboost.train(
        {"objective": "binary:logistic", "eta": 1, "nthread": 1},
        xgboost.DMatrix(X[:200], Y[:200]),
        30,
        evals=[(xgboost.DMatrix(X[200:], Y[200:]), "validation")],
        early_stopping_rounds=10,
        verbose_eval=False,
    )
    model = save_and_load(mlflow.xgboost, tmp_path, booster)
    predictor = Predictor(model)
    assert predictor.predict(X).scores["1"] == pytest.approx(model.predict(X))
    (note,) = predictor.notes
    assert f"booster[:{booster.best_iteration + 1}]" in note
    assert not Predictor(booster[: booster.best_iteration + 1]).notes


@pytest.mark.parametrize("interface", ["booster", "scikit-learn"])
@pytest.mark.filterwarnings("ignore:.*gblinear. is deprecated")
def test_a_linear_xgboost_model_gives_probabilities(interface, tmp_path):
    xgboost = pytest.importorskip("xgboost")
    estimator = xgboost.XGBClassifier(booster="gblinear", n_estimators=3, n_jobs=1).fit(X, Y)
    saved = estimator.get_booster() if interface == "booster" else estimator
    predictor = Predictor(save_and_load(mlflow.xgboost, tmp_path, saved))
    scores = predictor.predict(X.iloc[:, ::-1]).scores["1"]
    assert scores == pytest.approx(estimator.predict_proba(X)[:, 1])
    assert not predictor.notes


def test_margins_of_a_custom_objective_are_logits_in_any_batch(tmp_path):
    lightgbm = pytest.importorskip("lightgbm")
    estimator = lightgbm.LGBMClassifier(
        objective=compute_logistic_gradients, n_estimators=5, verbose=-1, n_jobs=1
    )
    booster = lightgbm.Booster(model_str=estimator.fit(X, Y).booster_.model_to_string())
    margins = booster.predict(X)
    predictor = Predictor(save_and_load(mlflow.lightgbm, tmp_path, booster))
    assert predictor.predict(X).labels.tolist() == (margins > 0).tolist()
    assert set(predictor.predict(X[(margins > 0) & (margins < 0.5)]).labels) == {1}
    assert not predictor.notes


def test_undeclared_logits_are_inferred_once_and_ambiguous_numbers_are_rejected():
    model = Function(lambda rows: rows.speed * 3)
    output = Predictor(model).predict(X)
    assert (output.logits, output.labels.tolist()) == (True, (X.speed > 0).tolist())
    small_logits = X[X.speed.between(0, 0.1)]
    assert set(Predictor(model, logits=True).predict(small_logits).labels) == {1}

    regression = Function(lambda rows: 0.4 + rows.speed / 4)
    with pytest.raises(ScoreScaleError):
        Predictor(regression).predict(X)
    labels = Predictor(regression, threshold=0).predict(X).labels
    assert labels.tolist() == (X.speed > -1.6).tolist()


def test_the_pyfunc_prevails_where_its_labels_differ_from_the_raw_model(tmp_path):
    (tmp_path / "strict_loader.py").write_text(
        "import pickle, pathlib\n"
        "class Strict:\n"
        "    def __init__(self, model): self.model = model\n"
        "    def get_raw_model(self): return self.model\n"
        "    def predict(self, rows): return (self.model.predict_proba(rows)[:, 1] > 0.8) * 1\n"
        "def _load_pyfunc(path): return Strict(pickle.loads(pathlib.Path(path).read_bytes()))\n"
    )
    pd.to_pickle(LINEAR, tmp_path / "linear.pkl")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        options = {"loader_module": "strict_loader", "data_path": str(tmp_path / "linear.pkl")}
        predictor = Predictor(save_and_load(mlflow.pyfunc, tmp_path, **options))
    output = predictor.predict_batches([(rows, rows[[]]) for rows in (X[:200], X[200:])])
    expected = LINEAR.predict_proba(X)[:, 1]
    assert output.labels.tolist() == (expected > 0.8).tolist()
    assert output.scores["1"] == pytest.approx(expected)
    assert len(predictor.notes) == 1


@pytest.mark.parametrize("classes", [[0, 1], ["on time", "late"], ["c", "a", "b"]])
def test_predict_proba_of_a_python_model_gives_its_scores(classes, tmp_path):
    class Wrapper(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input: pd.DataFrame, params=None):
            return self.estimator.predict(model_input)

        def predict_proba(self, context, model_input):
            return self.estimator.predict_proba(model_input)

    labels = np.array(classes)[Y + (len(classes) - 2) * Y * (X.angle > 0)]
    wrapper = Wrapper()
    wrapper.estimator = LogisticRegression().fit(X, labels)
    model = save_and_load(mlflow.pyfunc, tmp_path, python_model=wrapper)
    models = {"wrapped": model, "unwrapped": wrapper.estimator}
    result = mars.evaluate(models, X, target=labels, positive=classes[1], log=False)
    index = list(wrapper.estimator.classes_).index(classes[1])
    expected = roc_auc_score(labels == classes[1], wrapper.estimator.predict_proba(X)[:, index])
    assert result.summary.roc_auc["wrapped"] == pytest.approx(expected)


def test_a_confidence_is_converted_even_where_the_predicted_classes_do_not_overlap():
    probabilities = np.where(X.speed > 0, 0.99 + X.speed / 1000, 0.2 + X.speed / 100)
    labels = (probabilities > 0.5).astype(int)
    output = {"label": labels, "confidence": np.maximum(probabilities, 1 - probabilities)}
    models = {"confident": Function(lambda rows: output), "linear": LINEAR}
    result = mars.evaluate(models, X, target=Y.to_numpy(), features=list(X), log=False)
    assert result.summary.roc_auc["confident"] == pytest.approx(roc_auc_score(Y, probabilities))


def test_a_failing_predict_proba_drops_only_the_scores():
    model = Function(LINEAR.predict)
    model.predict_proba = lambda rows: 1 / 0
    predictor = Predictor(model)
    output = predictor.predict(X)
    assert (output.labels.tolist(), output.scores) == (LINEAR.predict(X).tolist(), {})
    assert "ZeroDivisionError" in predictor.notes[0]


@pytest.mark.parametrize(
    ("label", "options", "column"),
    [
        (1, {}, "true_positives"),
        (0, {}, "false_positives"),
        ("Yes", {"labels": {0: "No", 1: "Yes"}}, "true_positives"),
        ("No", {"labels": {0: "No", 1: "Yes"}, "positive": "Yes"}, "false_positives"),
    ],
)
def test_a_holdout_may_have_a_single_class(label, options, column):
    models = {"linear": LINEAR, "tree": DecisionTreeClassifier(max_depth=1).fit(X, Y)}
    result = mars.evaluate(models, X.assign(y=label), target="y", log=False, **options)
    expected = {name: model.predict(X).sum() for name, model in models.items()}
    assert result.summary[column].to_dict() == expected


def test_a_single_class_that_may_be_the_negative_one_needs_positive():
    with pytest.raises(mars.MarsError) as error:
        mars.evaluate([LINEAR], X.assign(y="on time"), target="y", log=False)
    assert "positive" in error.value.fixes[0].options


@pytest.mark.slow
def test_a_served_plan_reads_logits_and_wrapper_scores_in_any_batch(workspace):
    class Member(mlflow.pyfunc.PythonModel):
        def __init__(self, column):
            self.column = column

        def predict(self, context, model_input: pd.DataFrame, params=None):
            logits = model_input[self.column].to_numpy()
            return logits if self.column == "a" else (logits > 0).astype(int)

        def predict_proba(self, model_input):
            return expit(np.outer(model_input[self.column], [-1, 1]))

    random = np.random.default_rng(0)
    truth = (random.random(1_000) < 0.3).astype(int)
    table = pd.DataFrame({name: random.normal(2 * truth - 1) * 2 for name in "ab"})
    for name in "ab":
        mlflow.pyfunc.save_model(name, python_model=Member(name), pip_requirements=[])
    plan = mars.evaluate({"a": "./a", "b": "./b"}, table, target=truth).combine(miss_cost=2)
    assert sorted(plan.members) == ["a", "b"]
    model = mlflow.pyfunc.load_model(mars.log_plan(plan))
    expected = np.asarray(plan.predict(expit(table)))
    assert model.predict(table).tolist() == expected.tolist()
    looks_like_probability = table.a.between(0, 1).to_numpy()
    served = model.predict(table[looks_like_probability])
    assert served.tolist() == expected[looks_like_probability].tolist()
