"""Validate that the tracking store is reachable from a cluster's workers."""

import re
import shutil

from mars_mlflow.errors import MarsError
from mars_mlflow.tracking.store import Store

_LOOPBACK = re.compile(r"[\w+]+://(?:localhost|127[.\d]+|\[::1\]|0\.0\.0\.0)(?:[:/?]|$)", re.I)


def check_slurm(store: Store) -> None:
    check_remote_store(store)
    check_not_loopback(str(store))
    if not shutil.which("sbatch"):
        raise MarsError(
            "There is no sbatch on the PATH. Run this on the Slurm cluster's login node, or "
            "try the sweep here with hydra/launcher=submitit_local."
        )


def check_remote_store(store: Store) -> None:
    if store.path:
        raise MarsError(
            f"Workers on a cluster can't share the local store {store}. Start `mlflow server` "
            "where they can reach it, and set MLFLOW_TRACKING_URI to its address."
        )


def check_not_loopback(store_address: str) -> None:
    if _LOOPBACK.match(store_address):
        raise MarsError(
            f"To a worker on another machine, {store_address} is that worker itself. Set "
            "MLFLOW_TRACKING_URI to an address that the workers can reach."
        )
