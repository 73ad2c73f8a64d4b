import sys
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import mars_mlflow as mars
from mars_mlflow.inference import pool
from mars_mlflow.inference.inputs import save_tables
from mars_mlflow.io.datasets.holdout import read_holdout
from mars_mlflow.runtime.inference import worker
from mars_mlflow.workflows.evaluating import evaluated_runs

X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)).round(3), columns=["a", "b"])
Y = (X.a + X.b**2 > 1.3).astype(int)
TABLE = X.assign(label=Y.map({0: "No", 1: "Yes"}))
LINEAR, TREE = LogisticRegression().fit(X, Y), DecisionTreeClassifier(max_depth=2).fit(X, Y)


def save_model(directory, body, *, helper=None, requirements=()):
    """A model from code, whose `predict` is `body`. It may import the module `helper`."""
    source = Path(f"{directory}_source")
    source.mkdir()
    (source / "helper.py").write_text(helper or "")
    (source / "code.py").write_text(
        "import os, mlflow\nclass Model(mlflow.pyfunc.PythonModel):\n"
        f"    def predict(self, context, model_input):\n        {body}\n"
        "mlflow.models.set_model(Model())\n"
    )
    paths = [str(source / "helper.py")] if helper else None
    path, modules = list(sys.path), set(sys.modules)
    mlflow.pyfunc.save_model(
        directory,
        python_model=str(source / "code.py"),
        code_paths=paths,
        pip_requirements=list(requirements),
    )
    sys.path[:] = path
    assert "helper" not in set(sys.modules) - modules
    return f"--model={directory}"


def test_models_that_fail_are_left_out_and_each_of_the_rest_runs_its_own_code(workspace):
    X.assign(y=Y).to_csv("holdout.csv", index=False)
    by_helper = "import helper; print('noise'); return model_input[helper.COLUMN] > 1"
    models = [
        save_model("needs", "import no_such_library"),
        save_model("by_a", by_helper, helper="COLUMN = 'a'"),
        save_model("crashes", "os.abort()"),
        save_model("by_b", by_helper, helper="COLUMN = 'b'"),
    ]
    output = workspace.run("evaluate", "holdout.csv", *models, status=1)
    assert "Left out crashes: it crashed its process (aborted)" in output
    assert (
        "No module named 'no_such_library'. To run it in its own environment, pass --env" in output
    )
    a, b = (X.a > 1) & (Y == 1), (X.b > 1) & (Y == 1)
    only_a, only_b = (a & ~b).sum(), (b & ~a).sum()
    assert workspace.read_counts() == {"by_a": (only_a, only_b), "by_b": (only_b, only_a)}

    assert "FAILED" in workspace.run_failing("gate", "--baseline=by_a", "--candidate=crashes")
    error = workspace.run_failing("gate", "holdout.csv", "--baseline=by_a", "--candidate=crashes")
    assert "crashed" in error
    assert not Path("mars-gate").exists()


def test_a_model_that_hangs_is_named_and_left_out_at_the_time_limit(workspace, monkeypatch, caplog):
    X.assign(y=Y).to_csv("holdout.csv", index=False)
    model = save_model("stuck", "import time; time.sleep(3600)")
    monkeypatch.setattr(evaluated_runs, "_SLOW_MODEL_SECONDS", 0)
    error = workspace.run_failing("evaluate", "holdout.csv", model, "--timeout", 0.2)
    assert "stuck: it timed out after 0.2 s" in error
    assert 'Still waiting for "stuck"' in caplog.text
    assert "pass --timeout SECONDS" in caplog.text
    assert "above 0" in workspace.run_failing("evaluate", "holdout.csv", model, "--timeout", "nan")


def test_a_model_s_exception_is_displayed_and_its_quoted_values_are_never_stored(workspace):
    class Faulty:
        def __init__(self, predict):
            self.predict = predict

    models = {
        "cast": Faulty(lambda rows: rows.note.astype(float)),
        "lookup": Faulty(lambda rows: {}[rows.note[0]]),
        "echo": Faulty(lambda rows: rows.note),
    }
    table = X.assign(y=Y, note=[f"private{index % 100}x" for index in X.index])
    result = mars.evaluate({"linear": LINEAR, "tree": TREE, **models}, table, target="y")
    assert [x.name for x in result.left_out if "private0x" in x.format_reason()] == list(models)
    assert result.left_out[1].reason == "it failed to predict with KeyError"
    stored = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert {"scores.json", "report.html"} <= {path.name for path in stored}
    assert not [path for path, content in stored.items() if b"private0x" in content]
    tags = str([run.data.tags for run in workspace.search_runs()])
    assert "KeyError" in tags
    assert "private0x" not in tags


def test_class_codes_are_rejected_with_a_mapping_that_works():
    models = {"linear": LINEAR, "tree": TREE, "named": LogisticRegression().fit(X, TABLE.label)}
    with pytest.raises(mars.MarsError, match='"linear" has the classes "0", "1"') as error:
        mars.evaluate(models, TABLE, log=False)
    result = mars.evaluate(models, TABLE, log=False, **error.value.fixes[0].options)
    assert result.identical == (("linear", "named"),)
    assert result.summary.roc_auc["linear"] == pytest.approx(result.summary.roc_auc["named"])
    with pytest.raises(mars.MarsError, match='the table "1", "2"'):
        mars.evaluate([LINEAR, TREE], X, target=Y + 1, log=False)


@pytest.mark.parametrize("threshold", [0.3, {"linear": 0.3, "probability": 0.3}, None])
def test_a_threshold_for_a_model_that_returns_labels_is_reported_as_ignored(threshold):
    class ProbabilityModel:
        def predict(self, rows):
            return LINEAR.predict_proba(rows[["a", "b"]])[:, 1]

    models = {"linear": LINEAR, "probability": ProbabilityModel()}
    result = mars.evaluate(models, X.assign(y=Y), threshold=threshold, log=False)
    ignored = [note for note in result.notes if "Ignored threshold" in note]
    expected = 'For "linear": Ignored threshold=0.3: the model returns labels or a score per class.'
    assert ignored == ([expected] if threshold else [])


def test_the_table_is_the_metadata_and_nothing_is_written_without_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = X.assign(side=np.where(X.b > 0, "up", "down")).sample(frac=1, random_state=0)
    result = mars.evaluate([TREE, LINEAR], rows, target=Y[rows.index], by="side", log=False)
    gate = result.gate("DecisionTreeClassifier", "LogisticRegression")
    lost = X.index[(Y == 1) & (TREE.predict(X) > LINEAR.predict(X))]
    assert set(gate.lost_ids) == set(lost)
    by_side = rows.side[lost].value_counts()
    assert gate.table.lost.tolist() == [len(lost), by_side["down"], by_side["up"]]
    assert not list(tmp_path.iterdir())


def test_rows_are_predicted_in_batches_and_the_label_is_never_among_the_columns(monkeypatch):
    class Watching:
        def predict(self, rows):
            shapes.append((len(rows), *rows.columns))
            return TREE.predict(rows)

    shapes = []
    monkeypatch.setattr(worker, "_MAX_BATCH_ROWS", 150)
    result = mars.evaluate([Watching(), TREE], X.assign(y=Y), log=False)
    assert [shapes[0], shapes[-1]] == [(150, "a", "b"), (50, "a", "b")]  # Probes come between.
    assert result.identical


def test_a_text_file_is_typed_as_pandas_would_and_keeps_its_codes_too(tmp_path):
    file = tmp_path / "rows.csv"
    lines = [
        f"{i % 3},{i}.0,0{i % 4},{i % 2 == 0},{['a', '?', 'NA'][i % 3]},{i % 2}" for i in range(30)
    ]
    file.write_text("\n".join(["count,size,code,flag,word,y", *lines]))
    holdout, expected = read_holdout(file), pd.read_csv(file).drop(columns="y")
    pd.testing.assert_frame_equal(holdout.parsed, expected)
    assert holdout.written.code[1] == "01"


def test_our_own_models_are_never_evaluated_on_their_training_rows(workspace, monkeypatch):
    workspace.run("train", "dataset=wine.csv", "classifiers=dt,nb")
    trained, tested = workspace.read_counts(), workspace.read_scores()["instances"]
    workspace.run("train", "dataset=wine.csv", "classifiers=lr", "split=cv", "compare=false")
    output = workspace.run("evaluate", "wine.csv", "--from", "Default", "--experiment", "again")
    assert (workspace.read_counts(), workspace.read_scores()["instances"]) == (trained, tested)
    assert "Left out lr: it was trained on every one of these rows" in output

    # The same again runs no model, and makes no new comparison.
    words = ("evaluate", "wine.csv", "--from", "Default", "--experiment", "again")
    workspace.client.delete_run(workspace.search_runs("classifier", "Default")[0].info.run_id)
    monkeypatch.setattr(pool.InferencePool, "run", None)
    assert workspace.run(*words).count(": reused") == 2
    assert "Nothing has changed" in workspace.run(*words)


@pytest.mark.parametrize("plain", [False, True])
def test_a_worker_reads_the_rows_with_the_types_that_they_had(tmp_path, monkeypatch, plain):
    rows = pd.DataFrame(
        {
            "count": np.array([1, 2, 3], "int32"),
            "day": pd.to_datetime(["2024-01-02", None, "2024-03-04"]),
            "word": ["a", np.nan, "01"],
            "size": pd.Categorical(["s", "l", None], ["s", "m", "l"]),
        }
    )
    monkeypatch.setattr(worker, "_MAX_BATCH_ROWS", 2)
    files = save_tables(rows, rows[[]], tmp_path, portable=plain)
    batches = [parsed for parsed, _ in worker.read_batches(*map(str, files.paths))]
    assert list(map(len, batches)) == [2, 1]
    pd.testing.assert_frame_equal(pd.concat(batches, ignore_index=True), rows)


def test_compare_takes_runs_that_hold_only_a_logged_table(workspace):
    for name, model, status in [
        ("linear", LINEAR, "FINISHED"),
        ("tree", TREE, "FINISHED"),
        ("tree", LINEAR, "FAILED"),
    ]:
        client = workspace.client
        run_id = client.create_run("0", run_name=name).info.run_id
        client.log_table(
            run_id, pd.DataFrame({"ripe": Y, "outputs": model.predict(X)}), "t/eval.json"
        )
        client.set_terminated(run_id, status)
    assert "pass --table t/eval.json" in workspace.run_failing("compare")
    assert '"t/eval.json"' in workspace.run_failing("compare", "--table", "eval.json")
    assert "without --table" in workspace.run_failing("compare", "--true-column", "ripe")
    output = workspace.run("compare", "--table", "t/eval.json", "--true-column", "ripe")
    assert "its status is FAILED" in output
    expected = mars.compare(Y, {"linear": LINEAR.predict(X), "tree": TREE.predict(X)}).summary
    counts = expected[["shinethrough_count", "occlusion_count"]]
    assert workspace.read_counts() == {name: tuple(row) for name, row in counts.iterrows()}
    assert not client.get_run(run_id).data.metrics
