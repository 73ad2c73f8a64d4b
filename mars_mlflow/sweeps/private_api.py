"""Uses of Hydra's private API, needed only for launcher plugins such as Slurm's."""

from collections.abc import Collection
from functools import partial
from typing import Any

from omegaconf import DictConfig

from mars_mlflow.errors import MarsError
from mars_mlflow.workflows.train.launching import RunTasks, Tasks


def create_plugin_launcher(config: DictConfig) -> RunTasks:
    """Return a task runner for the plugin in `hydra.launcher`, outside `@hydra.main`."""
    try:
        from hydra._internal.callbacks import Callbacks
        from hydra.core.global_hydra import GlobalHydra
        from hydra.core.plugins import Plugins
        from hydra.types import HydraContext

        context = HydraContext(GlobalHydra.instance().config_loader(), Callbacks(config))
        instantiate = Plugins.instance().instantiate_launcher
    except (ImportError, AttributeError, TypeError) as error:
        raise MarsError(
            f"This version of Hydra cannot start a launcher plugin ({error}). Install "
            "hydra-core 1.3, or use hydra/launcher=joblib or ray."
        ) from None

    def run(tasks: Tasks, inherited: Collection[str]) -> list[Any]:
        launcher = instantiate(context, partial(_run_task, tasks), config)
        returns = launcher.launch([[f"+task={n}"] for n in range(len(tasks))], initial_job_idx=0)
        return [result.return_value for result in returns]

    return run


def _run_task(tasks: Tasks, config: DictConfig) -> Any:
    return tasks[config.task]()
