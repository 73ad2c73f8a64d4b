"""Sweeps on Ray and through submitit."""

import os
import signal
import time

import pytest

from tests.support import ROOT
from tests.team.services import HOST, PASSWORD, SECRET, USER, Ray

pytestmark = pytest.mark.xdist_group("team")

SWEEP = ("train", "-m", "dataset=wine.csv", "classifiers=[dt,nb],[lr,nb]")


@pytest.fixture(scope="module")
def ray_cluster(create_directory):
    pytest.importorskip("ray")
    with Ray(create_directory(), {"PYTHONPATH": str(ROOT)}) as cluster:
        cluster.wait_until_ready()
        yield cluster


@pytest.fixture
def ray_overrides(services, ray_cluster, monkeypatch):
    """Return the launcher overrides. Ray reads its settings on import, so use `spawn`."""
    for key, value in ray_cluster.env.items():
        monkeypatch.setenv(key, value)
    return "hydra/launcher=ray", f"hydra.launcher.address={ray_cluster.address}"


@pytest.fixture
def run_at_startup(workspace, monkeypatch):
    """Run a line of Python at the start of each command, to simulate another host."""

    def register_hook(line):
        (workspace.path / "startup").mkdir()
        (workspace.path / "startup/sitecustomize.py").write_text(line)
        monkeypatch.setenv("PYTHONPATH", f"{workspace.path / 'startup'}{os.pathsep}{ROOT}")

    return register_hook


def find_files_with_password(directory):
    files = [file for file in directory.rglob("*") if file.is_file()]
    assert files
    return [file for file in files if SECRET.encode() in file.read_bytes()]


def test_ray_gives_the_scores_of_a_serial_sweep(
    workspace, use_team_server, ray_overrides, ray_cluster
):
    workspace.run(*SWEEP)
    serial = workspace.read_counts()
    use_team_server()
    output = workspace.spawn(*SWEEP, *ray_overrides, "+hydra.launcher.resources.far=1")
    assert "Sending 3 trainings" in output
    assert workspace.read_counts() == serial
    assert workspace.get_run_names() == ["dt", "lr", "nb"]
    assert SECRET not in output
    assert not find_files_with_password(ray_cluster.directory)


def test_the_head_s_address_works_from_outside_the_cluster(
    workspace, use_team_server, ray_overrides, ray_cluster, run_at_startup, monkeypatch
):
    use_team_server()
    run_at_startup("import psutil; psutil.process_iter = lambda *_, **__: iter(())")
    monkeypatch.setenv("RAY_TMPDIR", str(workspace.path))
    port = f"hydra.launcher.client_port={ray_cluster.client_port}"
    monkeypatch.setenv("ONLY_HERE", "liblinear")
    solver = "models.lr.solver=${oc.env:ONLY_HERE}"
    assert "Sending 3 trainings" in workspace.spawn(*SWEEP, *ray_overrides, port, solver)
    assert sorted(workspace.read_cohort()) == ["dt", "lr", "nb"]
    assert list(ray_cluster.directory.rglob("ray_client_server_2*"))  # One for each client served.
    assert not find_files_with_password(ray_cluster.directory)


# Leaves the client half connected, as Ray does when the head's server for it fails to start.
FAILING_HANDSHAKES = """
from ray.util.client.worker import Worker

failures, shake_hands = iter(range({count})), Worker._server_init

def fail_at_first(*arguments, **options):
    if next(failures, None) is not None:
        raise ConnectionAbortedError("the server did not start")
    shake_hands(*arguments, **options)

Worker._server_init = fail_at_first
"""


@pytest.mark.parametrize(
    ("count", "status", "expected"),
    [(1, 0, "Sending 3 trainings"), (3, 1, "the server did not start")],
)
def test_a_failed_handshake_is_retried_and_then_reported(
    workspace, use_team_server, ray_overrides, ray_cluster, run_at_startup, count, status, expected
):
    use_team_server()
    run_at_startup(FAILING_HANDSHAKES.format(count=count))
    address = f"hydra.launcher.address=ray://{HOST}:{ray_cluster.client_port}"
    assert expected in workspace.spawn(*SWEEP, ray_overrides[0], address, status=status)


def test_a_head_with_no_client_port_is_rejected_from_outside(
    workspace, use_team_server, ray_overrides, closed_port, monkeypatch
):
    use_team_server()
    monkeypatch.setattr("psutil.process_iter", lambda *_: iter(()))
    port = f"hydra.launcher.client_port={closed_port}"
    assert "ray[client]" in workspace.run_failing(*SWEEP, *ray_overrides, port)


@pytest.mark.parametrize("address", ["auto", "ray://127.0.0.1:{port}"])
def test_no_address_lets_a_localhost_store_through_to_other_machines(
    workspace, use_team_server, ray_overrides, ray_cluster, run_at_startup, monkeypatch, address
):
    use_team_server()
    run_at_startup("import socket; socket.gethostname = lambda: 'laptop'")
    monkeypatch.setenv("RAY_ADDRESS", ray_cluster.address)  # So that `auto` finds no other.
    address_override = f"hydra.launcher.address={address.format(port=ray_cluster.client_port)}"
    output = workspace.spawn(*SWEEP, "hydra/launcher=ray", address_override, status=1)
    assert "is that worker itself" in output
    assert not workspace.search_runs()


def test_a_training_that_no_ray_node_can_hold_is_rejected(
    workspace, use_team_server, ray_overrides
):
    use_team_server()
    output = workspace.spawn(*SWEEP, *ray_overrides, "hydra.launcher.num_gpus=1", status=1)
    assert "No node of the Ray cluster has 1 CPU, 1 GPU" in output


def test_ctrl_c_stops_a_sweep_on_ray_with_no_run_left_open(
    workspace, use_team_server, ray_overrides
):
    use_team_server()
    with workspace.start(*SWEEP, "seed=range(10)", *ray_overrides) as sweep:
        while sweep.poll() is None and not workspace.search_runs():
            time.sleep(0.1)
        sweep.send_signal(signal.SIGINT)
        output = sweep.communicate(timeout=120)[0]
    assert sweep.returncode == 130, output
    assert "RUNNING" not in {run.info.status for run in workspace.search_runs()}


def test_submitit_gives_the_scores_of_a_serial_sweep(workspace, use_team_server):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    sweep = ("train", "-m", "dataset=wine.csv", "classifiers=dt,nb")
    workspace.run(*sweep)
    serial = workspace.read_counts()
    use_team_server()
    assert "Sending 2 trainings" in workspace.spawn(*sweep, "hydra/launcher=submitit_local")
    assert workspace.read_counts() == serial
    assert workspace.get_run_names() == ["dt", "nb"]
    assert not find_files_with_password(workspace.path / "multirun")


@pytest.mark.parametrize("launcher", ["ray", "submitit_slurm"])
def test_a_cluster_rejects_a_local_store(workspace, launcher):
    message = workspace.run_failing(*SWEEP, f"hydra/launcher={launcher}")
    assert "can't share the local store" in message
    assert not workspace.search_runs()


def test_set_ups_that_cannot_work_are_rejected_before_training(workspace, closed_port, monkeypatch):
    store = f"postgresql+psycopg2://{USER}:{PASSWORD}@{HOST}:{closed_port}/mlflow"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store)
    assert "is that worker itself" in workspace.run_failing(*SWEEP, "hydra/launcher=submitit_slurm")
    head = f"hydra.launcher.address={HOST}:{closed_port}"
    assert "no Ray cluster at" in workspace.run_failing(*SWEEP, "hydra/launcher=ray", head)

    monkeypatch.setenv("MLFLOW_TRACKING_URI", "postgresql+psycopg2:///mlflow")
    monkeypatch.setenv("PATH", str(workspace.path))
    assert "no sbatch" in workspace.run_failing(*SWEEP, "hydra/launcher=submitit_slurm")
