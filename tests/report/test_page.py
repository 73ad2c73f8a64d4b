import base64
import json
import re
import zlib

import numpy as np
import pandas as pd
import plotly.graph_objects as go
import pytest
from markupsafe import escape

import mars_mlflow as mars
from mars_mlflow.comparison.result import compare_predictions
from mars_mlflow.data.provenance import LeftOut
from mars_mlflow.report.leaders import find_leaders
from tests.report.rendered_page import render_page


def render_body(comparison):
    return re.search("<body>.*</main>", render_page(comparison), re.DOTALL)[0]


def list_sections(html):
    return re.findall('<section id="(.*?)"', html)


def parse_figures(html):
    return [json.loads(data) for data in re.findall('"application/json">(.*?)</script>', html)]


def test_plotly_knows_every_property_of_every_figure(noisy):
    drawn = parse_figures(render_body(noisy(3)))
    assert len(drawn) == 3
    for figure in drawn:
        go.Figure(figure)


def test_the_curves_are_the_comparisons_own(noisy):
    comparison = noisy(2, positive="0")
    roc = parse_figures(render_body(comparison))[-2]["data"][1]
    assert roc["name"] == f"AUC {comparison.summary['roc_auc']['m1']:.3f}  m1"
    points = np.column_stack([roc["x"], roc["y"]])
    np.testing.assert_allclose(points, comparison.roc_curve("m1"), atol=1e-4)


def test_without_scores_the_curves_are_replaced_by_the_reason(noisy):
    html = render_body(noisy(3, scored=False))
    assert "curves" not in list_sections(html)
    assert "There is no verdict" in html
    assert "Which to add next" in html


def test_bad_scores_cost_only_that_classifier_its_curves(noisy):
    predictions = noisy(3).predictions
    predictions.scores["m0"]["1"][5] = np.nan
    html = render_body(compare_predictions(predictions))
    assert [trace["name"][-2:] for trace in parse_figures(html)[-1]["data"]] == ["m1", "m2"]
    assert "scores are missing for 1 of 200 rows" in html


@pytest.mark.parametrize(
    ("flags", "sentence"),
    [
        ({"a": [], "b": [12]}, "ShineThrough and Occlusion are undefined"),
        ({"a": [0, 1], "b": [0, 1]}, "Every classifier has the same true positives"),
        ({"a": range(20), "b": []}, "recall all 10 rows"),
    ],
)
def test_degenerate_cohorts_are_explained(flagging, flags, sentence):
    html = render_body(flagging(flags))
    assert sentence in html
    assert not re.search(r"\bnan\b", html, re.IGNORECASE)


def test_the_cohort_reports_where_each_came_from_and_who_was_left_out(noisy):
    html = render_body(
        noisy(2, origins={"m0": "run-123"}, left_out=[LeftOut("knn", "it <failed>")])
    )
    assert "Left out: 1 classifier" in html
    assert "run-123" in html
    assert "it &lt;failed&gt;" in html


@pytest.mark.parametrize(
    ("classifiers", "rows", "classes", "admission"),
    [
        (1200, 60, 2, "Showing 1,000 of 1,200 classifiers"),
        (3, 3000, 1000, "Showing 20 of 1,000 classes"),
    ],
)
def test_the_page_stays_under_20_mb_and_reports_what_it_leaves_out(
    noisy, classifiers, rows, classes, admission
):
    names = [f"{number} {'<模型>' * 60}" for number in range(classifiers)]
    origins = dict.fromkeys(names, "f" * 200)
    comparison = noisy(names, rows=rows, classes=classes, scored=classifiers < 10, origins=origins)
    html = render_page(comparison)
    assert len(html.encode()) <= 20_000_000
    assert re.search(admission, html)


def get_section(html, name):
    return re.search(f'<section id="{name}">.*?</section>', html, re.DOTALL)[0]


def extract_text(html):
    """The page, and all that is packed in it."""
    packed = re.findall('"data":"([^"]*)"', html[html.index('id="figures"') :])
    return html + "".join(zlib.decompress(base64.b64decode(x)).decode("latin-1") for x in packed)


def test_long_ids_cost_rows_and_not_the_limit(monkeypatch):
    monkeypatch.setattr("mars_mlflow.report.page.MAX_BYTES", 300_000)
    random = np.random.default_rng(0)
    y_true = pd.Series(random.integers(2, size=4000), [random.bytes(60).hex() for _ in range(4000)])
    html = render_page(mars.compare(y_true, {"a": y_true, "b": 1 - y_true}))
    assert 200_000 < len(html.encode()) < 301_000


def test_a_rows_own_values_enter_the_page_only_when_shown():
    rows = np.arange(80)
    data = {"note": [f"private-{n}" for n in rows], "ward": np.where(rows % 2, "east", "west")}
    y_pred = {"a": rows < 60, "b": rows % 2 == 0}
    closed = extract_text(render_page(mars.compare(rows < 60, y_pred, data=data, by="ward")))
    assert "ward = east" in closed
    assert "private-" not in closed
    assert "private-79" in extract_text(
        render_page(mars.compare(rows < 60, y_pred, data=data, show="note"))
    )


def test_no_table_drops_a_classifier_that_the_summary_names():
    random = np.random.default_rng(0)
    y_true = np.arange(600) % 3
    # The most accurate classifier finds nothing alone, so it is last by ShineThrough.
    y_pred = {
        f"m{n}": np.where(random.random(600) < 0.1, y_true, (y_true + 1) % 3) for n in range(20)
    }
    y_pred["best"] = np.where(np.sum([x == y_true for x in y_pred.values()], 0) > 1, y_true, 0)
    comparison = mars.compare(y_true, y_pred)
    assert find_leaders(comparison).single == "best"
    html = render_body(comparison)
    tables = re.findall("<table.*?</table>", get_section(html, "classes"), re.DOTALL)[1:]
    tables += re.findall("<table.*?</table>", get_section(html, "mars"), re.DOTALL)
    for table in [*tables, get_section(html, "overlap")]:
        assert all(f'title="{name}"' in table for name in find_leaders(comparison).names)


def test_the_curves_and_the_steps_keep_a_named_classifier_that_ranks_last():
    random = np.random.default_rng(0)
    y_true = np.arange(2000) % 2
    scores = {f"m{n}": random.random(2000) * 0.45 + 0.1 * y_true for n in range(14)}
    scores["loud"] = random.random(2000) * 0.9
    scores["quiet"] = 0.4 * y_true
    comparison = mars.compare(y_true, scores)
    assert {"loud", "quiet"} <= set(find_leaders(comparison).names)
    assert comparison.summary["roc_auc"].idxmin() == "loud"
    html = render_body(comparison)
    assert any(
        x["name"].endswith(" loud") for x in parse_figures(get_section(html, "curves"))[0]["data"]
    )
    steps = get_section(html, "verdict").partition("Which to add next")[2]
    assert all(f'title="{name}"' in steps for name in find_leaders(comparison).names)


def test_the_hardest_classes_are_ranked_by_share():
    y_true = ["big"] * 400 + ["easy"] * 50 + ["rare"] * 8
    y_pred = ["easy"] * 18 + ["big"] * 382 + ["easy"] * 58
    hardest = get_section(render_body(mars.compare(y_true, {"a": y_pred, "b": y_pred})), "classes")
    assert re.findall('<th scope="row">(\\w+)</th>', hardest) == ["rare", "big", "easy"]


def test_a_classifier_keeps_its_colour_in_every_view(noisy):
    lines = [
        line
        for x in parse_figures(get_section(render_body(noisy(9, classes=4)), "curves"))
        for line in x["data"]
    ]
    looks = {(line["name"].split()[-1], line["line"]["color"]) for line in lines}
    assert len(looks) == len({name for name, _ in looks}) == len({colour for _, colour in looks})


def test_the_page_opens_with_the_files_and_what_was_read(tmp_path):
    for name, rows in ("first", "1,1,1\n2,1,0\n3,0,0\n"), ("second", "1,1,0\n2,1,1\n"):
        (tmp_path / f"{name}.csv").write_text(f"id,true_label,pred_label\n{rows}")
    comparison = mars.compare_table(sorted(tmp_path.iterdir()), common_rows=True)
    header = render_body(comparison).partition('class="findings')[0]
    assert re.search("<h1.*first.csv, .*second.csv</h1>", header)
    assert comparison.predictions.notes
    assert all(escape(note) in header for note in comparison.predictions.notes)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("scored", [0, 1, 3])
def test_tiny_cohorts_of_any_kind_get_a_page_and_a_notebook_view(classes, scored):
    random = np.random.default_rng(scored)
    for rows in 1, 3, 6:
        y_true = np.arange(rows) % classes
        y_pred = {name: (y_true + random.integers(3, size=rows)) % classes for name in "abc"}
        y_pred = y_pred if rows > 3 else dict.fromkeys("abc", (y_true + 1) % classes)
        doubt = random.dirichlet([1] * classes, rows)
        scores = {x: (np.eye(classes)[y_pred[x]] + doubt) / 2 for x in "abc"[:scored]}
        comparison = mars.compare(y_true, y_pred, scores=scores if rows >= classes else None)
        for html in render_body(comparison), comparison._repr_html_():
            assert not re.search(r"\b(nan|None|inf)\b", html)


def test_rows_left_out_and_the_source_of_the_truth_are_not_folded_away():
    rows = pd.DataFrame({"id": range(100, 130), "comment": "none"})
    truth = pd.DataFrame({"id": range(100, 130), "label": [1, 1, 0] * 10})
    tables = [rows.assign(rf=[1, 0, 0] * 10), rows.assign(nb=[1, 1, 1] * 10)[:24]]
    in_view, folded = render_body(mars.compare_table(tables, truth=truth, common_rows=True)).split(
        "more note", 1
    )
    assert "left out 6" in in_view
    assert "Ignored these columns" in folded
