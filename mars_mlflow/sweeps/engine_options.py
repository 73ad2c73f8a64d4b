"""The settings under `hydra.sweeper` and `hydra.launcher`, for the built-in engines.

Hydra's plugins of the same names pin an old Optuna and an old cloudpickle, or start workers for
any amount of work. These are stored after Hydra has loaded its plugins, and so replace them.
"""

from dataclasses import dataclass, field
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import MISSING, DictConfig, OmegaConf

from mars_mlflow.errors import MarsError

_SAMPLERS = {"tpe": "TPESampler", "random": "RandomSampler", "nsgaii": "NSGAIISampler"}


@dataclass
class OptunaOptions:
    defaults: list[Any] = field(default_factory=lambda: ["_self_", {"sampler": "tpe"}])
    engine: str = "optuna"
    sampler: Any = MISSING
    n_trials: int = 20
    n_jobs: int = 2
    """The number of trials per batch."""
    direction: str = "maximize"
    storage: str | None = None
    study_name: str | None = None
    params: dict[str, str] = field(default_factory=dict)
    """Additional swept parameters, in the format of Hydra's sweepers."""

    def __post_init__(self) -> None:
        if min(self.n_trials, self.n_jobs) < 1:
            raise MarsError(
                "hydra.sweeper.n_trials and n_jobs must be 1 or more; "
                f"got n_trials={self.n_trials}, n_jobs={self.n_jobs}."
            )
        if self.direction not in ("maximize", "minimize"):
            raise MarsError(
                f"hydra.sweeper.direction must be maximize or minimize; got {self.direction!r}."
            )


@dataclass
class JoblibOptions:
    engine: str = "joblib"
    n_jobs: int = -1
    start_seconds: float = 6.0
    """Worker startup time. Workers start only if the estimated saving exceeds it."""

    def __post_init__(self) -> None:
        if self.n_jobs == 0:
            raise MarsError("hydra.launcher.n_jobs is 0. Give a count, or -1 for one per core.")


@dataclass
class RayOptions:
    engine: str = "ray"
    address: str = "${oc.env:RAY_ADDRESS,auto}"
    client_port: int = 10001
    """The head's Ray Client port, for machines outside the cluster."""
    num_cpus: float = 1
    num_gpus: float = 0
    resources: dict[str, float] = field(default_factory=dict)


def register_engines() -> None:
    store = ConfigStore.instance()
    store.store("optuna", OptunaOptions, group="hydra/sweeper")
    store.store("joblib", JoblibOptions, group="hydra/launcher")
    store.store("ray", RayOptions, group="hydra/launcher")
    for name, sampler in _SAMPLERS.items():
        node = {"_target_": f"optuna.samplers.{sampler}", "seed": None}
        store.store(name, node, group="hydra/sweeper/sampler")


def get_engine_name(node: DictConfig) -> str:
    """Return a built-in engine's name, or a Hydra class name such as `BasicSweeper`."""
    name = node.engine if "engine" in node else node["_target_"]
    return str(name).rpartition(".")[2]


def read_options[Options](options_class: type[Options], node: DictConfig) -> Options:
    values: Any = OmegaConf.to_container(node, resolve=True)
    try:
        return options_class(**values)
    except TypeError as error:
        raise MarsError(f"{node.engine}: {error}. Remove that key.") from None
