import time

import psutil
import pytest

from mars_mlflow.web import pool as pool_module
from mars_mlflow.web import worker_process as worker_module
from mars_mlflow.web.pool import JobPool
from mars_mlflow.web.samples import build_sample_dataset
from mars_mlflow.web.tasks import TrainingTask
from tests.support import wait_until

pytestmark = pytest.mark.slow
JOB_WORKER, MEMORY_WORKER = "mars_mlflow.web.job_worker", "tests.web.memory_worker"


def list_workers():
    return [
        x for x in psutil.Process().children() if {JOB_WORKER, MEMORY_WORKER} & set(x.cmdline())
    ]


@pytest.fixture
def pool(monkeypatch, pytestconfig):
    monkeypatch.chdir(pytestconfig.rootpath)
    with JobPool(MEMORY_WORKER, 0.3) as pool:
        yield pool
    assert not list_workers()


def test_a_stopped_job_frees_its_slot(workspace, monkeypatch, slow_table):
    monkeypatch.setattr(pool_module, "MAX_CONCURRENT_JOBS", 1)
    monkeypatch.setattr(worker_module, "_GRACE_SECONDS", 0.5)
    with JobPool(JOB_WORKER, 4) as pool:
        slow = pool.submit(TrainingTask("first", slow_table, ("nb", "svc")))
        withdrawn = pool.submit(TrainingTask("second", slow_table, ("nb", "svc")))
        quick = pool.submit(TrainingTask("third", build_sample_dataset(), ("dt", "nb")))
        wait_until(lambda: any("nb: trained" in line for line in slow.lines))
        assert not quick.started
        pool.stop(withdrawn)
        pool.stop(slow)
        assert "report.html" in wait_until(lambda: quick.result).files
        assert len(list_workers()) == 1
    assert slow.result.message.startswith("Stopped")
    assert not withdrawn.started
    assert {run.info.status for run in workspace.search_runs()} == {"FINISHED"}
    assert not list_workers()


def test_a_worker_that_dies_is_reported(pool):
    job = pool.submit(0)
    wait_until(lambda: job.started)
    wait_until(list_workers)[0].kill()
    assert "ended early" in wait_until(lambda: job.result).message


def test_a_job_is_stopped_at_the_time_limit(pool, monkeypatch):
    monkeypatch.setattr(pool_module, "JOB_TIMEOUT_MINUTES", 0)
    job = pool.submit(0)
    assert "minutes, the page's limit" in wait_until(lambda: job.result).message


def test_the_memory_limit_counts_a_jobs_own_processes_and_spares_other_jobs(pool):
    small = pool.submit(10)
    wait_until(lambda: small.lines)
    large = pool.submit(400)
    assert "0.3 GB of memory" in wait_until(lambda: large.result).message
    assert small.result is None


def test_one_abandoned_job_is_preempted_for_each_waiting_job(pool):
    older, newer = pool.submit(0), pool.submit(0)
    wait_until(lambda: older.lines and newer.lines)
    older.last_seen -= 2 * pool_module.ABANDONED_SECONDS
    newer.last_seen -= pool_module.ABANDONED_SECONDS
    time.sleep(0.5)
    assert older.result is None
    waiting = pool.submit(0)
    wait_until(lambda: waiting.lines)
    assert "another job was waiting" in older.result.message

    newer.mark_seen()
    last = pool.submit(0)
    time.sleep(0.5)
    assert (newer.result, last.started) == (None, False)


def test_exit_stops_running_jobs_and_starts_no_other(monkeypatch, pytestconfig):
    monkeypatch.chdir(pytestconfig.rootpath)
    with JobPool(MEMORY_WORKER, 1) as pool:
        *running, waiting = [pool.submit(0) for _ in range(3)]
        wait_until(lambda: all(job.started for job in running))
    assert not waiting.started
    assert not list_workers()
