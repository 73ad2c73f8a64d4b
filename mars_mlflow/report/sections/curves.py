"""ROC and precision-recall curves, and DeLong's test between their areas."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from mars_mlflow.comparison.result import Comparison
from mars_mlflow.data.short_names import shorten_names
from mars_mlflow.report.charts.lines import (
    MAX_LINES,
    Line,
    build_precision_recall_figure,
    build_roc_figure,
)
from mars_mlflow.report.charts.style import Figure
from mars_mlflow.report.formatting import describe_truncation, format_decimal
from mars_mlflow.report.leaders import find_leaders, select_top_names
from mars_mlflow.report.sections.classes import select_largest_classes

_MAX_CLASSES = 10
_MAX_DELONG_ROWS = 10


@dataclass(frozen=True)
class Curves:
    roc: Figure
    precision_recall: Figure
    part: str


def build_curve_views(comparison: Comparison) -> tuple[dict[str, Curves], str]:
    """Return the available curves by title, and a note on omitted classes."""
    summary, plotted_names = comparison.summary, select_plotted_names(comparison)
    views = {"All classes, pooled (micro)": build_curves(comparison, summary, plotted_names)}
    truncation_note = ""
    if comparison.task.pools_classes and plotted_names:
        views["Mean of the classes (macro)"] = build_curves(
            comparison, summary, plotted_names, average="macro"
        )
        classes, truncation_note = select_largest_classes(comparison, _MAX_CLASSES)
        views |= {
            x.title: build_curves(comparison, x.rows, plotted_names, label=x.label) for x in classes
        }
    return {title: view for title, view in views.items() if view}, truncation_note


def select_plotted_names(comparison: Comparison) -> list[str]:
    """Select the leaders and the best by AUC, once for all views so that colours are stable."""
    aucs = comparison.summary["roc_auc"].dropna()
    if aucs.empty and comparison.task.pools_classes:  # Scores for some of the classes only.
        aucs = comparison.per_class.groupby("classifier")["roc_auc"].mean().dropna()
    ranked = aucs.sort_values(ascending=False, kind="stable").index
    best = select_top_names(ranked, MAX_LINES, find_leaders(comparison).names)
    return [name for name in comparison.names if name in best]


def build_curves(
    comparison: Comparison, frame: pd.DataFrame, plotted_names: list[str], **curve_options: Any
) -> Curves | None:
    """Plot curves with the areas in `frame`; `curve_options` selects a class or an average."""
    suffix = "_macro" if curve_options.get("average") == "macro" else ""
    labels = shorten_names(comparison.names)
    aucs = frame[f"roc_auc{suffix}"].dropna()
    plotted_count = sum(name in aucs for name in plotted_names)
    if not plotted_count:
        return None

    def build_lines(area: str, areas: pd.Series, points: Callable[..., pd.DataFrame]) -> list[Line]:
        return [
            (f"{area} {format_decimal(areas[x], 3)}  {labels[x]}", points(x, **curve_options))
            if x in aucs
            else None
            for x in plotted_names
        ]

    precisions = frame[f"average_precision{suffix}"]
    return Curves(
        build_roc_figure(build_lines("AUC", aucs, comparison.roc_curve)),
        build_precision_recall_figure(
            build_lines("AP", precisions, comparison.precision_recall_curve)
        ),
        describe_truncation(
            plotted_count, len(aucs), "classifiers with scores, led by the best overall AUC"
        ),
    )


def select_delong_tests(
    comparison: Comparison, keep: list[str]
) -> tuple[str, pd.DataFrame, str] | None:
    """Return the name with the highest AUC, its closest DeLong tests, and a truncation note."""
    tests = comparison.delong
    if tests.empty:
        return None
    best = str(comparison.summary["roc_auc"].idxmax())
    best_tests = tests[(tests["first"] == best) | (tests["second"] == best)]
    best_tests = best_tests.set_index(
        best_tests["first"].where(best_tests["first"] != best, best_tests["second"])
    )
    best_tests = best_tests.assign(abs_difference=best_tests["difference"].abs()).sort_values(
        "abs_difference", kind="stable"
    )
    closest = best_tests.loc[select_top_names(best_tests.index, _MAX_DELONG_ROWS, keep)]
    return (
        best,
        closest,
        describe_truncation(len(closest), len(best_tests), "other classifiers, led by the closest"),
    )
