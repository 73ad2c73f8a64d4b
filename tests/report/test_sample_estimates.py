"""A sample's figures are marked as estimates, and undefined ones are never numbers."""

import re

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import mars_mlflow as mars
from mars_mlflow.report.findings import build_summary
from mars_mlflow.report.notebook import render_comparison
from mars_mlflow.report.reasons_text import format_reason_lines
from mars_mlflow.report.text import WIDTH, format_leaderboard

ROW_COUNT = 20_000
COVERAGE = "Estimates from 300 labeled rows of 20,000"


@pytest.fixture(scope="module", params=["flagged", "unflagged", "multiclass"])
def result(request):
    rng = np.random.default_rng(0)
    if request.param == "multiclass":
        labels = rng.integers(0, 4, ROW_COUNT)
        outputs = {x: (labels + (rng.random(ROW_COUNT) < 0.1)) % 4 for x in ("rf", "svm", "nb")}
    else:
        labels = (rng.random(ROW_COUNT) < 0.1).astype(int)
        logits = {x: 2.5 * labels + rng.normal(size=ROW_COUNT) - 2 for x in ("rf", "svm", "nb")}
        outputs = {name: 1 / (1 + np.exp(-x)) for name, x in logits.items()}
    sample = mars.draw_sample(outputs, size=300, unflagged=0.2 * (request.param == "unflagged"))
    data = pd.DataFrame({"region": rng.choice(["north", "south"], ROW_COUNT)})
    truth = sample.assign(true_label=labels[sample.instance_id])
    return mars.compare_table(outputs, truth=truth, data=data, by="region")


def format_precision_interval(result, separator, decimal_places):
    bounds = result.intervals.loc["rf", ["precision_low", "precision_high"]]
    return separator.join(f"{x:.{decimal_places}f}" for x in bounds)


def test_the_terminal_and_notebooks_show_intervals(result):
    leaderboard = format_leaderboard(result)
    assert max(map(len, leaderboard.splitlines())) <= WIDTH
    terminal = "\n".join([leaderboard, *build_summary(result), *format_reason_lines(result)])
    for text, separator in (terminal, "-"), (render_comparison(result), "–"):
        assert COVERAGE in text
        assert format_precision_interval(result, separator, 2) in text
        assert not re.search(r"\bnan\b", text, re.IGNORECASE)


def test_segments_and_the_printed_result_show_intervals(result):
    row = result.by().query("classifier == 'rf'").iloc[0]
    overall = result.summary.loc["rf"]
    width = row.shinethrough_high - row.shinethrough_low
    assert 1 < width / (overall.shinethrough_high - overall.shinethrough_low) < 2.5
    assert f"-{row.shinethrough_high:.2f})" in "\n".join(format_reason_lines(result))
    assert f"{overall.shinethrough_high:.3f}" in repr(result)
    assert "20,000 rows, estimated from 300" in repr(result)
    has_missed_interval = re.search(r"Missed by all:\s\S+\s\(95%", format_leaderboard(result))
    assert bool(has_missed_interval) == (result.undefined_reason is None)


def test_the_report_marks_estimates(visit, result):
    page = visit(result)
    expect(page.locator(".read").first).to_contain_text(
        "20,000 test rows, of which 300 are labeled"
    )
    row = page.locator('#leaderboard [data-of="0"]')
    expect(row).to_contain_text(format_precision_interval(result, "–", 3))
    page.evaluate("document.querySelectorAll('details').forEach(x => x.open = true)")
    assert not re.search(r"\bnan\b|null", page.inner_text("body"), re.IGNORECASE)
    is_undefined = [
        row.locator('[data-share="recall:0"]').all_inner_texts() == ["n/a"],
        page.locator(".confusion td").first.inner_text() == "n/a",
        not page.locator('#top [data-rows="missed"]').count(),
    ]
    if not result.task.pools_classes:
        assert is_undefined == [bool(result.undefined_reason)] * 3


def test_rows_that_the_predictions_selected_have_no_conclusion():
    flags = np.arange(400) % 2
    result = mars.compare(np.arange(400) % 3 == 0, {"old": flags, "new": 1 - flags})
    assert "No conclusion" in render_comparison(result)
    assert len(build_summary(result)) == 1
