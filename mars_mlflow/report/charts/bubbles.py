"""The geometry of the paper's two bubble charts, computed once for Plotly and Matplotlib."""

import math
from dataclasses import dataclass

import numpy as np

from mars_mlflow.comparison.result import Comparison
from mars_mlflow.data.short_names import shorten_names
from mars_mlflow.display_text import format_count, measure_width, shorten, wrap_text
from mars_mlflow.report.charts.scene import (
    SLANT,
    Align,
    Cell,
    Circle,
    Label,
    Scene,
    to_plotly_figure,
)
from mars_mlflow.report.charts.style import MUTED_COLOUR, ORANGE, RED, SHADE_COLOUR, YELLOW, Figure
from mars_mlflow.report.formatting import (
    TITLES,
    Score,
    describe_coverage,
    describe_score,
    format_decimal,
    get_hit_noun,
)
from mars_mlflow.report.leaders import select_submatrix

MAX_CLASSIFIERS = 10

COLOURS: dict[Score, tuple[str, str]] = {
    "shinethrough": (YELLOW, ORANGE),
    "occlusion": (ORANGE, RED),
}
"""For the row's classifier alone, and for the pair."""

LEGEND_LABELS: dict[Score, tuple[str, str]] = {
    "shinethrough": (
        "Inner circle, first number: ShineThrough of the row's classifier alone",
        "Outer circle, second number: ShineThrough of the row and column pair",
    ),
    "occlusion": (
        "Outer circle, first number: Occlusion of the row's classifier alone",
        "Inner circle, second number: Occlusion of the row and column pair",
    ),
}

# Pixels.
_MARGIN = 20
_LINE_HEIGHT = 17
_COUNTS_BAND = 18  # Reserved at the bottom of a cell for the two counts.
_CHARACTER_WIDTH = 7.4  # Upper bound for one column of 13-pixel text.
_SMALL_CHARACTER_WIDTH = 6.2  # The same for 12-pixel counts and prose.
_MIN_WIDTH = 540
_NAME_COLUMNS = 26


@dataclass(frozen=True)
class _Grid:
    left: float
    top: float
    side: float

    def get_centre(self, row: int, column: int) -> tuple[float, float]:
        return self.left + (column + 0.5) * self.side, self.top + (row + 0.5) * self.side


def build_bubble_figure(comparison: Comparison, score: Score) -> Figure:
    """Build a fixed-size Plotly figure, to be displayed without scaling or a theme."""
    return to_plotly_figure(build_bubble_scene(comparison, score))


def build_bubble_scene(comparison: Comparison, score: Score) -> Scene:
    """Lay out the title, names, circles and legend in pixel coordinates."""
    counts, scores, truncation_note = select_submatrix(comparison, score, MAX_CLASSIFIERS)
    names = [shorten_names(comparison.names)[name] for name in counts.index]
    counts_width = _SMALL_CHARACTER_WIDTH * (
        2 * max(len(format_count(x)) for x in counts.to_numpy().flat) + 3
    )
    side = max(int(np.clip(470 / len(counts), 58, 150)), round(counts_width))
    scene = Scene(width=_MIN_WIDTH)
    scene.labels += [
        Label(_MARGIN, 28, TITLES[score], size=20, bold=True),
        Label(
            _MARGIN,
            53,
            describe_score(score, get_hit_noun(comparison)),
            size=14,
            colour=MUTED_COLOUR,
        ),
    ]
    grid = _add_names(scene, names, side)
    _add_cells(
        scene,
        grid,
        [shorten(name, 200) for name in counts.index],
        counts.to_numpy().tolist(),
        scores.to_numpy(),
        score,
    )
    key = "A circle's radius is proportional to its count."
    caption = [
        key if scene.circles else "Every count is 0: no circles.",
        describe_coverage(comparison),
        truncation_note,
    ]
    _add_legend(scene, grid.top + len(counts) * side + 26, score, caption)
    return scene


def _add_names(scene: Scene, names: list[str], side: int) -> _Grid:
    """Add `names` to both axes, and return the position of the grid."""
    rows = [wrap_text(name, _NAME_COLUMNS) for name in names]
    max_columns = int(side / _CHARACTER_WIDTH)
    header_lines = [wrap_text(name, max_columns) for name in names]
    # Slant the names unless they fit above their columns without breaking a word.
    is_horizontal = all(
        measure_width(word) <= max_columns for name in names for word in name.split()
    )
    is_horizontal = is_horizontal and max(map(len, header_lines)) <= 2
    label_heights = [
        0 if is_horizontal else math.sin(math.radians(SLANT)) * _estimate_text_width(name)
        for name in names
    ]
    grid = _Grid(
        left=_MARGIN + max(_estimate_text_width(line) for lines in rows for line in lines) + 10,
        top=80
        + (_LINE_HEIGHT * max(map(len, header_lines)) if is_horizontal else max(label_heights) + 8),
        side=side,
    )
    for index, lines in enumerate(rows):
        x, y = grid.get_centre(index, index)
        _add_lines(scene, lines, grid.left - 10, y - _LINE_HEIGHT * (len(lines) - 1) / 2, "right")
        if is_horizontal:
            lines = header_lines[index]
            _add_lines(scene, lines, x, grid.top + 4 - _LINE_HEIGHT * len(lines), "center")
        else:
            scene.labels.append(Label(x - 8, grid.top - 4, names[index], slanted=True))
        scene.width = max(scene.width, x + max(side / 2, label_heights[index]) + _MARGIN)
    return grid


def _add_lines(scene: Scene, lines: list[str], x: float, y: float, align: Align) -> None:
    scene.labels += [Label(x, y + _LINE_HEIGHT * n, line, align) for n, line in enumerate(lines)]


def _estimate_text_width(text: str) -> float:
    """Estimate the width in pixels; the font is unknown until rendering."""
    return _CHARACTER_WIDTH * (measure_width(text) + 0.3 * sum(char.isupper() for char in text))


def _add_cells(
    scene: Scene,
    grid: _Grid,
    names: list[str],
    count: list[list[int]],
    scores: np.ndarray,
    score: Score,
) -> None:
    radius_per_row = (grid.side - _COUNTS_BAND - 10) / 2 / (max(map(max, count)) or 1)
    for row, column in np.ndindex(scores.shape):
        x, y = grid.get_centre(row, column)
        if row == column:
            scene.cells.append(Cell(x, y, grid.side, SHADE_COLOUR))
            continue
        single_count, pair_count = count[row][row], count[row][column]
        single_text, pair_text = format_count(single_count), format_count(pair_count)
        details = (
            names[row],
            f"alone: {single_text} ({TITLES[score]} {format_decimal(scores[row][row])})",
            f"with {names[column]}: {pair_text} ({format_decimal(scores[row][column])})",
        )
        scene.cells.append(Cell(x, y, grid.side, "white", details))
        outer_first = list(zip((single_count, pair_count), COLOURS[score], strict=True))
        if score == "shinethrough":  # A pair's ShineThrough is at least that of a member.
            outer_first.reverse()
        scene.circles += [
            Circle(x, y - _COUNTS_BAND / 2, rows * radius_per_row, colour)
            for rows, colour in outer_first
            if rows
        ]
        label_y = y + grid.side / 2 - _COUNTS_BAND / 2 - 2
        scene.labels.append(
            Label(
                x,
                label_y,
                f"{single_text} | {pair_text}",
                "center",
                size=12,
            )
        )


def _add_legend(scene: Scene, y: float, score: Score, caption: list[str]) -> None:
    for key, colour in zip(LEGEND_LABELS[score], COLOURS[score], strict=True):
        scene.circles.append(Circle(_MARGIN + 9, y, 9 if key.startswith("Outer") else 5, colour))
        scene.labels.append(Label(_MARGIN + 26, y, key))
        y += 23
    width = int((scene.width - 2 * _MARGIN) / _SMALL_CHARACTER_WIDTH)
    for sentence in filter(None, caption):
        for line in wrap_text(sentence, width):
            scene.labels.append(Label(_MARGIN, y + 2, line, size=12, colour=MUTED_COLOUR))
            y += _LINE_HEIGHT
    scene.height = y + 10
