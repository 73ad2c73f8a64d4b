"""The `compare` and `import` commands, which work on runs without training."""

import shlex
from argparse import Namespace
from pathlib import Path

from mars_mlflow.cli.flags import build_options, format_extension_arguments, reject_flags
from mars_mlflow.cli.terminal import print_line, show_outcome
from mars_mlflow.io.atomic_write import write_atomically
from mars_mlflow.io.contact_details import replace_contact_ids
from mars_mlflow.io.layouts.export import write_long_csv
from mars_mlflow.options import ComparisonOptions, LabelOptions, LayoutOptions
from mars_mlflow.report.images.renderer import open_renderer
from mars_mlflow.workflows.comparing.tables import read_sources
from mars_mlflow.workflows.outcome import WorkflowResult


def run_compare(arguments: Namespace) -> None:
    with open_renderer():  # Start the browser in parallel with the import of MLflow.
        from mars_mlflow.tracking.store import Store
        from mars_mlflow.workflows.comparing.external_step import is_external, run_external_step
        from mars_mlflow.workflows.comparing.run_selection import RunRequest
        from mars_mlflow.workflows.comparing.runs import run_comparison_step

        request = build_options(RunRequest, arguments, experiment=arguments.experiment)
        store = Store()
        if is_external(store, request):
            outcome = run_external_step(store, request, arguments.project_run_id)
        else:
            reject_flags(arguments, "without --table", LayoutOptions, LabelOptions)
            outcome = run_comparison_step(store, request, print_line, arguments.project_run_id)
    show_outcome(outcome, store, in_project=arguments.project)
    if arguments.export:
        _export_predictions(outcome, arguments.export)


def run_import(arguments: Namespace) -> None:
    from mars_mlflow.tracking.store import Store
    from mars_mlflow.workflows.importing import import_predictions

    store = Store()
    predictions = read_sources(arguments.files, build_options(ComparisonOptions, arguments))
    predictions = replace_contact_ids(predictions, arguments.id_column)
    for note in predictions.notes:
        print_line(note)
    import_predictions(
        store,
        predictions,
        experiment=arguments.experiment,
        positive=arguments.positive,
        report_progress=print_line,
        sample_arguments=format_extension_arguments(arguments),
    )
    option = f" --experiment={shlex.quote(arguments.experiment)}" if arguments.experiment else ""
    print_line(f"Next: mars-mlflow compare{option}")


def _export_predictions(outcome: WorkflowResult, path: Path) -> None:
    """Write one file per test set. Several files are numbered in the printed order."""
    for number, published in enumerate(outcome.published, start=1):
        stem, dot, suffixes = path.name.partition(".")
        numbered_path = path.with_name(f"{stem}-{number}{dot}{suffixes}")
        file = path if len(outcome.published) == 1 else numbered_path
        with write_atomically(file.parent) as staging_directory:
            write_long_csv(published.comparison.predictions, staging_directory / file.name)
        print_line(f"Exported {file}")
