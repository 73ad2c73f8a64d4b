"""Terminal output of the commands."""

import re
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

import pandas as pd

from mars_mlflow.comparison.notes import describe_weights
from mars_mlflow.comparison.result import Comparison
from mars_mlflow.data.labels import quote_names
from mars_mlflow.data.provenance import LeftOut
from mars_mlflow.display_text import to_printable
from mars_mlflow.progress import suspend_progress
from mars_mlflow.redaction import redact_uris
from mars_mlflow.report.display_names import DisplayNames
from mars_mlflow.report.findings import build_summary, describe_command, describe_retirement
from mars_mlflow.report.reasons_text import format_reason_lines
from mars_mlflow.report.text import WIDTH, format_leaderboard
from mars_mlflow.workflows.outcome import PublishedComparison, WorkflowResult

if TYPE_CHECKING:
    from mars_mlflow.tracking.store import Store

VIEW_RELOAD_HINT = "If a reload drops the columns, open this link again."

_MAX_LISTED_EXCLUSIONS = 20
_MAX_TABLE_ROWS = 30
_MAX_LEADERBOARDS = 3


def print_line(line: str) -> None:
    with suspend_progress():
        print(to_printable(redact_uris(line)))


def show_input_notes(comparison: Comparison, names: Sequence[str] = ()) -> None:
    """Print the positive class and the input's notes, except those on none of `names`."""
    _print_positive_class(comparison)
    for note in describe_weights(comparison):
        print_paragraph(note)
    for note in comparison.predictions.notes:
        subjects = {name for name in comparison.names if quote_names([name]) in note}
        is_truncated = re.search(r'" and [\d,]+ more', note)
        if not (names and subjects) or is_truncated or subjects.intersection(names):
            print_paragraph(note)


def show_comparison(comparison: Comparison, command: str) -> None:
    """Print `comparison`. `command` is the command line that fits the recommended plan."""
    show_leaderboard(comparison)
    show_findings(comparison, command)


def show_leaderboard(comparison: Comparison) -> None:
    _print_positive_class(comparison)
    for note in comparison.notes:
        print_paragraph(note)
    _show_left_out(comparison.left_out)
    print(f"\n{format_leaderboard(comparison)}\n")


def show_findings(comparison: Comparison, command: str) -> None:
    for sentence in build_summary(comparison):
        print_paragraph(sentence)
    shorten_names = DisplayNames(comparison.names).shorten_names
    if retirement := describe_retirement(comparison):
        print_paragraph(shorten_names(retirement))
    if recommendation := comparison.recommendation:
        print_paragraph(shorten_names(f"Recommendation: {recommendation}"))
        if command:
            print_line(f"{describe_command(recommendation)}: {command}")
    for line in format_reason_lines(comparison):
        print(line)


def show_outcome(outcome: WorkflowResult, store: Store, *, in_project: bool) -> None:
    # For a sweep over many splits, print the summary tables instead of each leaderboard.
    is_summarized = outcome.tables and len(outcome.published) > _MAX_LEADERBOARDS
    for published in () if is_summarized else outcome.published:
        print()
        print_line(f"== {published.title} ==")
        show_comparison(published.comparison, published.command)
        if published.reused:
            print_line(
                f"Nothing has changed, so this is the last comparison (run {published.run_id[:8]})."
            )
        print_line(f"Report: {get_report_url(published, store)}")
    if "sets" in outcome.tables:
        _show_table("Sets, by the recall of their union", outcome.tables["sets"])
    if {"splits", "seeds"} & set(outcome.tables.get("classifiers", ())):
        _show_table("Classifiers", outcome.tables["classifiers"])
    print()
    _show_left_out(outcome.left_out)
    if outcome.view_link and store.ui_url:
        print_line(f"In the MLflow UI: {store.ui_url}/{outcome.view_link}")
        print_line(VIEW_RELOAD_HINT)
    elif outcome.view_link and store.is_hosted:
        print_line("The runs are in your service's own MLflow UI.")
    elif outcome.view_link and in_project:  # Only `mlflow` is sure to be installed.
        print_line("To see it in the MLflow UI, run `make ui`; or run `mlflow ui` and open")
        print_line(f"http://127.0.0.1:5000/{outcome.view_link}")
        print_line(VIEW_RELOAD_HINT)
    elif outcome.view_link:
        print_line("To see it in the MLflow UI, run: mars-mlflow ui")
    elif not outcome.failures:
        print_line("Nothing was compared. Next: mars-mlflow compare")


def _print_positive_class(comparison: Comparison) -> None:
    task = comparison.task
    print_line(
        f"Task: {task.reason}" if task.pools_classes else f"Positive class: {task} ({task.reason})"
    )


def print_paragraph(text: str) -> None:
    print(textwrap.fill(to_printable(text), WIDTH, break_long_words=False, break_on_hyphens=False))


def _show_left_out(left_out: Sequence[LeftOut]) -> None:
    for item in left_out[:_MAX_LISTED_EXCLUSIONS]:
        print_line(f"Left out {item.name}: {item.format_reason()}")
    if len(left_out) > _MAX_LISTED_EXCLUSIONS:
        print_line(f"Left out {len(left_out) - _MAX_LISTED_EXCLUSIONS:,} more.")


def _show_table(title: str, table: pd.DataFrame) -> None:
    formatted = table.head(_MAX_TABLE_ROWS).copy()
    for column in table.select_dtypes("float"):
        if not column.endswith("_sd"):
            deviations = formatted.pop(f"{column}_sd") if f"{column}_sd" in formatted else None
            format_spec = (
                ".3f" if column != "false_positives" else ".0f" if deviations is None else ".1f"
            )
            formatted[column] = [f"{value:{format_spec}}" for value in formatted[column]]
            if deviations is not None:
                formatted[column] += [f" ±{value:{format_spec}}" for value in deviations]
    repeats = " and ".join(table.columns.intersection(["splits", "seeds"]))
    subtitle = f" (mean ± standard deviation over {repeats})" if repeats else ""
    print(f"\n{title}{subtitle}")
    print(formatted.map(lambda cell: to_printable(str(cell))).to_string(index=False))
    if len(table) > _MAX_TABLE_ROWS:
        print(
            f"... and {len(table) - _MAX_TABLE_ROWS:,} more, in the artifacts of the sweep's run."
        )


def get_report_url(published: PublishedComparison, store: Store) -> str:
    if store.ui_url:
        return f"{store.ui_url}/{published.report_link}"
    location = urlsplit(published.artifact_uri)
    directory = unquote(location.path) if location.scheme == "file" else published.artifact_uri
    return f"{directory}/report.html"
