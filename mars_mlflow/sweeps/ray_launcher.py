"""`hydra/launcher=ray`: one Ray task for each training, on a cluster that is already running."""

import logging
import os
import signal
import socket
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

from mars_mlflow.errors import MarsError
from mars_mlflow.extras import build_missing_extra_error
from mars_mlflow.sweeps.cluster_checks import check_not_loopback, check_remote_store
from mars_mlflow.sweeps.engine_options import RayOptions
from mars_mlflow.tracking.store import Store
from mars_mlflow.workflows.train.launching import RunTasks, Tasks

_CLIENT_SCHEME = "ray://"
_CONNECT_TIMEOUT_SECONDS = 5
_CLIENT_ATTEMPTS = 3
_CANCEL_TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class _Caller:
    host: str
    store_address: str


@contextmanager
def open_ray(options: RayOptions, store: Store) -> Iterator[RunTasks]:
    if not all(map(find_spec, ("ray", "grpc", "psutil"))):
        raise build_missing_extra_error("hydra/launcher=ray", "ray")
    check_remote_store(store)
    import ray

    caller = _Caller(socket.gethostname(), str(store))
    _connect(_resolve_ray_address(options))
    try:
        _check_nodes(options, [node for node in ray.nodes() if node["Alive"]], caller)
        yield partial(_run_tasks, options, caller)
    finally:
        ray.shutdown()


def _resolve_ray_address(options: RayOptions) -> str:
    """Return the head's address on a cluster node, and the Ray Client address elsewhere."""
    address = options.address
    if address == "auto":
        return address
    if not _is_reachable(address):  # Ray would retry for minutes.
        raise _build_no_cluster_error(address)
    if address.startswith(_CLIENT_SCHEME) or _is_cluster_node():
        return address
    client = f"{_CLIENT_SCHEME}{address.rpartition(':')[0]}:{options.client_port}"
    if not _is_reachable(client):
        raise MarsError(
            f"This machine is outside the Ray cluster, and {client} is unreachable. Start "
            "the head with ray[client] installed, or name its port in hydra.launcher.client_port."
        )
    return client


def _is_reachable(address: str) -> bool:
    try:
        head = urlsplit(f"//{address.removeprefix(_CLIENT_SCHEME)}")
        socket.create_connection((head.hostname, head.port or 0), _CONNECT_TIMEOUT_SECONDS).close()
    except OSError, ValueError:
        return False
    return True


def _is_cluster_node() -> bool:
    import psutil

    return any(process.info["name"] == "raylet" for process in psutil.process_iter(["name"]))


def _connect(address: str) -> None:
    import ray

    on_termination = signal.getsignal(signal.SIGTERM)
    # The head starts a server for each client, and on a busy machine that can fail once.
    attempts = _CLIENT_ATTEMPTS if address.startswith(_CLIENT_SCHEME) else 1
    for attempt in range(1, attempts + 1):
        try:
            ray.init(address, logging_level=logging.CRITICAL, log_to_driver=False)
            break
        except ray.exceptions.AuthenticationError as error:  # A ConnectionError too.
            raise MarsError(f"The Ray cluster at {address} refused the token: {error}") from None
        except ConnectionError as error:
            if address == "auto":
                raise _build_no_cluster_error(address) from None
            if attempt == attempts:
                raise MarsError(f"{address} is open, but Ray could not connect: {error}") from None
            ray.shutdown()
        except RuntimeError as error:  # Such as another version of Python or Ray.
            raise MarsError(f"The Ray cluster at {address} refused this machine: {error}") from None
    signal.signal(signal.SIGTERM, on_termination)  # Ray's own handler would skip the cancelling.


def _check_nodes(options: RayOptions, nodes: Sequence[Mapping[str, Any]], caller: _Caller) -> None:
    """Raise if no node has the resources, since Ray would block indefinitely.

    A cluster without CPUs is accepted: its workers have not joined yet.
    """
    required = {"CPU": options.num_cpus, "GPU": options.num_gpus, **options.resources}
    eligible_nodes = [
        node for node in nodes if all(node["Resources"].get(x, 0) >= required[x] for x in required)
    ]
    if not eligible_nodes and any(node["Resources"].get("CPU") for node in nodes):
        requested_resources = ", ".join(f"{x:g} {name}" for name, x in required.items() if x)
        raise MarsError(
            f"No node of the Ray cluster has {requested_resources}. Add one, or lower "
            "num_cpus, num_gpus or resources under hydra.launcher."
        )
    if any(node["NodeManagerHostname"] != caller.host for node in eligible_nodes):
        check_not_loopback(caller.store_address)


def _run_tasks(
    options: RayOptions, caller: _Caller, tasks: Tasks, variable_names: Collection[str]
) -> list[Any]:
    import ray

    remote = ray.remote(_run_task).options(
        num_cpus=options.num_cpus, num_gpus=options.num_gpus, resources=options.resources
    )
    # An argument, because Ray shows a runtime environment in its logs and dashboard.
    variables = {
        k: x for k, x in os.environ.items() if k.startswith("MLFLOW_") or k in variable_names
    }
    started: list[Any] = []
    try:
        started.extend(remote.remote(task, caller, variables) for task in tasks)
        return list(ray.get(started))
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    finally:
        # Disconnecting kills workers; cancelling first lets them close their runs. Cancelling a
        # task that has just finished can abort this process, inside Ray.
        if started:
            for task in ray.wait(started, num_returns=len(started), timeout=0)[1]:
                ray.cancel(task)
            ray.wait(started, num_returns=len(started), timeout=_CANCEL_TIMEOUT_SECONDS)


def _run_task(task: Callable[[], Any], caller: _Caller, variables: Mapping[str, str]) -> Any:
    if socket.gethostname() != caller.host:  # This node may have joined after the first check.
        check_not_loopback(caller.store_address)
    os.environ.update(variables)
    return task()


def _build_no_cluster_error(address: str) -> MarsError:
    where = "on this machine" if address == "auto" else f"at {address}"
    return MarsError(
        f"There is no Ray cluster {where}. Start one with `ray start --head`, or name another "
        "with hydra.launcher.address=HOST:PORT."
    )
