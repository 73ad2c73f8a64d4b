"""The implementation of `comparison/display.py`: notebook HTML, Plotly figures and file output."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from mars_mlflow.comparison.result import Comparison
from mars_mlflow.data.labels import find_label, quote_names
from mars_mlflow.data.short_names import shorten_names
from mars_mlflow.ensemble.plan import Plan
from mars_mlflow.errors import MarsError
from mars_mlflow.io.atomic_write import write_atomically
from mars_mlflow.report.charts.bubbles import build_bubble_figure
from mars_mlflow.report.charts.lines import build_budget_figure
from mars_mlflow.report.charts.style import Figure
from mars_mlflow.report.charts.upset import build_upset_figure
from mars_mlflow.report.display_names import DisplayNames
from mars_mlflow.report.findings import build_findings, format_conclusion
from mars_mlflow.report.formatting import describe_coverage
from mars_mlflow.report.leaders import find_leaders, select_top_rows
from mars_mlflow.report.next_step import format_combine_call
from mars_mlflow.report.output_directory import write_report
from mars_mlflow.report.rendering import render_template
from mars_mlflow.report.sections.curves import build_curves, select_plotted_names
from mars_mlflow.report.sections.overlap import build_overlap_section
from mars_mlflow.report.sections.trend import build_trend_figures

if TYPE_CHECKING:
    import plotly.graph_objects as go

CHARTS = ("shinethrough", "occlusion", "overlap", "verdict", "trend", "roc", "precision_recall")

_MAX_ROWS = 12


def render_comparison(comparison: Comparison) -> str:
    leaders = find_leaders(comparison)
    return render_template(
        "notebook/comparison.html",
        result=comparison,
        display_names=DisplayNames(comparison.names),
        answer=format_conclusion(comparison, leaders),
        command=format_combine_call(comparison),
        coverage=describe_coverage(comparison),
        findings=build_findings(comparison, leaders),
        top=select_top_rows(comparison.summary, _MAX_ROWS, leaders.names),
    )


def render_decision(kind: str, decision: object) -> str:
    """Render `decision` as HTML; `kind` is "gate" or "plan"."""
    return render_template(f"notebook/{kind}.html", **{kind: decision})


def save(comparison: Comparison, output_directory: Path, *, images: bool) -> Path:
    write_report(comparison, output_directory, images=images)
    return output_directory / "report.html"


def save_plan(plan: Plan, file: Path) -> None:
    with write_atomically(file.parent, is_generated=_is_plan_or_empty) as staging_directory:
        (staging_directory / file.name).write_bytes(plan.to_json())


def _is_plan_or_empty(file: Path) -> bool:
    try:
        Plan.load(file)
    except MarsError:
        return not file.stat().st_size
    return True


def build_plotly_figure(comparison: Comparison, chart: str, **curve_options: Any) -> go.Figure:
    import plotly.graph_objects as go  # Slow to import.

    curve_options = {key: value for key, value in curve_options.items() if value is not None}
    if chart not in CHARTS:
        raise MarsError(f"Unknown chart {chart!r}. Choose from {quote_names(CHARTS)}.")
    is_curve = chart in ("roc", "precision_recall")
    if curve_options and not is_curve:
        raise MarsError("Only curves take a label or an average. Use for_class(label).figure(...).")
    figure = (
        _build_curve(comparison, chart, **curve_options)
        if is_curve
        else _build_chart(comparison, chart)
    )
    layout = figure["layout"] | {"template": "none"}
    return go.Figure(figure["data"], layout)


def _build_chart(comparison: Comparison, chart: str) -> Figure:
    labels = shorten_names(comparison.names)
    if chart == "verdict":
        if not comparison.verdict:
            raise MarsError("There is no verdict to draw. Add the scores of two classifiers.")
        return build_budget_figure(
            comparison.verdict, labels, is_multiclass=comparison.task.pools_classes
        )
    if chart == "trend":
        return next(iter(build_trend_figures(comparison, comparison.trend).values()))
    if chart == "overlap":
        overlap = build_overlap_section(comparison, find_leaders(comparison).names)
        if not overlap.sets:
            raise MarsError(
                "There is no overlap to draw: all classifiers have the same true positives."
            )
        displayed_labels = {name: labels[name] for name in overlap.names}
        return build_upset_figure(overlap.sets, displayed_labels, comparison.task.unit)
    return build_bubble_figure(
        comparison, "shinethrough" if chart == "shinethrough" else "occlusion"
    )


def _build_curve(comparison: Comparison, chart: str, **curve_options: Any) -> Figure:
    areas = comparison.summary
    if "label" in curve_options:
        label, per_class = (
            find_label(curve_options["label"], comparison.classes),
            comparison.per_class,
        )
        areas = per_class[per_class["class"] == label].set_index("classifier")
    elif curve_options and not comparison.task.pools_classes:
        raise MarsError("average applies only to tasks with several classes. Omit it.")
    curve_figures = build_curves(
        comparison, areas, select_plotted_names(comparison), **curve_options
    )
    if curve_figures is None:
        raise MarsError("There are no curves to draw. Add the classifiers' scores.")
    return curve_figures.roc if chart == "roc" else curve_figures.precision_recall
