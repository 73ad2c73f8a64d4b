"""Entry points: `mlflow run` from a directory and from a git URL, and an installed wheel."""

import os
import shutil
import socket
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from tests.support import ROOT

PROJECT = ["mars_mlflow", "conf", "MLproject", "python_env.yaml"]
PROJECT += ["pyproject.toml", "requirements.txt", "README.md"]


@pytest.fixture
def project(tmp_path_factory):
    """A copy of the project, outside the working directory."""
    directory = tmp_path_factory.mktemp("project") / "mars"
    directory.mkdir()
    for name in PROJECT:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns("*.pyc"))
        else:
            shutil.copy(ROOT / name, directory)
    return directory


@pytest.fixture
def git_url(project):
    """MLflow treats a file:// URL as a directory, so serve a real one."""
    if not shutil.which("git"):
        pytest.skip("needs git")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init", "-b", "main"], ["add", "."], [*identity, "commit", "-m", "Test"]):
        subprocess.run(["git", *command], cwd=project, check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    daemon = Path(subprocess.check_output(["git", "--exec-path"], text=True).strip(), "git-daemon")
    options = ["--listen=127.0.0.1", f"--port={port}", f"--base-path={project.parent}"]
    with subprocess.Popen([daemon, "--export-all", *options]) as server:
        url = f"git://127.0.0.1:{port}/mars"
        for _ in range(50):
            if not subprocess.run(["git", "ls-remote", url], capture_output=True).returncode:
                break
            time.sleep(0.1)
        yield url
        server.terminate()


def run_project(uri, *arguments, status=0):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    process = subprocess.run(
        [sys.executable, "-m", "mlflow", "run", uri, "--env-manager", "local", *arguments],
        env={**os.environ, "PATH": path, "PYTHONPATH": ""},
        capture_output=True,
        text=True,
    )
    assert process.returncode == status, process.stdout + process.stderr
    return process.stdout + process.stderr


def test_from_a_git_url_the_projects_run_is_the_comparison_and_mars_needs_no_data(
    workspace, git_url
):
    wine = pd.read_csv("wine.csv")
    wine["grade"] = wine.pop("class_label").map({0: "<=5", 1: ">5, good."})
    wine.to_csv("我的 data.csv", index=False)
    settings = ["dataset=我的 data.csv", "classifiers=DT,NB", "positive=>5, good."]
    settings += ["models.dt.max_depth=4", "overrides=+note=1 seed=3"]
    run_project(git_url, "--experiment-name", "mine", *(f"-P{x}" for x in settings))

    assert workspace.get_run_names(None, "mine") == [
        "MARS 我的 data.csv: dt(max_depth=4) + nb",
        "dt(max_depth=4)",
        "nb",
    ]
    assert workspace.search_runs("comparison")[0].data.tags["mlflow.project.entryPoint"] == "main"
    assert workspace.search_runs("classifier")[0].data.params["seed"] == "3"
    assert workspace.read_scores()["positive"] == ">5, good."
    counts = workspace.read_counts()

    Path("我的 data.csv").unlink()
    run_project(git_url, "-e", "mars", "--experiment-name", "mine", "-Pall=true", "-Pbudget=0.1")
    assert workspace.search_runs("comparison")[0].data.tags["mlflow.project.entryPoint"] == "mars"
    assert workspace.read_counts() == counts
    assert workspace.read_scores()["verdict"]["budget"] == round(
        0.1 * workspace.read_scores()["instances"]
    )
    assert [run.info.status for run in workspace.search_runs()] == ["FINISHED"] * 4


def test_the_run_of_a_sweep_is_a_summary_that_links_to_its_comparisons(workspace, project):
    datasets = f"overrides=dataset={workspace.path}/wine.csv"
    run_project(project, "-e", "sweep", "-P", datasets, "-P", "classifiers=[dt,nb],[lr,nb]")

    (summary,) = workspace.search_runs("job")
    assert summary.data.tags["mlflow.project.entryPoint"] == "sweep"
    assert (
        workspace.search_runs("comparison")[0].info.run_id
        in summary.data.tags["mlflow.note.content"]
    )
    assert [len(workspace.search_runs(role)) for role in ("classifier", "comparison", None)] == [
        3,
        3,
        7,
    ]


def test_a_relative_store_is_rejected_and_the_projects_run_fails(workspace, project, monkeypatch):
    with monkeypatch.context() as relative:
        relative.setenv("MLFLOW_TRACKING_URI", "sqlite:///mlflow.db")
        output = run_project(project, "-P", "dataset=wine.csv", status=1)
    assert "Use an absolute path" in output
    assert not (project / "mlflow.db").exists()
    assert [run.info.status for run in workspace.search_runs()] == ["FAILED"]


def test_a_wheel_holds_everything_and_trains_outside_the_checkout(workspace, project):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", project]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(project.glob("dist/*.whl"))) as wheel:
        wheel.extractall("site")
    for source, shipped in (("mars_mlflow", "site/mars_mlflow"), ("conf", "site/mars_mlflow/conf")):
        files = [x for x in (project / source).rglob("*") if x.is_file()]
        assert [x for x in files if not (shipped / x.relative_to(project / source)).exists()] == []

    environment = {**os.environ, "PYTHONPATH": str(workspace.path / "site")}
    where = [sys.executable, "-c", "import mars_mlflow; print(mars_mlflow.__file__)"]
    assert "/site/" in subprocess.check_output(where, env=environment, text=True)
    workspace.spawn("train", "dataset=wine.csv", "classifiers=dt,nb", env=environment)
    assert sorted(workspace.read_counts()) == ["dt", "nb"]
