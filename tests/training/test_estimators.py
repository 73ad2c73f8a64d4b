import sys

import numpy as np
import pytest

from mars_mlflow.errors import MarsError

PIPELINE = """
    from sklearn.decomposition import PCA
    from sklearn.ensemble import ExtraTreesClassifier
    from sklearn.pipeline import Pipeline

    def make(components=2, seed=None):
        trees = ExtraTreesClassifier(10)
        return Pipeline([("pca", PCA(components, random_state=seed + 1)), ("trees", trees)])
"""


def test_a_factory_takes_its_arguments_and_the_seed_and_passes_on_the_rest(write_user_file, build):
    write_user_file("factory.py", PIPELINE)
    params = build("factory.make", seed=7, components=3, trees__max_depth=4).estimator.get_params()
    assert (params["pca__n_components"], params["pca__random_state"]) == (3, 8)
    assert (params["trees__max_depth"], params["trees__random_state"]) == (4, 7)


def test_a_seed_in_the_config_is_preserved(build):
    assert build("rf", seed=7, random_state=3).estimator.random_state == 3


def test_code_that_takes_no_seed_is_repeatable_too(make_problem, fit, write_user_file, table):
    write_user_file(
        "coin.py",
        """
        import random
        import numpy as np

        class Coin:
            def __init__(self): self.bias = random.uniform(0.3, 0.7)
            def fit(self, X, y): pass
            def predict(self, X): return np.random.rand(len(X)) < self.bias
        """,
    )
    problem = make_problem(table)
    first, again, other = (fit(problem, "coin.Coin", seed=x).rows for x in (1, 1, 2))
    assert list(first.y_pred) == list(again.y_pred) != list(other.y_pred)
    assert not first.scores


def test_without_preprocessing_an_estimator_gets_the_parsed_table_and_class_codes(
    make_problem, fit, write_user_file, compute_accuracy, table
):
    write_user_file(
        "rule.py",
        """
        class Rule:
            def fit(self, X, y): self.saw = X.dtypes.astype(str).to_dict(), set(y)
            def predict(self, X): return (X.x1 + X.x2 < 0.3).astype(int)
        """,
    )
    trained = fit(make_problem(table.assign(x3=["a", "b"] * 120)), "rule.Rule", _preprocess_=False)
    assert trained.model.estimator.saw == (
        {"x1": "float64", "x2": "float64", "x3": "str"},
        {0, 1},
    )
    assert compute_accuracy(trained) > 0.85


def test_xgboost_trains_on_text_labels_and_is_pinned(make_problem, fit, compute_accuracy, table):
    xgboost = pytest.importorskip("xgboost")
    table["label"] = np.where(table.x3 > 1, "odd", table.label)
    trained = fit(
        make_problem(table), "xgboost.XGBClassifier", seed=5, n_estimators=20, max_depth=3
    )
    assert compute_accuracy(trained) > 0.75
    assert (trained.model.estimator.max_depth, trained.model.estimator.random_state) == (3, 5)
    pins = trained.classifier.provenance.requirements
    assert any(x.startswith("xgboost") and x.endswith(f"=={xgboost.__version__}") for x in pins)


def test_a_misspelled_xgboost_parameter_is_rejected(build):
    pytest.importorskip("xgboost")
    with pytest.raises(MarsError, match="Did you mean max_depth"):
        build("xgboost.XGBClassifier", max_dept=3)


@pytest.mark.parametrize(
    ("what", "params", "message"),
    [
        ("rf", {"max_dept": 3}, r'models\.rf has no parameter "max_dept". Did you mean max_depth'),
        ("rf", {"max_depth": "deep"}, "'max_depth' parameter .* Got 'deep'"),
        ("rf", {"_preprocess_": "no"}, "must be true or false; got 'no'"),
        ("cnn", {"epochs": 0}, "'epochs' parameter"),
        ("cnn", {"dropout": 20}, "'dropout' parameter"),
        ("factory.make", {"trees__depth": 3}, "Did you mean trees__max_depth"),
        ("factory.make", {"trees__criterion": "ginny"}, "'criterion' parameter .* Got 'ginny'"),
        ("factory.mak", {}, "there is no factory.mak"),
        ("sklearn.tree.Tree", {}, "Check the spelling"),
        ("absent.Model", {}, r"pip install absent.*absent\.py beside"),
        ("broken.Model", {}, "SyntaxError.*broken.py, line 1"),
        ("sklearn.linear_model.Ridge", {}, "not a classifier"),
        ("sklearn.decomposition.PCA", {}, "not a classifier"),
    ],
)
def test_an_invalid_config_raises_at_build_time_without_logging(
    write_user_file, build, caplog, what, params, message
):
    write_user_file("factory.py", PIPELINE)
    write_user_file("broken.py", "class Model")
    with pytest.raises(MarsError, match=message):
        build(what, **params)
    assert not caplog.records


@pytest.mark.parametrize("module", ["keras", "jax"])
def test_a_missing_extra_is_named_before_anything_is_trained(workspace, monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    message = workspace.run_failing("train", "dataset=wine.csv", "classifiers=dt,cnn")
    assert 'pip install ".[cnn]"' in message
    assert not workspace.search_runs()


def test_a_nested_parameter_is_set_from_the_command_line_and_named(workspace, write_user_file):
    write_user_file(
        "bag.yaml",
        """
        _target_: sklearn.ensemble.BaggingClassifier
        estimator:
          _target_: sklearn.tree.DecisionTreeClassifier
          max_depth: 2
        """,
    )
    arguments = (
        "train",
        "--config-dir",
        "mine",
        "dataset=wine.csv",
        "classifiers=bag",
        "compare=false",
    )
    assert "max_dept" in workspace.run_failing(*arguments, "models.bag.estimator.max_dept=3")
    workspace.run(*arguments, "models.bag.estimator.max_depth=3")
    assert workspace.get_run_names() == ["bag(estimator.max_depth=3)"]
