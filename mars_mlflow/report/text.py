"""The leaderboard and the paper's matrices as plain text."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from mars_mlflow.comparison.result import Comparison
from mars_mlflow.data.short_names import shorten_names
from mars_mlflow.display_text import measure_width, wrap_text
from mars_mlflow.report.formatting import (
    TITLES,
    Score,
    describe_coverage,
    describe_sample,
    describe_score,
    describe_truncation,
    format_count,
    format_decimal,
    format_interval,
    format_missed_count,
    get_hit_noun,
    get_unit_noun,
    pluralize,
)
from mars_mlflow.report.leaders import find_leaders, select_submatrix, select_top_rows

WIDTH = 100
_LEADERBOARD_ROWS = 15
_MATRIX_ROWS = 40
_SEPARATOR = "  "
_ESTIMATE_TITLES = {
    **{str(score): title for score, title in TITLES.items()},
    **{"true_positives": "TP", "false_positives": "FP", "precision": "Precision"},
    **{"recall": "Recall", "roc_auc": "AUC"},
}


def format_leaderboard(comparison: Comparison) -> str:
    """Format one row per classifier by ShineThrough, at its own threshold and at top k."""
    summary, labels = comparison.point_estimates, shorten_names(comparison.names)
    # Finding the leaders computes the verdict, which is slow and only needed for truncation.
    leaders = find_leaders(comparison).names if len(summary) > _LEADERBOARD_ROWS else []
    top = select_top_rows(summary, _LEADERBOARD_ROWS, leaders)
    names = ["Classifier", *(labels[name] for name in top.index)]
    lines = align_columns([names, *_format_metric_columns(top)])
    if comparison.design:
        lines = _format_estimates(comparison, top, names[1:])
    elif "shinethrough_equal_alerts" in top:
        top_k_columns = [
            ["ShineThrough", *_format_scores_with_counts(top, "shinethrough_equal_alerts")],
            ["TP", *map(format_count, top["true_positives_equal_alerts"])],
        ]
        threshold_title, top_k_title = (
            "At its own threshold",
            f"At top k = {format_count(comparison.alerts)}",
        )
        top_k_lines = [top_k_title, *align_columns([[""] * len(names), *top_k_columns])]
        if measure_width(lines[0]) + max(map(len, top_k_lines)) + len(_SEPARATOR) <= WIDTH:
            threshold_title = (
                f"{'':{max(map(measure_width, names))}}{_SEPARATOR}{threshold_title}".ljust(
                    measure_width(lines[0])
                )
            )
            top_k_lines[0] = _SEPARATOR + top_k_title
            lines = [
                _SEPARATOR.join(row)
                for row in zip([threshold_title, *lines], top_k_lines, strict=True)
            ]
        else:
            lines = [
                threshold_title,
                *lines,
                "",
                top_k_title,
                *align_columns([names, *top_k_columns]),
            ]
    if truncation_note := describe_truncation(
        len(top), len(summary), "classifiers, by ShineThrough", "summary.csv"
    ):
        lines.append(truncation_note)
    basis = (
        f"are fractions of the {pluralize(comparison.found, get_unit_noun(comparison))} "
        "recalled by any classifier"
    )
    lines += wrap_text(
        f"Scores {basis if comparison.found else 'are undefined: every recall is 0'}. "
        f"Missed by all: {format_missed_count(comparison)}.",
        WIDTH,
    )
    return "\n".join(lines)


def _format_estimates(comparison: Comparison, top: pd.DataFrame, names: list[str]) -> list[str]:
    """Format a sample's metrics that are defined, each above its interval."""
    rows = list(top.join(comparison.intervals).to_dict("index").values())
    titles = _ESTIMATE_TITLES | {
        "recall": "Recall" if comparison.task.has_negatives else "Accuracy"
    }
    columns = [["Classifier", *(x for name in names for x in (name, ""))]]
    for metric, title in titles.items():
        if metric in TITLES or top[metric].notna().any():
            format_value = format_count if metric.endswith("positives") else format_decimal
            pairs = ((format_value(x[metric]), format_interval(x, metric)) for x in rows)
            columns.append([title, *(text for pair in pairs for text in pair)])
    return [f"{describe_sample(comparison)}, each above its 95% interval", *align_columns(columns)]


def _format_metric_columns(top: pd.DataFrame) -> list[list[str]]:
    metric_columns = [
        [title, *_format_scores_with_counts(top, score)] for score, title in TITLES.items()
    ]
    if "shinethrough_vs_families" in top:
        metric_columns.insert(
            1, ["Vs families", *_format_scores_with_counts(top, "shinethrough_vs_families")]
        )
    metric_columns += [
        ["TP", *map(format_count, top["true_positives"])],
        ["FP", *map(format_count, top["false_positives"])],
    ]
    if "shinethrough_vs_families" not in top:  # A sweep's long names need the width.
        metric_columns.append(["Precision", *map(format_decimal, top["precision"])])
    if (top["coverage"] < 1).any():
        metric_columns.append(["Coverage", *map(format_decimal, top["coverage"])])
    if top["roc_auc"].notna().any():
        metric_columns.append(["AUC", *(format_decimal(auc, 3) for auc in top["roc_auc"])])
    return metric_columns


def format_matrices(comparison: Comparison, score: Score) -> str:
    """Format the score matrix and the count matrix, as in the paper."""
    counts, scores, truncation_note = select_submatrix(comparison, score, _MATRIX_ROWS)
    labels = shorten_names(comparison.names)
    names = [labels[name] for name in counts.index]
    lines = [
        f"{TITLES[score]}: {describe_score(score, get_hit_noun(comparison))}",
        *wrap_text(f"{describe_coverage(comparison)} {truncation_note}".strip(), WIDTH),
        "Each cell: the row's classifier alone | together with the column's.",
    ]
    tables = {
        "Scores": _format_matrix_cells(scores, format_decimal),
        "Counts": _format_matrix_cells(
            counts, lambda count: f"{format_count(count)}/{format_count(comparison.found)}"
        ),
    }
    for title, rows in tables.items():
        by_column = [[name, *cells] for name, *cells in zip(names, *rows, strict=True)]
        lines += ["", *align_columns([[title, *names], *by_column])]
    return "\n".join(lines)


def _format_scores_with_counts(frame: pd.DataFrame, score: str) -> list[str]:
    """Format a column of scores with their counts, as in `0.25 (2)`."""
    counts = [
        "" if pd.isna(count) else f"({format_count(count)})" for count in frame[f"{score}_count"]
    ]
    width = max(map(len, counts))
    return [f"{format_decimal(x)} {n:>{width}}" for x, n in zip(frame[score], counts, strict=True)]


def _format_matrix_cells(
    square: pd.DataFrame, format_value: Callable[[Any], str]
) -> list[list[str]]:
    return [
        [
            "-" if r == c else f"{format_value(row[r])} | {format_value(value)}"
            for c, value in enumerate(row)
        ]
        for r, row in enumerate(square.to_numpy().tolist())
    ]


def align_columns(table: Sequence[Sequence[Any]]) -> list[str]:
    """Join columns of text into lines, with the first left-aligned and the rest right-aligned."""
    padded = []
    for index, column in enumerate(table):
        width = max(map(measure_width, column))
        paddings = ((cell, " " * (width - measure_width(cell))) for cell in column)
        padded.append([padding + cell if index else cell + padding for cell, padding in paddings])
    return [_SEPARATOR.join(row) for row in zip(*padded, strict=True)]
