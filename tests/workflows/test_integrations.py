import mlflow
import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.datasets import make_classification
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import mars_mlflow as mars

FOLDS = KFold(3)
WEIGHTS = np.random.default_rng(0).uniform(0.1, 5, 240)


def build_problem(classes=(0, 1)):
    """Return shuffled rows, a reference fitted on other rows, and one stored in another order."""
    X, y = make_classification(
        480, 6, n_informative=4, n_classes=len(classes), flip_y=0.2, random_state=0
    )
    X = pd.DataFrame(X, np.random.default_rng(0).permutation(480), list("abcdef"))
    y = pd.Series(np.array(classes)[y], X.index)
    tree = DecisionTreeClassifier(max_depth=2, random_state=0).fit(X[240:][["c", "a"]], y[240:])
    stored = pd.Series(GaussianNB().fit(X[240:], y[240:]).predict(X), X.index).sort_index()
    return X[:240], y[:240], {"tree": tree, "stored": stored}


def compute_expected(model, X, y, references, **options):
    y_pred = {"new": model.predict(X), "tree": references["tree"].predict(X[["c", "a"]])}
    y_pred["stored"] = references["stored"][X.index]
    return mars.compare(y, y_pred, **options).summary.loc["new", ["shinethrough", "occlusion"]]


def build_scorers(references, **options):
    return {
        x: mars.make_scorer(x, references, **options) for x in ("shinethrough", "neg_occlusion")
    }


@pytest.mark.parametrize(
    ("classes", "positive"),
    [((0, 1), None), ((0, 1), 0), (("no", "yes"), None), (("cat", "dog"), "cat"), ("xyz", None)],
)
def test_each_fold_equals_compare(classes, positive):
    X, y, references = build_problem(list(classes))
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    scoring = build_scorers(references, positive=positive) | {"accuracy": "accuracy"}
    result = cross_validate(pipeline, X, y, cv=FOLDS, scoring=scoring, return_estimator=True)
    for fold, (_, rows) in enumerate(FOLDS.split(X)):
        model = result["estimator"][fold]
        expected = compute_expected(
            model, X.iloc[rows], y.iloc[rows], references, positive=positive
        )
        actual = result["test_shinethrough"][fold], -result["test_neg_occlusion"][fold]
        assert actual == tuple(expected)


@pytest.mark.parametrize(
    ("is_routed", "job_count"),
    [(False, 1), (True, 1), pytest.param(True, 2, marks=pytest.mark.slow)],
)
def test_a_grid_search_passes_sample_weights(is_routed, job_count):
    X, y, references = build_problem()
    train, test = next(FOLDS.split(X))
    with sklearn.config_context(enable_metadata_routing=is_routed):
        model = GaussianNB().set_fit_request(sample_weight=True) if is_routed else GaussianNB()
        options = {"scoring": build_scorers(references), "refit": False, "n_jobs": job_count}
        search = sklearn.clone(GridSearchCV(model, {"priors": [None]}, cv=FOLDS, **options))
        results = search.fit(X, y, sample_weight=WEIGHTS).cv_results_
    model = GaussianNB().fit(X.iloc[train], y.iloc[train], WEIGHTS[train])
    expected = compute_expected(
        model, X.iloc[test], y.iloc[test], references, sample_weight=WEIGHTS[test]
    )
    assert -results["split0_test_neg_occlusion"][0] == expected["occlusion"] > 0


@pytest.mark.parametrize(
    ("y_train", "y_test", "reference", "expected"),
    [
        ([0, 0, 1], [0, 0], [0, 1], -1),  # No positives.
        ([0, 0, 1], [1, 1], [0, 0], -1),  # No true positives.
        ([1, 1, 0], [1, 1], [0, 0], 1),
        ("aabc", "aab", "bab", 1 / 3),  # A multiclass fold with two classes.
        ("aabc", "bb", "cc", -1),
    ],
)
def test_a_degenerate_fold_keeps_the_task(y_train, y_test, reference, expected):
    model, y = DummyClassifier().fit([*y_train], [*y_train]), pd.Series([*y_test])
    scorer = mars.make_scorer("shinethrough", {"old": pd.Series([*reference])}, zero_division=-1)
    assert scorer(model, y.to_frame(), y) == expected


def test_a_reference_that_memorized_the_rows_warns():
    X, y, _ = build_problem()
    scorer = mars.make_scorer("shinethrough", {"tree": DecisionTreeClassifier().fit(X, y)})
    with pytest.warns(UserWarning, match="cross_val_predict"):
        assert scorer(GaussianNB().fit(X, y), X, y) == 0


@pytest.mark.parametrize(
    ("score", "reference", "positive", "message"),
    [
        ("occlusion", pd.Series(["cat"] * 2), "cat", "neg_occlusion"),
        ("shinethrough", GaussianNB(), "cat", "not fitted"),
        ("shinethrough", np.array(["cat"] * 2), "cat", "got ndarray"),
        ("shinethrough", pd.Series(["cat"]), "cat", "lacks 1 of the 2 rows"),
        ("shinethrough", pd.Series(["cat"] * 2, [0, 0]), "cat", "duplicates"),
        ("shinethrough", pd.Series(["cat"] * 2), None, "ambiguous"),
        ("shinethrough", pd.Series(["cat"] * 2), "cow", 'no class "cow"'),
    ],
)
def test_invalid_arguments_raise(score, reference, positive, message):
    y = pd.Series(["cat", "dog"])
    with pytest.raises(mars.MarsError, match=message):
        mars.make_scorer(score, {"a": reference}, positive=positive)(
            DummyClassifier().fit(y, y), y, y
        )


@pytest.mark.filterwarnings("ignore:The inplace keyword")  # In MLflow.
def test_mlflow_evaluate_logs_the_scores_of_compare(workspace):
    X, y, references = build_problem(["cat", "dog"])
    model, data = LogisticRegression().fit(X, y), X.assign(label=y)
    metrics = mars.make_mlflow_metrics(references, data=data, targets="label")
    config = {"pos_label": "cat", "sample_weights": WEIGHTS, "log_model_explainability": False}
    options = {"targets": "label", "model_type": "classifier", "extra_metrics": metrics}
    with mlflow.start_run() as run:
        mlflow.models.evaluate(model.predict, data, evaluator_config=config, **options)
        with pytest.raises(mars.MarsError, match="same order"):
            mlflow.models.evaluate(model.predict, data[::-1], **options)
    logged = workspace.client.get_run(run.info.run_id).data.metrics
    expected = compute_expected(model, X, y, references, positive="cat", sample_weight=WEIGHTS)
    assert {name: logged[name] for name in expected.index} == expected.to_dict()
