"""The `evaluate` command: compare models that are stored in MLflow."""

import gc
import re
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from mars_mlflow.cli.fixes import format_cli_fix
from mars_mlflow.cli.flags import build_options
from mars_mlflow.errors import Fix, MarsError
from mars_mlflow.inference.pool import InferencePool

if TYPE_CHECKING:
    from mars_mlflow.workflows.evaluating.step import Evaluation

_URI_PATTERN = r"[A-Za-z][\w+.-]+:/"


def run_evaluate(arguments: Namespace) -> None:
    gc.set_threshold(2_000_000)  # Above the imports' allocations. Models run in workers.
    with InferencePool(arguments.env_manager or "local", arguments.timeout) as workers:
        workers.warm_up()  # Start the worker in parallel with the slow imports.
        from mars_mlflow.report.images.renderer import open_renderer

        with open_renderer(early=False):
            from mars_mlflow.cli.terminal import print_line, show_outcome
            from mars_mlflow.tracking.store import Store
            from mars_mlflow.workflows.evaluating.step import run_evaluation_step

            request = build_evaluation(arguments, arguments.dataset, arguments.model)
            store, format_fix = Store(), build_fix_formatter(arguments)
            outcome = run_evaluation_step(
                store, request, workers, print_line, format_fix, arguments.project_run_id
            )
    show_outcome(outcome, store, in_project=arguments.project)
    if outcome.failures:
        reasons = "".join(f"\n  {x.name}: {x.format_reason()}." for x in outcome.failures)
        raise MarsError(
            f"These models failed. Fix them and run this again, which reuses the rest.{reasons}"
        )


def build_evaluation(arguments: Namespace, table: str, models: Sequence[str]) -> Evaluation:
    """Build the request from the flags that `evaluate` and `gate` share."""
    from mars_mlflow.workflows.evaluating.step import Evaluation

    named_models = [parse_model_argument(text) for text in models]
    return build_options(
        Evaluation, arguments, models=named_models, data=table, experiment=arguments.experiment
    )


def build_fix_formatter(arguments: Namespace) -> Callable[[Fix], str]:
    return lambda fix: format_cli_fix(fix, ["--project"] if arguments.project else [])


def parse_model_argument(text: str) -> tuple[str | None, str]:
    """Parse `NAME=URI`, or an unnamed URI, which may itself contain an equals sign.

    >>> parse_model_argument("new=runs:/1/model"), parse_model_argument("s3://b/day=1/model")
    (('new', 'runs:/1/model'), (None, 's3://b/day=1/model'))
    """
    name, _, uri = text.partition("=")
    return (name, uri) if name and uri and not is_model_location(text) else (None, text)


def is_model_location(text: str) -> bool:
    return (
        bool(re.match(_URI_PATTERN, text)) or Path(text).expanduser().joinpath("MLmodel").is_file()
    )
