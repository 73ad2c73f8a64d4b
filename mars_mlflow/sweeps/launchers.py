"""Create a study's launcher from `hydra.launcher`."""

import signal
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import joblib
from omegaconf import DictConfig

from mars_mlflow.errors import MarsError
from mars_mlflow.redaction import redact_uris
from mars_mlflow.sweeps.cluster_checks import check_slurm
from mars_mlflow.sweeps.composition import Composer
from mars_mlflow.sweeps.engine_options import (
    JoblibOptions,
    RayOptions,
    get_engine_name,
    read_options,
)
from mars_mlflow.sweeps.private_api import create_plugin_launcher
from mars_mlflow.sweeps.ray_launcher import open_ray
from mars_mlflow.tracking.store import Store
from mars_mlflow.workflows.train.launching import Launcher, RunTasks, Tasks


@contextmanager
def open_launcher(
    composer: Composer, config: DictConfig, store: Store
) -> Iterator[Launcher | None]:
    """Validate the launcher's config and yield it, before anything is trained or stored."""
    node = config.hydra.launcher
    engine = get_engine_name(node)
    if engine == "BasicLauncher":
        yield None
    elif engine == "joblib":
        yield _create_joblib_launcher(read_options(JoblibOptions, node))
    elif engine == "ray":
        with open_ray(read_options(RayOptions, node), store) as run:
            yield Launcher(partial(_run_with_error_translation, run))
    else:
        if engine == "SlurmLauncher":
            check_slurm(store)
        # A plugin writes its config to disk, and the sweeper's storage may hold a password.
        all_overrides = (*config.hydra.overrides.hydra, *config.hydra.overrides.task)
        sweeper_keys = ("hydra.sweeper", "hydra/sweep")
        overrides = [x for x in all_overrides if not x.lstrip("+").startswith(sweeper_keys)]
        run = create_plugin_launcher(composer.compose(overrides))
        yield Launcher(partial(_run_with_error_translation, run))


def _create_joblib_launcher(options: JoblibOptions) -> Launcher:
    def run(tasks: Tasks, inherited: Collection[str]) -> list[Any]:
        # A terminal sends Ctrl-C to the workers too. The parent kills them and closes their runs.
        pool = joblib.Parallel(
            options.n_jobs,
            backend="loky",
            batch_size=1,
            initializer=signal.signal,
            initargs=(signal.SIGINT, signal.SIG_IGN),
        )
        return list(pool(joblib.delayed(task)() for task in tasks))

    def should_parallelize(task_count: int, seconds: float) -> bool:
        workers = min(joblib.effective_n_jobs(options.n_jobs), joblib.cpu_count(), task_count)
        return bool(task_count * seconds * (1 - 1 / workers) >= options.start_seconds)

    return Launcher(partial(_run_with_error_translation, run), should_parallelize)


def _run_with_error_translation(
    run: RunTasks, tasks: Tasks, variables: Collection[str]
) -> Sequence[Any]:
    try:
        return run(tasks, variables)
    except MarsError:
        raise
    except Exception as error:  # Each launcher raises different types for a failed worker.
        raise MarsError(
            f"The launcher failed with {type(error).__name__}: "
            f"{redact_uris(error).strip()[-600:]}\n"
            "Completed runs are kept. Fix the cause and run the command again."
        ) from None
