import sys
import textwrap
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mars_mlflow.training.catalog import load_builtin_options
from mars_mlflow.training.estimators import build_classifier
from mars_mlflow.training.fitting import train_classifiers
from mars_mlflow.training.job import EstimatorOptions, Job, SplitOptions
from mars_mlflow.training.problem import ProblemReader


@pytest.fixture
def table():
    """240 rows whose label follows x1 + x2, with a little noise."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(240, 3)).round(4), columns=["x1", "x2", "x3"])
    signal = frame.x1 + frame.x2 + rng.normal(0, 0.3, len(frame))
    return frame.assign(label=np.where(signal > 0.3, "sick", "well"))


@pytest.fixture
def make_problem(tmp_path):
    """Write a frame as data.csv, and read it back as a problem with the given split."""

    def make_problem(frame, **split):
        frame.to_csv(tmp_path / "data.csv", index=False)
        return ProblemReader().read(Job(tmp_path / "data.csv", (), split=SplitOptions(**split)))

    return make_problem


@pytest.fixture
def write_user_file(tmp_path, monkeypatch):
    """Write a user's file under mine/models, and unload its module after the test."""
    directory = tmp_path / "mine" / "models"
    directory.mkdir(parents=True)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write_user_file(name, text):
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(textwrap.dedent(text))

    yield write_user_file
    stems = {file.stem for file in directory.iterdir() if file.suffix != ".yaml"}
    for name in [name for name in sys.modules if name.partition(".")[0] in stems]:
        del sys.modules[name]


@pytest.fixture
def build(tmp_path):
    """Build a built-in classifier from its code, or any other from its `_target_`."""

    def build(target, seed=0, **params):
        options = (
            EstimatorOptions("mine", {"_target_": target})
            if "." in target
            else load_builtin_options(target)
        )
        search_path = (Path(tmp_path, "mine", "models"),)
        config = {**options.config, **params}
        return build_classifier(replace(options, config=config, search_path=search_path), seed)

    return build


@pytest.fixture
def fit(build):
    def fit(problem, target, **params):
        (result,) = train_classifiers(problem, [build(target, **params)])
        return result

    return fit


@pytest.fixture
def compute_accuracy():
    def compute_accuracy(trained):
        assert hasattr(trained, "rows"), trained.traceback
        return np.mean(trained.rows.y_pred == trained.rows.y_true)

    return compute_accuracy


@pytest.fixture
def needs_keras(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    pytest.importorskip("jax")
    pytest.importorskip("keras")
