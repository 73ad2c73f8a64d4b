"""The `score`, `shinethrough` and `occlusion` commands, which need no tracking store."""

from argparse import Namespace
from contextlib import nullcontext, suppress
from pathlib import Path

from mars_mlflow.cli.flags import build_options, parse_values
from mars_mlflow.cli.terminal import (
    get_report_url,
    print_line,
    show_findings,
    show_input_notes,
    show_leaderboard,
)
from mars_mlflow.comparison.result import Comparison
from mars_mlflow.options import ComparisonOptions
from mars_mlflow.report.images.renderer import open_renderer
from mars_mlflow.report.next_step import format_combine_command
from mars_mlflow.report.output_directory import (
    stage_report_directory,
    write_report_files,
    write_score,
)
from mars_mlflow.report.page import PageOptions
from mars_mlflow.report.text import format_matrices
from mars_mlflow.workflows.comparing.contact_ids import hide_contact_ids
from mars_mlflow.workflows.comparing.tables import compare_sources


def run_score(arguments: Namespace) -> None:
    """Validate the output directory, print the leaderboard, and then write the files."""
    with_images, inputs = not arguments.no_png, list_input_files(arguments)
    with open_renderer() if with_images else nullcontext():
        comparison = _compare_files(arguments)
        with stage_report_directory(
            arguments.out, images=with_images, inputs=inputs
        ) as staging_directory:
            with suppress(BrokenPipeError):  # Write the files even if stdout is closed.
                show_leaderboard(comparison)
            options = parse_values(arguments, ComparisonOptions)
            command = format_combine_command(comparison, options, arguments.files)
            with suppress(BrokenPipeError):
                show_findings(comparison, command)
            write_report_files(
                comparison,
                staging_directory,
                images=with_images,
                options=PageOptions(command=command),
            )
    print()
    print_line(f"Report: {arguments.out / 'report.html'}")
    if arguments.experiment:
        _publish_score(arguments, hide_contact_ids(comparison, arguments.id_column), command)


def _publish_score(arguments: Namespace, comparison: Comparison, command: str) -> None:
    from mars_mlflow.tracking.comparison_runs import Destination
    from mars_mlflow.tracking.connection.errors import translate_store_errors
    from mars_mlflow.tracking.store import Store
    from mars_mlflow.workflows.score_runs import publish_score_run

    with translate_store_errors():
        store = Store()
        experiment_id = store.get_experiment(arguments.experiment, create=True).experiment_id
        destination = Destination(store, experiment_id)
        published = publish_score_run(destination, comparison, arguments.files, command)
    print_line(f"Logged as run {published.run_id[:8]} in {store}")
    print_line(f"Its report: {get_report_url(published, store)}")


def run_single_score(arguments: Namespace) -> None:
    name = arguments.command
    with nullcontext() if arguments.no_png else open_renderer():
        comparison = _compare_files(arguments)
        write_score(
            comparison,
            name,
            arguments.out,
            images=not arguments.no_png,
            inputs=list_input_files(arguments),
        )
    show_input_notes(comparison)
    print(f"\n{format_matrices(comparison, name)}\n")
    print_line(
        f"Wrote {arguments.out / name}.txt" + ("" if arguments.no_png else f" and {name}.png")
    )


def _compare_files(arguments: Namespace) -> Comparison:
    return compare_sources(arguments.files, build_options(ComparisonOptions, arguments))


def list_input_files(arguments: Namespace) -> list[Path]:
    """Return every input file that the arguments name."""
    others = (getattr(arguments, option, None) for option in ("truth", "data"))
    return [Path(file) for file in [*arguments.files, *others] if file]
