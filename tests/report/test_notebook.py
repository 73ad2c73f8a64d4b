import re

import numpy as np
import pandas as pd
import plotly.graph_objects as go
import pytest
from markupsafe import escape

import mars_mlflow as mars
from mars_mlflow.errors import MarsError
from mars_mlflow.report.findings import build_summary
from mars_mlflow.report.notebook import CHARTS


def test_a_comparison_shows_compactly_with_its_names_as_text(noisy, awkward_names):
    comparison = noisy(awkward_names + [f"m{n}" for n in range(40)])
    html = comparison._repr_html_()
    assert len(html) < 12_000
    assert "Showing 12 of 47 classifiers" in html
    assert escape(comparison.verdict.sentence) in html
    html = noisy(awkward_names)._repr_html_()
    assert all(f">{escape(name)}</th>" in html for name in awkward_names)
    assert "script>" not in html


def test_without_scores_it_shows_the_summary_and_the_notes(small):
    html = small._repr_html_()
    assert all(escape(sentence) in html for sentence in [*build_summary(small), *small.notes])
    assert "At top k" not in html


def test_a_gate_shows_its_decision_and_its_failed_segments_first():
    rows = np.arange(600)
    y_pred = {"<old>": rows >= 0, "new": rows % 30 != 29}
    data = {"shop": [f"s{row % 30:02}" for row in rows]}
    gate = mars.compare(rows >= 0, y_pred, data=data).gate("<old>", "new", by="shop")
    html = gate._repr_html_()
    assert escape(gate.headline) in html
    assert html.index("<th>shop=s29") < html.index("<th>shop=s00")
    assert "Showing 20 of 31 rows" in html


@pytest.mark.parametrize("chart", CHARTS)
def test_every_chart_is_a_plotly_figure(chart):
    rng = np.random.default_rng(0)
    y_true = rng.random(200) < 0.5
    scores = {name: (y_true + 2 * rng.random(200)) / 3 for name in "abc"}
    data = pd.DataFrame({"day": pd.date_range("2026-01-01", periods=200, freq="6h")})
    figure = mars.compare(y_true, scores, data=data, time_column="day").figure(chart)
    assert isinstance(figure, go.Figure)
    assert all(len(trace.x) for trace in figure.data)


def test_a_curve_may_be_of_one_class_or_an_average(noisy):
    comparison = noisy(2, classes=3)
    for which in {"label": 2}, {"average": "macro"}, {}:
        line = comparison.figure("roc", **which).data[1]
        expected = comparison.roc_curve("m1", **which)
        np.testing.assert_allclose(np.column_stack([line.x, line.y]), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("chart", "message"),
    [("pie", 'Choose from "shinethrough"'), ("roc", "scores"), ("verdict", "scores")],
)
def test_a_chart_that_cannot_be_drawn_gives_the_reason(small, chart, message):
    with pytest.raises(MarsError, match=message):
        small.figure(chart)


def test_save_writes_the_directory_and_preserves_other_files(small, tmp_path):
    assert small.save(str(tmp_path / "out"), pictures=False).is_file()
    (tmp_path / "summary.csv").write_text("mine")
    with pytest.raises(MarsError, match="not recorded as written by mars-mlflow"):
        small.save(tmp_path, pictures=False)


def test_a_plan_shows_its_rule_and_its_estimate_beside_the_single_classifiers(noisy):
    plan = noisy(["<a>", "b"]).combine(miss_cost=5, members=["<a>", "b"])
    html = plan._repr_html_()
    assert escape(plan.rule) in html
    recall = html.partition("<th>Recall</th>")[2].partition("</tr>")[0]
    shown = [float(figure) for figure in re.findall(r"\d\.\d+", recall)]
    expected = plan.estimate.loc[["combination", "single"], ["recall", "recall_low", "recall_high"]]
    assert shown == pytest.approx(expected.to_numpy().ravel(), abs=0.001)


def test_with_several_classes_the_verdicts_chart_has_no_alerts_or_budget():
    scores = dict(zip("ab", np.random.default_rng(0).dirichlet([1, 1, 1], (2, 90)), strict=True))
    y_pred = {name: x.argmax(axis=1) for name, x in scores.items()}
    layout = mars.compare(np.arange(90) % 3, y_pred, scores=scores).figure("verdict").layout
    assert layout.xaxis.title.text.startswith("Rows predicted")
    assert not layout.annotations
