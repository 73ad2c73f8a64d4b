"""A saved classifier holds no bytecode, and loads beside other versions and on other Pythons."""

import io
import json
import os
import pickle
import shutil
import subprocess
import sys
from unittest import mock

import cloudpickle
import mlflow
import numpy as np
import pytest

from mars_mlflow.errors import MarsError
from mars_mlflow.inference.compatibility import check_python_version
from mars_mlflow.runtime.function_source import load_bytecode
from mars_mlflow.runtime.inference.worker import handle_request
from mars_mlflow.serialization import runtime_package
from mars_mlflow.serialization.pickling import dump_model
from mars_mlflow.tracking.model_saving import save_classifier

USER_MODULE = """
    from functools import cached_property

    import numpy as np
    from sklearn.linear_model import LogisticRegression

    UNUSED_PASSWORD = "unrelated-literal"
    LIMIT = 2

    def make_scaler(factor):
        def scale(X, convert=lambda x: np.asarray(x)):
            return convert(X) * factor
        return scale

    class Clipped(LogisticRegression):
        offset: float = 0.5

        def fit(self, X: np.ndarray, y):
            # token = "commented-literal"
            self.__scale = make_scaler(3)
            return super().fit(self.prepare(X), y)

        @cached_property
        def bounds(self):
            return [sign * LIMIT for sign in (-1, 1)]

        def prepare(self, X):
            return self.__scale(X.clip(*self.bounds)) + Clipped.offset

        def decision_function(self, X):
            return super().decision_function(self.prepare(X))
"""
PREDICT_SCRIPT = """
import json, sys
sys.modules["mars_mlflow"] = None
import mlflow, pandas as pd

rows = pd.read_csv(sys.argv[1])
print(json.dumps([mlflow.sklearn.load_model(x).predict_proba(rows).tolist() for x in sys.argv[2:]]))
"""


@pytest.fixture
def problem(make_problem, table):
    return make_problem(table.assign(color=["red", "blue", None] * 80))


@pytest.fixture
def save(problem, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def save(model, name):
        schema = {"columns": problem.dataset.column_aliases, "classes": model.classes_}
        save_classifier(model, tmp_path / name, requirements=[], **schema)
        return tmp_path / name

    return save


def test_pickle_has_no_bytecode_and_no_unused_text_of_the_user(problem, fit, write_user_file, save):
    write_user_file("clipped.py", USER_MODULE)
    directory = save(fit(problem, "clipped.Clipped").model, "saved")
    content = (directory / "model.pkl").read_bytes()
    assert b"def prepare(self, X)" in content
    for text in (b"CodeType", b"load_bytecode", b"mars_mlflow", b"-literal"):
        assert text not in content
    with mock.patch("platform.python_version", return_value="3.99.0"):
        check_python_version(directory)


@pytest.mark.slow
def test_predictions_are_the_same_on_python_3_15(problem, fit, write_user_file, save):
    if not (python := os.environ.get("MARS_PYTHON_3_15")):
        pytest.skip("needs MARS_PYTHON_3_15, an interpreter with requirements.txt installed")
    write_user_file("clipped.py", USER_MODULE)
    results = [fit(problem, code) for code in ("dt", "lr", "clipped.Clipped")]
    directories = [save(result.model, f"saved{index}") for index, result in enumerate(results)]

    command = [python, "-I", "-c", PREDICT_SCRIPT, problem.source, *directories]
    process = subprocess.run(command, capture_output=True, text=True)

    assert process.returncode == 0, process.stderr
    for result, scores in zip(results, json.loads(process.stdout), strict=True):
        expected = result.rows.scores["sick"]
        np.testing.assert_allclose(np.array(scores)[problem.test_indices, 0], expected, rtol=1e-12)


def test_two_runtime_versions_load_in_one_process(problem, fit, save, table, monkeypatch):
    model, rows = fit(problem, "lr").model, table.assign(color="red")
    current = save(model, "current")
    monkeypatch.setattr(runtime_package, "get_package_name", lambda: "mars_runtime_other")
    other = save(model, "other")
    with (other / "code/mars_runtime_other/classifier/table_classifier.py").open("a") as source:
        source.write("TableClassifier.predict = lambda self, X: ['other']\n")

    loaded = [mlflow.sklearn.load_model(directory) for directory in (other, current)]

    assert loaded[0].predict(rows) == ["other"]
    assert loaded[1].predict(rows).tolist() == model.predict(rows).tolist()


def test_model_loads_after_an_earlier_one_is_deleted(
    problem, fit, write_user_file, save, monkeypatch
):
    """The second needs a runtime module that the first did not ship."""
    monkeypatch.setattr(runtime_package, "get_package_name", lambda: "mars_runtime_deleted")
    first = save(fit(problem, "lr").model, "first")
    mlflow.sklearn.load_model(first)
    shutil.rmtree(first)
    write_user_file("clipped.py", USER_MODULE)
    second = save(fit(problem, "clipped.Clipped").model, "second")
    assert mlflow.sklearn.load_model(second).estimator.bounds == [-2, 2]


def test_loaded_model_can_be_saved_again(problem, fit, save, table, monkeypatch):
    model, rows = fit(problem, "lr").model, table.assign(color="red")
    loaded = mlflow.sklearn.load_model(save(model, "first"))
    package_name = runtime_package.get_package_name()
    assert (save(loaded, "second") / "code" / package_name / "parsing/values.py").is_file()

    content = cloudpickle.dumps(loaded)
    for name in [name for name in sys.modules if name.startswith(package_name)]:
        monkeypatch.setitem(sys.modules, name, None)
    assert pickle.loads(content).predict(rows).tolist() == model.predict(rows).tolist()


def test_function_is_saved_as_it_ran_although_its_file_was_edited(tmp_path, monkeypatch):
    file, namespace, stream = tmp_path / "edited.py", {}, io.BytesIO()
    exec(compile("def get_value():\n    return 1\n", file, "exec"), namespace)
    file.write_text("def get_value():\n    return 2\n")
    module_names = dump_model(namespace["get_value"], stream)
    runtime_package.write_modules(module_names, tmp_path / "code")
    monkeypatch.syspath_prepend(tmp_path / "code")
    assert pickle.loads(stream.getvalue())() == 1


def test_dataclass_of_the_user_is_saved_as_bytecode(problem, fit, write_user_file, save, table):
    dataclass_source = """
    from dataclasses import dataclass

    @dataclass
    class Constant:
        code: int = 1

        def fit(self, X, y): pass
        def predict(self, X): return [self.code] * len(X)
    """
    write_user_file("constant.py", dataclass_source)
    directory = save(fit(problem, "constant.Constant").model, "saved")
    with (
        mock.patch("platform.python_version", return_value="3.99.0"),
        pytest.raises(MarsError, match="holds bytecode"),
    ):
        check_python_version(directory)
    assert set(mlflow.sklearn.load_model(directory).predict(table.assign(color="red"))) == {"well"}


def test_bytecode_of_another_python_is_rejected():
    with pytest.raises(RuntimeError, match=r"Own\.fit as bytecode of Python 3\.12"):
        load_bytecode(b"", "Own.fit", "3.12")


def test_worker_restarts_only_after_a_model_with_other_code(problem, fit, save, monkeypatch):
    monkeypatch.delitem(sys.modules, "keras", raising=False)
    directory = save(fit(problem, "nb").model, "saved")
    request = ("builtins:bool", str(directory), (), None)
    assert handle_request(request, None) == {"result": True, "needs_restart": False}
    (directory / "code" / "features.py").touch()
    assert handle_request(request, None) == {"result": True, "needs_restart": True}
