"""The `combine` command: fit a plan on runs or files, and log it as one model if possible."""

import shlex
from argparse import Namespace
from pathlib import Path

from mars_mlflow.cli.fixes import format_cli_fix
from mars_mlflow.cli.flags import build_options, parse_values, reject_flags
from mars_mlflow.cli.terminal import print_line, show_input_notes
from mars_mlflow.comparison.result import Comparison
from mars_mlflow.data.labels import quote_names
from mars_mlflow.ensemble.plan import Plan
from mars_mlflow.errors import MarsError
from mars_mlflow.io.atomic_write import write_atomically
from mars_mlflow.io.formats.files import split_sheet
from mars_mlflow.options import (
    ComparisonOptions,
    LabelOptions,
    LayoutOptions,
    PlanModelOptions,
    PlanOptions,
    RunOptions,
    split_names,
)
from mars_mlflow.workflows.comparing.tables import compare_sources

_TABLE_SUFFIXES = {".csv", ".tsv", ".parquet", ".jsonl", ".json", ".xlsx", ".npy"}


def run_combine(arguments: Namespace) -> None:
    if not arguments.tracking_uri:
        return _combine(arguments)
    from mars_mlflow.tracking.store import use_tracking_uri

    with use_tracking_uri(arguments.tracking_uri):
        return _combine(arguments)


def _combine(arguments: Namespace) -> None:
    tokens = arguments.names + (
        split_names(arguments.joined_names) if arguments.joined_names else []
    )
    # Accept files as positional arguments, as the other commands do.
    files = [x for x in tokens if x not in (arguments.members or ()) and _is_table_file(x)]
    names = [token for token in tokens if token not in files]
    names = list(dict.fromkeys([*names, *(arguments.members or ())]))
    if files := files + arguments.files:
        _combine_files(arguments, names, files)
    else:
        _combine_runs(arguments, names)


def _is_table_file(token: str) -> bool:
    file, _ = split_sheet(Path(token))
    return bool(_TABLE_SUFFIXES & set(file.suffixes)) and file.exists()


def _combine_files(arguments: Namespace, names: list[str], files: list[str]) -> None:
    model_flags = ("register", "verify_rows", "env_manager")
    reject_flags(arguments, "on files, which have no runs or models", RunOptions, *model_flags)
    comparison = compare_sources(files, build_options(ComparisonOptions, arguments, budget=None))
    plan = _fit_plan(arguments, comparison, names, inputs=[*files, arguments.truth, arguments.data])
    if arguments.experiment or arguments.project:
        _log_plan(arguments, plan, None)


def _combine_runs(arguments: Namespace, names: list[str]) -> None:
    from mars_mlflow.tracking.store import Store
    from mars_mlflow.workflows.combining.plan_runs import select_cohort_to_combine
    from mars_mlflow.workflows.comparing.run_selection import RunRequest

    reject_flags(
        arguments,
        "on runs",
        LayoutOptions,
        LabelOptions,
        *([] if arguments.data else ["id_column"]),
    )
    # `budget` is the plan's, not the comparison's.
    request = build_options(RunRequest, arguments, experiment=arguments.experiment, budget=None)
    comparison, experiment_id = select_cohort_to_combine(Store(), request, names)
    _log_plan(
        arguments, _fit_plan(arguments, comparison, names, inputs=[arguments.data]), experiment_id
    )


def _fit_plan(
    arguments: Namespace, comparison: Comparison, names: list[str], inputs: list[str | None]
) -> Plan:
    plan_options = parse_values(arguments, PlanOptions)
    plan = comparison.combine(*names, **plan_options)
    show_input_notes(comparison, names)
    print_line(
        f"Chose among {quote_names(names or comparison.names)} on {comparison.instances:,} rows."
    )
    for line in ["", *repr(plan).splitlines(), ""]:
        print_line(line)
    # Under `mlflow run`, the working directory is the project's: write only if --out is given.
    if arguments.out or not arguments.project:
        output_directory = arguments.out or Path("mars-plan")
        with write_atomically(
            output_directory, inputs=[Path(file) for file in inputs if file]
        ) as directory:
            (directory / "plan.json").write_bytes(plan.to_json())
        plan_path = str(output_directory / "plan.json")
        print_line(f"To apply it to scores: mars_mlflow.Plan.load({plan_path!r}).predict(...)")
    return plan


def _log_plan(arguments: Namespace, plan: Plan, experiment_id: str | None) -> None:
    from mars_mlflow.tracking.comparison_runs import Destination
    from mars_mlflow.tracking.connection.errors import translate_store_errors
    from mars_mlflow.tracking.store import Store
    from mars_mlflow.workflows.combining.members import find_member_models
    from mars_mlflow.workflows.combining.plan_runs import record_plan

    options = build_options(PlanModelOptions, arguments)
    with translate_store_errors():
        store, run_id = Store(), arguments.project_run_id
        models = find_member_models(store, plan, {})
        missing_names = quote_names([name for name in plan.members if name not in models])
        if missing_names and arguments.register:
            raise MarsError(
                f"--register={arguments.register} has no model to register: none is stored for "
                f"{missing_names}. Run `mars-mlflow evaluate` on the models, and combine those "
                "runs. A plan can serve only single-label models."
            )
        experiment_id = (
            experiment_id or store.get_experiment(arguments.experiment, create=True).experiment_id
        )
        destination = Destination(store, experiment_id, store.get_project_run(run_id))
        logged = record_plan(destination, plan, models, options)
    print_line(f"Logged as run {logged.run_id[:8]} in {store}")
    if logged.model_uri:
        argv = ["combine", *(["--project"] if arguments.project else [])]
        print_line(logged.verification.format_message(lambda fix: format_cli_fix(fix, argv)))
        print_line(f"Serve it: mlflow models serve -m {shlex.quote(logged.model_uri)}")
    else:
        print_line(f"Logged the rule without a model, as none is stored for {missing_names}.")
