"""An UpSet chart: a bar for each exclusive intersection, above a membership matrix."""

from collections.abc import Mapping, Sequence
from typing import Any

from mars_mlflow.display_text import format_count, measure_width
from mars_mlflow.report.charts.style import (
    ORANGE,
    RED,
    TEXT_COLOUR,
    Figure,
    build_figure,
    escape_plotly_text,
)
from mars_mlflow.report.formatting import pluralize

_NON_MEMBER_COLOUR = "#aab2bd"
# Pixels.
_BAR_HEIGHT, _ROW_HEIGHT, _COLUMN_WIDTH, _FOOTER_HEIGHT = 170, 24, 46, 30
_FOOTER_LABEL = "set size"


def build_upset_figure(
    sets: Sequence[tuple[frozenset[str], int]], labels: Mapping[str, str], unit: str
) -> Figure:
    """Plot `sets` of (members, count), with one matrix row per entry of `labels`."""
    positions = list(range(len(sets)))
    counts = [count for _, count in sets]
    bars = {
        "type": "bar",
        "x": positions,
        "y": counts,
        "width": 0.6,
        "text": [f"{format_count(count)}" for count in counts],
        "textposition": "outside",
        "constraintext": "none",
        "marker": {"color": [ORANGE if members else RED for members, _ in sets]},
        "hovertext": [
            _format_hover_text(members, pluralize(count, unit), labels) for members, count in sets
        ],
        "hoverinfo": "text",
    }
    rows = range(len(labels))
    links, dots = [], []
    for position, (members, _) in enumerate(sets):
        member_rows = [row for row, name in enumerate(labels) if name in members]
        links += [(position, row) for row in member_rows[:1] + member_rows[-1:]] + [
            (position, None)
        ]
        dots += [(position, row, row in member_rows) for row in rows]
    marker = {
        "size": 12,
        "color": [TEXT_COLOUR if is_member else "white" for *_, is_member in dots],
        "line": {
            "color": [TEXT_COLOUR if is_member else _NON_MEMBER_COLOUR for *_, is_member in dots],
            "width": 1,
        },
    }
    matrix = [
        _build_matrix_trace(links, mode="lines", line={"color": TEXT_COLOUR, "width": 2}),
        _build_matrix_trace(dots, mode="markers", marker=marker),
    ]

    dots_height = _ROW_HEIGHT * len(labels)
    split = dots_height / (dots_height + _BAR_HEIGHT)
    left = 16 + round(7.6 * max(map(measure_width, [_FOOTER_LABEL, *labels.values()])))
    column = max(_COLUMN_WIDTH, 8 * len(f"{format_count(max(counts))}"))
    fixed = {"fixedrange": True, "showgrid": False, "zeroline": False}
    return build_figure(
        [bars, *matrix],
        width=left + column * len(sets),
        height=_BAR_HEIGHT + dots_height + _FOOTER_HEIGHT,
        margin={"l": left, "r": 0, "t": 0, "b": _FOOTER_HEIGHT},
        showlegend=False,
        xaxis=fixed
        | {"range": [-0.5, len(sets) - 0.5], "anchor": "y2", "tickvals": positions, "tickangle": 0}
        | {"ticktext": [f"{len(members):,}" if members else "none" for members, _ in sets]},
        yaxis=fixed | {"domain": [split, 1], "range": [0, 1.18 * max(counts)], "visible": False},
        yaxis2=fixed
        | {"domain": [0, split], "range": [len(labels) - 0.5, -0.7], "tickvals": [*rows]}
        | {"ticktext": [escape_plotly_text(label) for label in labels.values()]},
        annotations=[
            _build_caption(f"{unit}s", split, "bottom"),
            _build_caption(_FOOTER_LABEL, 0, "top"),
        ],
    )


def _build_matrix_trace(points: Sequence[tuple[Any, ...]], **style: Any) -> dict[str, Any]:
    x, y, *_ = zip(*points, strict=True)
    return {"type": "scatter", "x": x, "y": y, "yaxis": "y2", "hoverinfo": "skip", **style}


def _build_caption(text: str, y: float, anchor: str) -> dict[str, Any]:
    position = {
        "xref": "paper",
        "x": 0,
        "xanchor": "right",
        "yref": "paper",
        "y": y,
        "yanchor": anchor,
    }
    return {"text": f"<i>{text}</i>", "showarrow": False, **position}


def _format_hover_text(members: frozenset[str], count: str, labels: Mapping[str, str]) -> str:
    if not members:
        return f"{count} missed by all"
    member_labels = [escape_plotly_text(label) for name, label in labels.items() if name in members]
    if hidden_count := len(members) - len(member_labels):
        member_labels.append(f"{pluralize(hidden_count, 'classifier')} not shown")
    return "<br>".join([f"{count} predicted correctly by exactly:", *member_labels])
