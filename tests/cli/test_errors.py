"""Bad input gets one plain message, a non-zero exit and no run."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("train", "dataset=wine.csv"),
        ("train wine.csv", "dataset=wine.csv"),
        ("train dataset=absent.csv", "absent.csv"),
        ("train dataset=no_target.csv", "target="),
        ("train dataset=one_class.csv", "one class"),
        ("train dataset=wine.csv target=quality", '"quality"'),
        ("train dataset=wine.csv positive=good", 'no class "good"'),
        ("train dataset=wine.csv classifiers=dt,forest", 'no classifier "forest". Choose from'),
        ("train dataset=wine.csv classifiers=dt", "compare=false"),
        ("train dataset=wine.csv classifiers=[]", "classifiers is empty"),
        ("train dataset=wine.csv classifers=dt,rf", "Did you mean classifiers?"),
        ("train dataset=wine.csv models.forest.max_depth=3", 'no classifier "forest"'),
        ("train dataset=wine.csv models.rf.max_dept=3", "Did you mean max_depth?"),
        ("train dataset=wine.csv classifiers=dt,nb models.rf.max_dept=3", "max_depth?"),
        ("train dataset=wine.csv models.rf=3", "must be a mapping"),
        ("train dataset=wine.csv split=stratified", "holdout"),
        ("train dataset=wine.csv split.folds=3", "cv takes folds"),
        ("train dataset=wine.csv split.test_size=25", "such as 0.25"),
        ("train dataset=wine.csv seed=abc", "seed must be an integer"),
        ("train dataset=wine.csv seed=1,2", "Add -m"),
        ("train dataset=wine.csv seed=(1", "Cannot read"),
        ("train dataset=wine.csv budget=5000", "from 1 to"),
        ("train dataset=wine.csv objective=best", "union_recall"),
        ("train dataset=wine.csv objective=f1 split=cv", "split=holdout"),
        ("train dataset=wine.csv subsets=9", "from 1 to 5"),
        ("train dataset=wine.csv hydra/launcher=spark", "spark"),
        ("train dataset=wine.csv --config-dir absent", "absent is not a directory"),
        ("train -m dataset=wine.csv seed=range(200) split.seed=range(200)", "limit is 10,000"),
        ("train -m dataset=wine.csv seed=interval(0,1)", "interval"),
        ("compare", "two or more classifier runs"),
        ("compare --experiment absent", 'no experiment "absent"'),
        ("compare --run-id 123", "123"),
        ("compare --filter accuracy>>1", "filter"),
        ("score absent.csv", "absent.csv"),
        ("score wine.csv --budget many", "--budget"),
        ("import absent.csv", "absent.csv"),
        ("rank", "invalid choice"),
    ],
)
def test_bad_input_is_named_and_leaves_no_run(workspace, command, expected):
    wine = pd.read_csv("wine.csv")
    wine.drop(columns="class_label").to_csv("no_target.csv", index=False)
    wine.assign(class_label=1).to_csv("one_class.csv", index=False)

    assert expected.lower() in workspace.run_failing(*command.split()).lower()
    assert workspace.search_runs() == []


def test_the_error_message_is_the_only_output(workspace):
    output = workspace.spawn("train", "dataset=absent.csv", status=1)
    assert output.startswith("Error: ")
    assert output.count("\n") == 1


@pytest.mark.parametrize("command", ["compare", "ui"])
def test_reading_creates_no_store(workspace, command):
    Path("mlflow.db").unlink()
    assert "There is no store" in workspace.run_failing(command)
    assert not Path("mlflow.db").exists()


@pytest.mark.parametrize("command", ["train dataset=wine.csv", "compare", "ui"])
def test_a_store_of_an_older_mlflow_is_never_migrated(workspace, command):
    with closing(sqlite3.connect("mlflow.db")) as store, store:
        store.execute(
            "DROP TABLE logged_model_tags"
        )  # A missing table is what makes MLflow migrate.
        store.execute("UPDATE alembic_version SET version_num = '0584bdc529eb'")
    before = Path("mlflow.db").read_bytes()

    assert "mlflow db upgrade" in workspace.run_failing(*command.split())
    assert Path("mlflow.db").read_bytes() == before
