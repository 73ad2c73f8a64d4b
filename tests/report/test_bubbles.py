import plotly.graph_objects as go
import pytest

from mars_mlflow.report.charts.bubbles import build_bubble_figure, build_bubble_scene
from mars_mlflow.report.charts.style import ORANGE, RED, YELLOW


def select_marks_in_cell(cell, marks):
    return [m for m in marks if max(abs(m.x - cell.x), abs(m.y - cell.y)) < cell.side / 2]


@pytest.mark.parametrize(
    ("score", "alone_colour", "pair_colour"),
    [("shinethrough", YELLOW, ORANGE), ("occlusion", ORANGE, RED)],
)
def test_circles_follow_the_paper(small, score, alone_colour, pair_colour):
    scene = build_bubble_scene(small, score)
    counts = getattr(small, f"{score}_counts").to_numpy()
    pixels_per_row = max(circle.radius for circle in scene.circles) / counts.max()
    for place, cell in enumerate(sorted(scene.cells, key=lambda cell: (cell.y, cell.x))):
        row, column = divmod(place, 3)
        circles, texts = (
            select_marks_in_cell(cell, scene.circles),
            select_marks_in_cell(cell, scene.labels),
        )
        if row == column:
            assert not circles
            assert not texts
            continue
        alone, pair = counts[row, row], counts[row, column]
        expected = {colour: n for colour, n in [(alone_colour, alone), (pair_colour, pair)] if n}
        assert {c.colour: c.radius / pixels_per_row for c in circles} == pytest.approx(expected)
        assert circles == sorted(circles, key=lambda circle: -circle.radius)
        assert len({(circle.x, circle.y) for circle in circles}) == 1
        assert abs(circles[0].y - cell.y) + circles[0].radius < cell.side / 2
        assert [label.text for label in texts] == [f"{alone} | {pair}"]


def test_names_stand_on_top_and_on_the_left_in_the_same_order(small):
    scene = build_bubble_scene(small, "occlusion")
    corner = scene.cells[0]
    names = [label for label in scene.labels if label.text in small.names]
    top = sorted((label.x, label.text) for label in names if label.y < corner.y - corner.side / 2)
    left = sorted((label.y, label.text) for label in names if label.x < corner.x - corner.side / 2)
    assert [name for _, name in top] == [name for _, name in left] == ["a", "b", "c"]


def test_a_truncated_chart_keeps_the_best_pair_and_has_a_truncation_note(flagging):
    flags = {f"plain{n}": [0, 1] for n in range(20)} | {"x": [5, *range(10, 20)], "y": [5, 19]}
    texts = [label.text for label in build_bubble_scene(flagging(flags), "shinethrough").labels]
    assert {"x", "y", "0 | 1"} <= set(texts)
    assert any(text.startswith("Showing 10 of 22 classifiers") for text in texts)


def test_an_empty_chart_gives_the_reason(flagging):
    scene = build_bubble_scene(flagging({"a": [], "b": []}), "shinethrough")
    assert not any(select_marks_in_cell(cell, scene.circles) for cell in scene.cells)
    assert "undefined" in " ".join(label.text for label in scene.labels)


def test_plotly_accepts_the_figure_and_gets_no_markup_from_names(noisy, awkward_names):
    text = go.Figure(build_bubble_figure(noisy(awkward_names), "shinethrough")).to_dict()
    assert "&lt;b&gt;x&lt;/b&gt;" in str(text)
    assert "<b>" not in str(text)
    assert "$" not in str(text)
