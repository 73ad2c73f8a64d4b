import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from mars_mlflow.training.catalog import load_builtin_options
from mars_mlflow.training.classifier import describe_without_building
from mars_mlflow.training.provenance import TRAINING_VERSION

THRESHOLD_MODULE = """
    from limits import LIMIT

    class Cut:
        def __init__(self, column=0): self.column = column
        def fit(self, X, y): pass
        def predict(self, X): return X[:, self.column] {} LIMIT
"""


def test_the_key_changes_with_whatever_changes_the_model(make_problem, build, table):
    problem, tree = make_problem(table), build("dt")
    edited, relabelled = table.copy(), table.copy()
    edited.loc[5, "x3"] += 1e-9
    relabelled.loc[5, "label"] = {"sick": "well", "well": "sick"}[table.label[5]]
    upgraded = replace(tree.provenance, requirements=("scikit-learn==99",))
    keys = [
        problem.compute_key(tree),
        problem.compute_key(build("dt", seed=1)),
        problem.compute_key(build("dt", max_depth=3)),
        problem.compute_key(build("dt", _preprocess_=False)),
        problem.compute_key(replace(tree, provenance=upgraded)),
        make_problem(table[["x3", "x2", "x1", "label"]]).compute_key(
            build("dt", _preprocess_=False)
        ),
        *(
            make_problem(x).compute_key(tree)
            for x in (edited, relabelled, table.drop(columns="x3"))
        ),
        *(
            make_problem(table, **x).compute_key(tree)
            for x in ({"seed": 1}, {"test_size": 0.3}, {"kind": "cv"})
        ),
    ]
    assert len(set(keys)) == len(keys)
    assert make_problem(table).compute_key(build("dt")) == keys[0]


def test_the_key_covers_a_supplied_test_file(make_problem, build, table, tmp_path):
    def compute_key(test):
        test.to_csv(tmp_path / "test.csv", index=False)
        return make_problem(
            table.head(180), kind="file", path=str(tmp_path / "test.csv")
        ).compute_key(build("dt"))

    assert (
        compute_key(table.tail(60))
        == compute_key(table.tail(60))
        != compute_key(table.tail(60).assign(x3=0.5))
    )


@pytest.mark.parametrize(
    ("source", "params"),
    [
        ("def unused():\n    import extra", {}),
        ("from extra import scale", {}),
        ("", {"step": {"_target_": "extra.scale"}}),
        ("", {"step": {"_target_": "hydra.utils.get_method", "path": "extra.scale"}}),
    ],
)
@pytest.mark.parametrize("file", ["extra.py", "extra/deep.py"])
def test_the_key_covers_every_file_that_a_model_reaches(
    make_problem, build, write_user_file, table, source, params, file
):
    def compute_key(value):
        write_user_file(file, f"def scale(): return {value}")
        return problem.compute_key(build("model.make", **params))

    problem = make_problem(table)
    if "/" in file:
        write_user_file("extra/__init__.py", "from .deep import scale")
    tree = "from sklearn.tree import DecisionTreeClassifier as Tree"
    write_user_file("model.py", f"{tree}\n{source}\ndef make(step=None): return Tree()")
    assert compute_key(1) == compute_key(1) != compute_key(2)


def test_each_edit_trains_the_edited_code_and_no_edit_reuses(workspace, write_user_file, table):
    def train():
        arguments = ("--config-dir", "mine", "dataset=data.csv", "classifiers=cut", "compare=false")
        output = workspace.run("train", *arguments)
        if ": reused" in output:
            return "reused"
        return (
            workspace.read_predictions(workspace.search_runs("classifier")[0])
            .pred_label.eq("well")
            .tolist()
        )

    table.to_csv("data.csv", index=False)
    write_user_file("cut.yaml", "_target_: cutting.Cut")
    write_user_file("cutting.py", THRESHOLD_MODULE.format("<"))
    write_user_file("limits.py", "LIMIT = 0")
    below = train()
    write_user_file("unrelated.py", "LIMIT = 5")
    assert train() == "reused"

    write_user_file("cutting.py", THRESHOLD_MODULE.format(">"))
    above = train()
    assert above == [not x for x in below]
    write_user_file("cut.yaml", "_target_: cutting.Cut\ncolumn: 1")
    assert train() not in ("reused", above)
    write_user_file("limits.py", "LIMIT = 9")
    assert set(train()) == {False}
    write_user_file("limits.py", "LIMIT = 0")
    assert train() == "reused"


@pytest.mark.parametrize(
    "line", ["from helpers import DEPTH", "helpers = __import__('help' + 'ers')"]
)
def test_a_module_found_through_sys_path_is_in_the_key_and_in_the_model(
    make_problem, build, write_user_file, table, monkeypatch, line
):
    def build_with_depth(depth):
        write_user_file("../src/helpers.py", f"DEPTH = {depth}")
        return build("own.make")

    monkeypatch.delitem(sys.modules, "helpers", raising=False)
    write_user_file(
        "own.py",
        f"""
        import pathlib, sys
        from sklearn.tree import DecisionTreeClassifier
        sys.path.insert(0, str(pathlib.Path(__file__).parents[1] / "src"))
        {line}
        def make(): return DecisionTreeClassifier(max_depth=sys.modules["helpers"].DEPTH)
        """,
    )
    problem, first, edited = make_problem(table), build_with_depth(1), build_with_depth(2)
    assert problem.compute_key(first) != problem.compute_key(edited)
    assert edited.estimator.max_depth == 2
    assert edited.provenance.user_modules == ("helpers", "own")
    del sys.modules["helpers"]


def test_the_training_version_matches_the_training_results(make_problem, fit):
    """If this fails, stored runs are stale: raise TRAINING_VERSION, then renew the values."""
    n = np.arange(60)
    table = pd.DataFrame(
        {
            "number": np.where(n % 7, np.sin(n), np.nan),
            "category": np.take(["a", "b", None], n % 3),
            "date": pd.Timestamp("2024-01-01") + pd.to_timedelta(n * 77, "h"),
            "text": [f"visit {x} went as planned" for x in n],
            "label": np.where(np.sin(n) + np.cos(3 * n) > 0, "yes", "no"),
        }
    )
    problem, without_text = make_problem(table), make_problem(table.drop(columns="text"))
    model = fit(problem, "nb").model
    prepared = model.preprocessor.transform(problem.features.iloc[problem.folds[0].train])
    scores = [fit(without_text, x).rows.scores["yes"].mean() for x in ("lr", "nb")]
    assert (TRAINING_VERSION, prepared.shape, len(vars(model))) == (4, (45, 55), 8)
    assert [(prepared**2).sum(), *scores] == pytest.approx([405, 0.5643, 0.5639], rel=5e-4)


@pytest.mark.parametrize("code", ["dt", "lr", "nb", "svc"])
def test_a_default_sklearn_classifier_has_its_key_before_it_is_built(
    make_problem, build, table, code
):
    problem, built = make_problem(table), build(code, seed=3)
    assert problem.compute_key(
        describe_without_building(load_builtin_options(code), 3)
    ) == problem.compute_key(built)
    assert describe_without_building(replace(built.options, overrides={"tol": 1}), 3) is None


def test_reusing_every_run_imports_no_scikit_learn(workspace):
    arguments = ["train", "dataset=wine.csv", "classifiers=dt,nb", "compare=false"]
    workspace.run(*arguments)
    code = f"from mars_mlflow.cli.main import *; main({arguments}); print('sklearn' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.count("reused") == 2
    assert output.endswith("False\n")
