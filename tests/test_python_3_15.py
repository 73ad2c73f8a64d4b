"""The core runs on Python 3.15, which has no build of chardetng-py, Ray or h5py."""

import os
import subprocess

import pytest


@pytest.fixture
def run_on_3_15(workspace):
    python = os.environ.get("MARS_PYTHON_3_15") or pytest.skip("needs MARS_PYTHON_3_15")

    def run_command(*arguments):
        command = [python, "-m", "mars_mlflow", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=300)

    return run_command


def test_the_wine_job_gives_the_counts_of_python_3_14(workspace, run_on_3_15):
    process = run_on_3_15("train", "dataset=wine.csv")
    assert (process.returncode, process.stderr) == (0, "")
    expected = {"dt": (5, 43), "rf": (4, 24), "nb": (2, 43), "lr": (0, 32), "svm": (0, 34)}
    assert workspace.read_counts() == expected


@pytest.mark.parametrize("settings", [["classifiers=cnn,dt"], ["-m", "hydra/launcher=ray"]])
def test_an_extra_without_a_build_names_python_3_14(run_on_3_15, settings, tmp_path):
    process = run_on_3_15("train", "dataset=wine.csv", *settings)
    assert process.returncode == 1
    assert "Use Python 3.14" in process.stderr
