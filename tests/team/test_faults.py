"""Kills, interrupts, damage and races, on a SQLite store."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
import weakref
from functools import partial
from pathlib import Path

import mlflow
import pandas as pd
import pytest

import mars_mlflow as mars
from mars_mlflow.tracking import comparison_runs
from mars_mlflow.tracking.prediction_files import compute_checksum

TRAIN = ("train", "dataset=wine.csv", "classifiers=dt,lr,nb")
IMPORT = ("import", "predictions.csv")

KILLED_AT_A_CALL = """
import os, pkgutil, signal, sys
from mars_mlflow.cli.main import main

owner, name, calls = pkgutil.resolve_name(sys.argv[1]), sys.argv[2], iter(range(int(sys.argv[3])))
original = getattr(owner, name)

def call(*arguments, **options):
    if next(calls, None) is None:
        os.kill(os.getpid(), signal.SIGKILL)
    return original(*arguments, **options)

setattr(owner, name, call)
main(sys.argv[4:])
"""


def run_until_killed(arguments, *, at, after_calls):
    script = [sys.executable, "-c", KILLED_AT_A_CALL, *at.rsplit(".", 1), str(after_calls)]
    assert subprocess.run([*script, *arguments]).returncode == -signal.SIGKILL


def list_statuses(workspace, role=None):
    return sorted(run.info.status for run in workspace.search_runs(role))


def find_run(workspace, name):
    return next(run for run in workspace.search_runs("classifier") if run.info.run_name == name)


def get_predictions_path(run):
    return Path(run.info.artifact_uri.removeprefix("file://"), "predictions.parquet")


def test_a_run_killed_while_logging_enters_no_cohort_and_is_done_again(workspace):
    run_until_killed(TRAIN, at="mlflow.MlflowClient.set_terminated", after_calls=2)
    assert list_statuses(workspace) == ["FINISHED", "FINISHED", "RUNNING"]
    assert "its status is RUNNING" in workspace.run("compare")
    assert len(workspace.read_counts()) == 2

    output = workspace.run(*TRAIN)
    assert (output.count("reused"), output.count("trained in")) == (2, 1)
    assert list_statuses(workspace, "classifier") == ["FINISHED"] * 3 + ["KILLED"]
    assert len(workspace.read_counts()) == 3


def test_a_kill_during_store_creation_leaves_no_partial_store(workspace, expected_counts):
    Path("mlflow.db").unlink()
    run_until_killed(IMPORT, at="alembic.op.create_table", after_calls=5)
    assert workspace.spawn(*IMPORT).count("imported") == 3


@pytest.mark.parametrize(
    ("method", "stop"),
    [
        ("create_run", signal.SIGINT),
        ("log_batch", signal.SIGINT),
        ("create_logged_model", signal.SIGINT),
        ("log_outputs", signal.SIGTERM),
    ],
)
def test_an_interrupt_leaves_no_run_open(workspace, after_first_call, method, stop):
    after_first_call(method, partial(signal.raise_signal, stop))
    assert "Interrupted" in workspace.run(*TRAIN, status=130)
    assert list_statuses(workspace) == ["KILLED"]


def test_an_interrupt_in_a_finalizer_is_raised_again(workspace, after_first_call):
    def interrupt_finalizer():
        weakref.finalize(set(), signal.raise_signal, signal.SIGINT)
        for _ in range(3000):  # Runs until the interrupt arrives.
            time.sleep(0.01)

    after_first_call("log_batch", interrupt_finalizer)
    assert "Traceback" not in workspace.run(*TRAIN, status=130)
    assert list_statuses(workspace) == ["KILLED"]


def test_an_interrupted_mars_step_changes_no_column(workspace, expected_counts, after_first_call):
    workspace.run(*IMPORT)
    after_first_call("log_batch", partial(signal.raise_signal, signal.SIGINT))
    workspace.run("compare", status=130)
    assert list_statuses(workspace, "comparison") == ["KILLED"]
    assert not any("mars.comparison" in run.data.tags for run in workspace.search_runs())


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (Path.unlink, "is missing"),
        (lambda file: shutil.rmtree(file.parent), "is missing"),
        (lambda file: file.write_bytes(file.read_bytes()[:-20]), "is truncated"),
        (pd.DataFrame({"x": [1]}).to_parquet, "is not the file that was logged"),
    ],
    ids=["missing", "no directory", "truncated", "foreign"],
)
def test_damaged_predictions_are_left_out_until_imported_again(
    workspace, expected_counts, damage, reason
):
    workspace.run(*IMPORT)
    damage(get_predictions_path(find_run(workspace, "c")))
    assert reason in workspace.run("compare")
    (left_out,) = workspace.read_scores()["left_out"]
    assert left_out["name"].startswith("c ")
    assert set(workspace.read_counts()) == {"a", "b"}

    assert workspace.run(*IMPORT).count("imported") == 1
    workspace.run("compare")
    assert workspace.read_counts() == expected_counts


def test_the_mars_step_runs_no_stored_code(workspace):
    class CreatesFileOnLoad:
        def __reduce__(self):
            return Path.touch, (workspace.path / "mark",)

    workspace.run(*TRAIN, "compare=false")
    models, content = list(Path("mlruns").rglob("model.pkl")), pickle.dumps(CreatesFileOnLoad())
    assert len(models) == 6  # Each as a logged model, and in its run.
    run = find_run(workspace, "nb")
    for file in [*models, get_predictions_path(run)]:
        file.write_bytes(content)
    workspace.client.set_tag(run.info.run_id, "mars.checksum", compute_checksum(content))

    assert "is not a table of predictions" in workspace.run("compare")
    assert set(workspace.read_counts()) == {"dt", "lr"}
    assert not Path("mark").exists()


def test_a_deleted_run_is_left_out(workspace, expected_counts):
    workspace.run(*IMPORT)
    workspace.client.delete_run(find_run(workspace, "c").info.run_id)
    assert "it was deleted" in workspace.run("compare")
    assert set(workspace.read_counts()) == {"a", "b"}


def test_a_run_deleted_during_the_mars_step_does_not_stop_it(
    workspace, expected_counts, after_first_call
):
    workspace.run(*IMPORT)
    deleted_id = find_run(workspace, "a").info.run_id
    after_first_call("create_run", lambda: workspace.client.delete_run(deleted_id))
    workspace.run("compare")
    assert workspace.read_counts() == expected_counts
    assert find_run(workspace, "b").data.metrics["mars/shinethrough"] == 0.25


def test_a_deleted_experiment_is_rejected_with_the_restore_command(workspace, expected_counts):
    experiment_id = workspace.client.create_experiment("old")
    workspace.client.delete_experiment(experiment_id)
    for arguments in (IMPORT, TRAIN, ("compare",)):
        message = workspace.run_failing(*arguments, "--experiment", "old")
        assert f"mlflow experiments restore -x {experiment_id}" in message


def test_an_experiment_deleted_during_a_job_is_a_user_error(workspace, after_first_call):
    experiment_id = workspace.client.create_experiment("old")
    after_first_call("set_terminated", lambda: workspace.client.delete_experiment(experiment_id))
    assert "was deleted" in workspace.run_failing(*TRAIN, "--experiment", "old")


def test_an_unwritable_artifact_store_fails_the_run(workspace, expected_counts):
    Path("mlruns").touch()  # A file at the directory's path blocks root too.
    for arguments in (IMPORT, TRAIN):
        assert "Cannot write artifacts at" in workspace.run_failing(*arguments)
    assert list_statuses(workspace) == ["FAILED", "FAILED"]

    Path("mlruns").unlink()
    workspace.run(*IMPORT)
    workspace.run("compare")
    assert workspace.read_counts() == expected_counts


def test_six_first_runs_at_once_share_a_new_store(workspace, expected_counts):
    Path("mlflow.db").unlink()
    processes = [workspace.start(*IMPORT, "--experiment", "new") for _ in range(6)]
    outputs = [process.communicate(timeout=300)[0] for process in processes]
    assert [process.returncode for process in processes] == [0] * 6, outputs
    workspace.run("compare", "--experiment", "new")
    assert workspace.read_counts() == expected_counts


@pytest.mark.parametrize("writes_before_the_second", [0, 1, 2])
def test_two_mars_steps_at_once_never_mix_cohorts(
    workspace, expected_counts, monkeypatch, writes_before_the_second
):
    workspace.run(*IMPORT)
    write, countdown = (
        comparison_runs.Store.log_batch,
        iter(range(writes_before_the_second, -1, -1)),
    )

    def write_after_other_step(store, run_id, **values):
        if "timestamp_ms" in values and next(countdown, None) == 0:
            mars.compare_runs(filter="tags.mars.name != 'b'")
        write(store, run_id, **values)

    monkeypatch.setattr(comparison_runs.Store, "log_batch", write_after_other_step)
    workspace.run("compare")

    second, first = workspace.search_runs("comparison")
    for name, comparison in [("a", second), ("b", first), ("c", second)]:
        run_data = find_run(workspace, name).data
        assert run_data.tags["mars.comparison"] == comparison.info.run_id
        assert run_data.metrics["mars/occlusion"] == comparison.data.metrics[f"occlusion/{name}"]
    assert second.info.run_id in str(mlflow.get_experiment("0").tags)


def test_a_later_format_is_neither_read_nor_written(workspace, expected_counts):
    workspace.run(*IMPORT)
    workspace.client.set_tag(find_run(workspace, "c").info.run_id, "mars.format", "4")
    assert "needs a later mars-mlflow" in workspace.run("compare")
    assert set(workspace.read_counts()) == {"a", "b"}

    workspace.client.set_experiment_tag("0", "mars.format", "4")
    before = Path("mlflow.db").read_bytes()
    for arguments in (IMPORT, TRAIN, ("compare",)):
        assert "Upgrade mars-mlflow" in workspace.run_failing(*arguments)
    assert Path("mlflow.db").read_bytes() == before


def test_ctrl_c_in_a_parallel_sweep_leaves_no_run_open(workspace):
    parallel = ("seed=range(10)", "hydra/launcher=joblib", "hydra.launcher.start_seconds=0")
    with workspace.start(*TRAIN, *parallel, start_new_session=True) as sweep:
        while sweep.poll() is None and "RUNNING" not in list_statuses(workspace):
            time.sleep(0.05)
        os.killpg(sweep.pid, signal.SIGINT)  # As a terminal does.
        output = sweep.communicate(timeout=120)[0]
    assert sweep.returncode == 130, output
    assert "Traceback" not in output
    assert "RUNNING" not in list_statuses(workspace)
