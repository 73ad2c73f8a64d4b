"""The `gate` command: test a candidate against a baseline, on files, runs or models."""

import os
import shlex
from argparse import Namespace
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from mars_mlflow.cli.evaluate import (
    build_evaluation,
    build_fix_formatter,
    is_model_location,
    parse_model_argument,
)
from mars_mlflow.cli.flags import (
    build_options,
    format_extension_arguments,
    parse_values,
    reject_flags,
)
from mars_mlflow.cli.terminal import print_line, show_input_notes
from mars_mlflow.comparison.gates.gate import Gate
from mars_mlflow.comparison.gates.validation import validate_gate_options
from mars_mlflow.comparison.result import Comparison
from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.inference.pool import InferencePool
from mars_mlflow.io.atomic_write import remove_generated_files, write_atomically
from mars_mlflow.options import (
    ComparisonOptions,
    GateOptions,
    InferenceOptions,
    LabelOptions,
    LayoutOptions,
)
from mars_mlflow.report.gate_summary import format_gate_text, write_gate_files
from mars_mlflow.workflows.comparing.contact_ids import hide_contact_ids
from mars_mlflow.workflows.comparing.tables import compare_sources

if TYPE_CHECKING:
    from mars_mlflow.workflows.gate import GateCohort

_FAILED_EXIT_CODE = 3
_UNKNOWN_SAMPLE_ARGUMENTS = ["PREDICTIONS", "--extend=SAMPLE"]
_FILE_NAMES = ("gate.md", "gate.json", "lost.csv", "new_false.csv")


def run_gate(arguments: Namespace) -> int:
    # Under `mlflow run`, the working directory is the project's: write only if --out is given.
    output_directory = arguments.out or (None if arguments.project else Path("mars-gate"))
    inputs = [Path(x) for x in (*arguments.files, arguments.data, arguments.truth) if x]
    if output_directory and (output_directory / "gate.md").is_file():
        # If this gate ends in an error, CI must not find a stale "passed" summary.
        remove_generated_files(output_directory, ["gate.md", "gate.json"], inputs)
    validate_gate_options(build_options(GateOptions, arguments))
    names = _list_names(arguments)
    stored = None
    if _are_models(arguments, names):
        reject_flags(arguments, "in a gate on models", LayoutOptions)
        stored = _load_models(arguments)
    elif arguments.files:
        reject_flags(arguments, "in a gate on files of predictions", InferenceOptions, "promote")
    else:
        reject_flags(arguments, "in a gate on runs", InferenceOptions, LayoutOptions, LabelOptions)
        stored = _load_runs(arguments)
    comparison = stored.cohort.comparison if stored else _compare_files(arguments)
    is_logged = stored or arguments.experiment or os.environ.get("MLFLOW_TRACKING_URI")
    if is_logged:
        comparison = hide_contact_ids(comparison, arguments.id_column)
    baseline, candidate, *references = comparison.names if stored else names
    options = parse_values(arguments, GateOptions)
    options["reference"] = references
    gate = comparison.gate(baseline, candidate, **options)

    if gate.additional_labels:
        inputs_text = shlex.join(_get_extension_arguments(arguments, stored))
        command = f"mars-mlflow sample {inputs_text} --size={gate.additional_labels}"
        gate = replace(gate, reasons=(*gate.reasons, f"To draw more rows to label: {command}"))

    show_input_notes(comparison)
    for line in format_gate_text(gate):
        print_line(line)
    with ExitStack() as stack:
        if output_directory:  # Committed last, so that no error follows a summary of a pass.
            directory = stack.enter_context(
                write_atomically(output_directory, inputs=inputs, expected=_FILE_NAMES)
            )
            write_gate_files(gate, comparison.predictions.notes, directory)
        if is_logged:
            try:
                _publish_gate(arguments, gate, comparison, stored)
            except OSError as error:  # Otherwise it is attributed to `output_directory`.
                raise MarsError(f"Cannot log the gate: {error}.") from None
    if output_directory:
        print_line(f"Summary: {output_directory / 'gate.md'}")
    return 0 if gate.passed else _FAILED_EXIT_CODE


def _list_names(arguments: Namespace) -> list[str]:
    return [arguments.baseline, arguments.candidate, *(arguments.reference or ())]


def _are_models(arguments: Namespace, names: list[str]) -> bool:
    """Return whether all `names` are models. Raise `MarsError` if only some are."""
    # Without a table, a name with no slash is a run name, even if a model directory matches it.
    has_table = bool(arguments.files or arguments.data)
    are_models = [
        (has_table or "/" in name) and is_model_location(parse_model_argument(name)[1])
        for name in names
    ]
    if any(are_models) and not all(are_models):
        raise MarsError(
            f'"{names[are_models.index(True)]}" is a model, and "{names[are_models.index(False)]}" '
            "is not a model URI or directory. --baseline and --candidate must be two models or "
            "two classifier names, and each --reference of the same kind."
        )
    return all(are_models)


def _compare_files(arguments: Namespace) -> Comparison:
    options = build_options(ComparisonOptions, arguments)
    names = _list_names(arguments)
    try:
        comparison = compare_sources(arguments.files, options)
        # A classifier outside the gate must not remove rows from it.
        has_dropped_rows = comparison.predictions.provenance.unshared_row_count
        if not (has_dropped_rows and set(names) < set(comparison.names)):
            return comparison
    except MarsError as error:
        # --baseline and --candidate identify the classifier columns of an ambiguous wide table.
        suggested_names = [fix.options.get("classifiers") for fix in error.fixes]
        if options.classifiers or not any(
            isinstance(x, list) and set(names) <= set(x) for x in suggested_names
        ):
            raise
    arguments.classifiers = names
    return compare_sources(arguments.files, replace(options, classifiers=names))


def _get_extension_arguments(arguments: Namespace, stored: GateCohort | None) -> list[str]:
    """Return the arguments of `sample` that name the gate's predictions and its sample."""
    if stored:
        return list(stored.candidate.sample_arguments or _UNKNOWN_SAMPLE_ARGUMENTS)
    return format_extension_arguments(arguments) or _UNKNOWN_SAMPLE_ARGUMENTS


def _load_models(arguments: Namespace) -> GateCohort:
    tables = [*arguments.files, *filter(None, [arguments.data])]
    if len(tables) != 1:
        raise MarsError(
            "Models are gated on one table, with their features and the true labels. ",
            *(
                ["Name only that."]
                if tables
                else ["To name it, ", Fix(data=Placeholder("TABLE")), "."]
            ),
        )
    with InferencePool(arguments.env_manager or "local", arguments.timeout) as workers:
        workers.warm_up()
        from mars_mlflow.tracking.connection.errors import translate_store_errors
        from mars_mlflow.tracking.store import Store
        from mars_mlflow.workflows.gate import load_gate_models

        request = build_evaluation(arguments, tables[0], _list_names(arguments))
        with translate_store_errors():
            return load_gate_models(
                Store(),
                request,
                arguments.promote,
                workers,
                print_line,
                build_fix_formatter(arguments),
            )


def _load_runs(arguments: Namespace) -> GateCohort:
    from mars_mlflow.tracking.connection.errors import translate_store_errors
    from mars_mlflow.tracking.store import Store
    from mars_mlflow.workflows.comparing.run_selection import RunRequest
    from mars_mlflow.workflows.gate import load_gate_runs

    request = build_options(RunRequest, arguments, experiment=arguments.experiment)
    with translate_store_errors():
        return load_gate_runs(Store(), _list_names(arguments), request, arguments.promote)


def _publish_gate(
    arguments: Namespace, gate: Gate, comparison: Comparison, stored: GateCohort | None
) -> None:
    from mars_mlflow.tracking.comparison_runs import Destination
    from mars_mlflow.tracking.connection.errors import translate_store_errors
    from mars_mlflow.tracking.store import Store
    from mars_mlflow.workflows.gate import promote_candidate, publish_gate

    with translate_store_errors():
        store = Store()
        project_run = store.get_project_run(arguments.project_run_id)
        experiment_id = (stored and stored.experiment_id) or store.get_experiment(
            arguments.experiment, create=True
        ).experiment_id
        destination = Destination(store, experiment_id, project_run)
        run_id = publish_gate(destination, gate, comparison, stored, print_line)
        if stored and stored.promotion:
            print_line(promote_candidate(stored, gate, run_id))
