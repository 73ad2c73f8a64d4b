"""Run a sweep: a grid or Optuna proposes jobs, and a study trains each classifier of theirs once.

Hydra's own sweepers would launch every job, and jobs that share a classifier would each train it.
"""

import math
from dataclasses import replace
from importlib.util import find_spec
from itertools import islice, product

from mars_mlflow.errors import MarsError
from mars_mlflow.extras import build_missing_extra_error
from mars_mlflow.progress import track_progress
from mars_mlflow.sweeps.composition import MAX_JOBS, Composer, check_job_count
from mars_mlflow.sweeps.engine_options import OptunaOptions, get_engine_name, read_options
from mars_mlflow.sweeps.launchers import open_launcher
from mars_mlflow.sweeps.sweep_space import SweepSpace
from mars_mlflow.training.job import Job
from mars_mlflow.workflows.outcome import WorkflowResult
from mars_mlflow.workflows.train.launching import StudySetup
from mars_mlflow.workflows.train.study import Study


def run_sweep(composer: Composer, setup: StudySetup) -> WorkflowResult:
    space = SweepSpace(composer)
    sweeper = space.config.hydra.sweeper
    if get_engine_name(sweeper) not in ("BasicSweeper", "optuna"):
        raise MarsError(f"{get_engine_name(sweeper)} is not supported. Use hydra/sweeper=optuna.")
    with open_launcher(composer, space.config, setup.store) as launcher:
        study = Study(replace(setup, launcher=launcher))
        if get_engine_name(sweeper) == "optuna":
            if not find_spec("optuna"):
                raise build_missing_extra_error("hydra/sweeper=optuna", "optuna")
            from mars_mlflow.sweeps.optuna_sweeper import run_optuna_sweep

            run_optuna_sweep(read_options(OptunaOptions, sweeper), space, study)
        else:
            with track_progress("Checking the jobs"):
                jobs = [study.check(job) for job in _build_grid_jobs(space)]
            study.run(jobs)
    return study.finish()


def _build_grid_jobs(space: SweepSpace) -> list[Job]:
    values = {}
    for key, axis in space.axes.items():
        if not axis.is_discrete_sweep():
            raise MarsError(
                f"{key} is an interval, which has no list of values. Give some, as in 1,2,4; or "
                "let hydra/sweeper=optuna choose them."
            )
        values[key] = list(islice(axis.sweep_string_iterator(), MAX_JOBS + 1))
        if not 0 < len(values[key]) <= MAX_JOBS:
            raise MarsError(f"{key} must have 1 to {MAX_JOBS:,} values; got {axis.input_line}.")
    check_job_count(math.prod(map(len, values.values())))
    jobs: list[Job] = []
    for point in product(*values.values()):
        jobs += space.build_jobs(dict(zip(values, point, strict=True)))
        check_job_count(len(jobs))
    return jobs
