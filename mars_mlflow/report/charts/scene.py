"""A backend-independent scene of shapes and text in pixel coordinates, and its Plotly figure.

`images/raster.py` renders the same scene with Matplotlib. The origin is the top left corner.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

from mars_mlflow.report.charts.style import (
    GRID_COLOUR,
    TEXT_COLOUR,
    Figure,
    build_figure,
    escape_plotly_text,
)

Align = Literal["left", "center", "right"]

OUTLINE = "#5c3a12"
SLANT = 45


@dataclass(frozen=True)
class Cell:
    """A square centred on (x, y), with hover text in `details`."""

    x: float
    y: float
    side: float
    colour: str
    details: tuple[str, ...] = ()


@dataclass(frozen=True)
class Circle:
    x: float
    y: float
    radius: float
    colour: str


@dataclass(frozen=True)
class Label:
    """One line of text, centred on y. A slanted one rises to the right from (x, y)."""

    x: float
    y: float
    text: str
    align: Align = "left"
    size: int = 13
    colour: str = TEXT_COLOUR
    bold: bool = False
    slanted: bool = False


@dataclass
class Scene:
    """Cells are drawn first, then circles in their order, then labels."""

    width: float = 0
    height: float = 0
    cells: list[Cell] = field(default_factory=list)
    circles: list[Circle] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)


def to_plotly_figure(scene: Scene) -> Figure:
    """Convert `scene` to a fixed-size figure with one axis unit per pixel."""
    width, height = round(scene.width), round(scene.height)
    axis = {"visible": False, "fixedrange": True}
    horizontal_labels = [label for label in scene.labels if not label.slanted]
    return build_figure(
        [
            _build_cell_trace(scene.cells),
            _build_circle_trace(scene.circles),
            _build_label_trace(horizontal_labels),
        ],
        annotations=[_build_slanted_annotation(label) for label in scene.labels if label.slanted],
        width=width,
        height=height,
        margin={"l": 0, "r": 0, "t": 0, "b": 0},
        xaxis=axis | {"range": [0, width]},
        yaxis=axis | {"range": [height, 0]},
        showlegend=False,
    )


def _build_trace(marks: list[Cell] | list[Circle] | list[Label], **trace: Any) -> dict[str, Any]:
    return {
        "type": "scatter",
        "mode": "markers",
        "x": [mark.x for mark in marks],
        "y": [mark.y for mark in marks],
        "hoverinfo": "skip",
    } | trace


def _build_cell_trace(cells: list[Cell]) -> dict[str, Any]:
    marker = {
        "symbol": "square",
        "size": [cell.side for cell in cells],
        "color": [cell.colour for cell in cells],
        "opacity": 1,
        "line": {"color": GRID_COLOUR, "width": 1},
    }
    return _build_trace(
        cells,
        marker=marker,
        hovertext=["<br>".join(map(escape_plotly_text, cell.details)) for cell in cells],
        hoverinfo=["text" if cell.details else "none" for cell in cells],
    )


def _build_circle_trace(circles: list[Circle]) -> dict[str, Any]:
    marker = {
        "size": [2 * circle.radius for circle in circles],
        "color": [circle.colour for circle in circles],
        "opacity": 1,
        "line": {"color": OUTLINE, "width": 0.75},
    }
    return _build_trace(circles, marker=marker)


def _build_label_trace(labels: list[Label]) -> dict[str, Any]:
    side = {"left": "middle right", "center": "middle center", "right": "middle left"}
    font = {
        "size": [label.size for label in labels],
        "color": [label.colour for label in labels],
        "weight": [700 if label.bold else 400 for label in labels],
    }
    return _build_trace(
        labels,
        mode="text",
        text=[escape_plotly_text(label.text) for label in labels],
        textposition=[side[label.align] for label in labels],
        textfont=font,
    )


def _build_slanted_annotation(label: Label) -> dict[str, Any]:
    return {
        "x": label.x,
        "y": label.y,
        "text": escape_plotly_text(label.text),
        "textangle": -SLANT,
        "xanchor": "left",
        "yanchor": "bottom",
        "borderpad": 0,
        "showarrow": False,
        "font": {"size": label.size, "color": label.colour, "weight": 700 if label.bold else 400},
    }
