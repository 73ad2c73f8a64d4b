"""The `train` command: run one job or a sweep."""

import os
import shlex
from argparse import Namespace
from contextlib import nullcontext

from mars_mlflow.errors import MarsError
from mars_mlflow.report.images.renderer import open_renderer
from mars_mlflow.sweeps.overrides import Command, read_command


def run_train(arguments: Namespace) -> None:
    # Arrow's default pool retains the memory freed after reading, which fitting cannot reuse.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    command = read_command(arguments.words)
    if arguments.project_run_id and command.experiment:
        raise MarsError("Under mlflow run, name the experiment with its --experiment-name option.")
    renders_images = not command.show_config and command.settings.get("compare") != "false"
    # A sweep always renders images. A single job may reuse its comparison, so start lazily.
    with open_renderer(early=command.multirun) if renders_images else nullcontext():
        _run_command(command, arguments.project_run_id)


def _run_command(command: Command, project_run_id: str | None) -> None:
    from omegaconf import OmegaConf

    from mars_mlflow.cli.terminal import print_line, show_outcome
    from mars_mlflow.sweeps.composition import open_composer, strip_hydra_config
    from mars_mlflow.tracking.store import Store
    from mars_mlflow.workflows.train.launching import StudySetup
    from mars_mlflow.workflows.train.study import train

    with open_composer(command) as composer:
        if command.show_config:
            print(
                OmegaConf.to_yaml(strip_hydra_config(composer.compose(composer.overrides))), end=""
            )
            return
        setup = StudySetup(Store(), command.experiment, project_run_id, print_line)
        if command.multirun:
            from mars_mlflow.sweeps.sweeper import run_sweep

            outcome = run_sweep(composer, setup)
        else:
            (job,) = composer.build_jobs(composer.compose(composer.overrides))
            outcome = train(job, setup)
    show_outcome(outcome, setup.store, in_project=bool(project_run_id))
    if outcome.published and not command.multirun and "classifiers" not in command.settings:
        print_line(_suggest_stack(command, in_project=bool(project_run_id)))
    if outcome.failures:
        reasons = "".join(f"\n  {x.name}: {x.format_reason()}" for x in outcome.failures)
        raise MarsError(
            f"These classifiers are missing; each FAILED run has its traceback in error.txt. Fix "
            f"them and run this again, which reuses the rest.{reasons}"
        )


def _suggest_stack(command: Command, *, in_project: bool) -> str:
    from mars_mlflow.training.catalog import STACK_CLASSIFIERS

    settings = [f"classifiers={','.join(STACK_CLASSIFIERS)}"]
    if not any(key.startswith("split") for key in command.settings):
        settings.append("split=cv")
    experiment = ["--experiment", command.experiment] if command.experiment else []
    combine = shlex.join(["mars-mlflow", "combine", "--stack", *experiment])
    if in_project:
        settings, combine = [f"-P {x}" for x in settings], "mlflow run . -e combine -P stack=true"
    return f"For a stronger model, add {' '.join(settings)} (extra 'boosting'), then run: {combine}"
