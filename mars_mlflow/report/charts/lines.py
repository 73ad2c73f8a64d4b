"""Line charts: ROC, precision-recall, and recall at top k."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from mars_mlflow.comparison.verdict import Verdict
from mars_mlflow.display_text import format_count
from mars_mlflow.report.charts.style import (
    GRID_COLOUR,
    MUTED_COLOUR,
    Figure,
    build_figure,
    escape_plotly_text,
)

# Colours legible in light and dark themes, with dash patterns that differ in greyscale.
LINE_STYLES = (
    ("#0072b2", "solid"),
    ("#d55e00", "9px,4px"),
    ("#009e73", "2px,3px"),
    ("#8a63d2", "10px,3px,2px,3px"),
    ("#cc79a7", "16px,4px"),
    ("#e69f00", "5px,3px"),
)
MAX_LINES = len(LINE_STYLES)

_PLOT_HEIGHT = 320
_RECALL = "Recall (true positive rate)"
_GUIDE = {"color": MUTED_COLOUR, "width": 1, "dash": "dot"}


Line = tuple[str, pd.DataFrame] | None
"""A legend entry and a frame of x and y. None is a placeholder that keeps colours stable."""


def build_roc_figure(curves: Sequence[Line]) -> Figure:
    return _build_line_figure(
        curves,
        "False positive rate",
        _RECALL,
        shapes=[{"type": "line", "x0": 0, "y0": 0, "x1": 1, "y1": 1, "line": _GUIDE}],
    )


def build_precision_recall_figure(curves: Sequence[Line]) -> Figure:
    return _build_line_figure(
        curves,
        _RECALL,
        "Precision",
        shape="vh",
    )


def build_budget_figure(
    verdict: Verdict, labels: Mapping[str, str], *, is_multiclass: bool
) -> Figure:
    """Plot recall at top k, or accuracy against coverage if `is_multiclass`."""
    first, second = (labels[name] for name in verdict.pair)
    curves = [
        (f"Best single: {labels[verdict.single]}", verdict.curve[["budget", "single"]]),
        (f"Best combination: {first} + {second}", verdict.curve[["budget", "pair"]]),
    ]
    xaxis = {"range": [0, int(verdict.curve["budget"].max())], "hoverformat": ",d"}
    if is_multiclass:
        return _build_line_figure(
            curves, "Rows predicted, most confident first", "Correct predictions / all rows", xaxis
        )
    top_k = verdict.budget
    return _build_line_figure(
        curves,
        "Predicted positives (k)",
        _RECALL,
        xaxis,
        shapes=[{"type": "line", "x0": top_k, "x1": top_k, "y0": 0, "y1": 1, "line": _GUIDE}],
        annotations=[
            {
                "x": top_k,
                "y": 0.05,
                "text": f"k = {format_count(top_k)}",
                "showarrow": False,
                "bgcolor": "white",
            }
        ],
    )


def _build_line_figure(
    curves: Sequence[Line],
    x_title: str,
    y_title: str,
    xaxis: dict[str, Any] | None = None,
    shape: str = "linear",
    **layout: Any,
) -> Figure:
    traces = []
    for curve, (colour, dash) in zip(curves, LINE_STYLES, strict=False):
        if curve is None:
            continue
        name, points = curve
        x, y = points.to_numpy(float).round(4).T.tolist()
        line = {"color": colour, "dash": dash, "width": 2, "shape": shape}
        traces.append(
            {
                "type": "scatter",
                "mode": "lines",
                "name": escape_plotly_text(name),
                "x": x,
                "y": y,
                "line": line,
            }
            | {"hoverlabel": {"namelength": -1}}
        )
    bottom_margin = 64 + 21 * len(traces)
    return build_figure(
        traces,
        height=10 + _PLOT_HEIGHT + bottom_margin,
        margin={"l": 56, "r": 12, "t": 10, "b": bottom_margin, "autoexpand": False},
        xaxis=build_axis(x_title) | (xaxis or {}),
        yaxis=build_axis(y_title),
        showlegend=True,
        legend={
            "x": -0.06,
            "font": {"size": 12},
            "xanchor": "left",
            "y": -52 / _PLOT_HEIGHT,
            "yanchor": "top",
            "itemwidth": 40,
            "maxheight": bottom_margin,
        },
        **layout,
    )


def build_axis(title: str) -> dict[str, Any]:
    return {
        "title": {"text": title, "font": {"size": 13}, "standoff": 10},
        "range": [-0.01, 1.02],
        "fixedrange": True,
        "gridcolor": GRID_COLOUR,
        "zerolinecolor": MUTED_COLOUR,
        "hoverformat": ".3f",
    }
