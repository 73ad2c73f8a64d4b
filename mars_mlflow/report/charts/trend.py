"""The trend chart: ShineThrough above Occlusion, per period, with 95% intervals."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mars_mlflow.data.periods import compute_period_ordinals
from mars_mlflow.report.charts.lines import LINE_STYLES, build_axis
from mars_mlflow.report.charts.style import MUTED_COLOUR, Figure, build_figure, escape_plotly_text
from mars_mlflow.report.formatting import TITLES

MAX_SPARSE_PERIODS = 60
"""Over a longer span, lines are thin and the intervals merge into bands."""

_MAX_LABELED_PERIODS = 4
_PLOT_HEIGHT = 420
_PERIOD_HOURS = {"day": 24, "week": 168, "month": 730}
_HOVER = "%{text}: %{y:.3f}<br>95% interval: %{customdata[0]:.3f} to %{customdata[1]:.3f}"


def build_trend_figure(trend: pd.DataFrame, labels: Mapping[str, str], period: str) -> Figure:
    """Plot the rows of `Comparison.trend` for the classifiers in `labels`, in that order."""
    periods = trend.drop_duplicates("start")
    ordinals = compute_period_ordinals(periods["start"].to_numpy(), period)
    span, duration = np.ptp(ordinals) + 1, pd.Timedelta(hours=_PERIOD_HOURS[period])
    is_dense = span > MAX_SPARSE_PERIODS
    # Row -1 reindexes to missing values, which break the line where periods have no rows.
    rows = np.insert(np.arange(len(periods)), np.flatnonzero(np.diff(ordinals) > 1) + 1, -1)
    traces = []
    for index, (name, (colour, dash)) in enumerate(zip(labels, LINE_STYLES, strict=False)):
        points = trend[trend["classifier"] == name].reset_index().reindex(rows)
        # Shift the classifiers within the period, so that their intervals do not overlap.
        shift = duration * (index - (len(labels) - 1) / 2) * min(0.08, span / 100)
        style = {
            "type": "scatter",
            "mode": "lines+markers",
            "name": escape_plotly_text(labels[name]),
            "legendgroup": str(index),
            "x": (points["start"].ffill() + shift).dt.strftime("%Y-%m-%d %H:%M").tolist(),
            "text": points["period"].fillna("").tolist(),
            "line": {"color": colour, "width": 1.5}
            | ({} if is_dense else {"width": 2, "dash": dash}),
            "marker": {"size": 2 if is_dense else 6},
            "hovertemplate": f"%{{fullData.name}}<br>{_HOVER}<extra></extra>",
        }
        bar_colour = f"rgba{(*bytes.fromhex(colour[1:]), 0.12 if is_dense else 0.5)}"
        for score, axis in zip(TITLES, ("y2", "y"), strict=True):
            values = _build_score_values(points, score, bar_colour)
            traces.append(style | values | {"yaxis": axis, "showlegend": axis == "y"})
    xaxis = {"type": "date", "fixedrange": True, "showgrid": False, "ticks": "outside"}
    xaxis |= {"tickcolor": MUTED_COLOUR, "tickfont": {"size": 12}}
    if span <= _MAX_LABELED_PERIODS:
        starts = periods["start"]
        xaxis |= {"tickvals": list(map(str, starts)), "ticktext": periods["period"].tolist()}
        xaxis["range"] = [str(starts.min() - duration / 2), str(starts.max() + duration / 2)]
    panels = [build_axis(x) | {"range": None, "rangemode": "tozero"} for x in TITLES.values()]
    bottom_margin = 66 + 21 * len(labels)
    return build_figure(
        traces,
        height=10 + _PLOT_HEIGHT + bottom_margin,
        margin={"l": 56, "r": 20, "t": 10, "b": bottom_margin, "autoexpand": False},
        xaxis=xaxis,
        yaxis2=panels[0] | {"domain": [0.54, 1]},
        yaxis=panels[1] | {"domain": [0, 0.46]},
        legend={
            "x": 0,
            "y": -56 / _PLOT_HEIGHT,
            "yanchor": "top",
            "font": {"size": 12},
            "itemwidth": 40,
            "tracegroupgap": 0,
            "maxheight": bottom_margin,
        },
    )


def _build_score_values(points: pd.DataFrame, score: str, bar_colour: str) -> dict[str, Any]:
    values, low, high = (points[score + x].to_numpy() for x in ("", "_low", "_high"))
    return {
        "y": _to_list(values),
        "customdata": _to_list(np.column_stack([low, high])),
        "error_y": {
            "array": _to_list(high - values),
            "arrayminus": _to_list(values - low),
            "color": bar_colour,
            "width": 0,
        },
    }


def _to_list(values: np.ndarray) -> list[Any]:
    """Round `values`, and replace NaN with None for JSON."""
    return np.where(np.isnan(values), np.array(None), values.round(4)).tolist()
