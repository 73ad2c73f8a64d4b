import numpy as np
import pytest
from playwright.sync_api import expect

import mars_mlflow as mars
from mars_mlflow.display_text import format_count


@pytest.mark.parametrize("keyword", ["sample_weight", "counts"])
def test_report_shows_sums_of_weights(visit, keyword):
    rng = np.random.default_rng(0)
    y_true = rng.random(120) < 0.4
    scores = {name: 0.7 * rng.random(120) + 0.3 * y_true for name in "abc"}
    weights = rng.integers(1, 9, 120) if keyword == "counts" else rng.lognormal(-4, 1, 120)
    result = mars.compare(y_true, scores, data={"w": weights}, **{keyword: "w"})
    page = visit(result)
    expect(page.locator(".read").first).to_contain_text('weighted by "w"')

    is_found = y_true & (scores["a"] >= 0.5)
    total = format_count(weights[is_found].sum())
    expect(page.locator('#leaderboard [data-rows="found:0"]')).to_have_text(total)
    page.click('#leaderboard [data-rows="found:0"]')
    expect(page.locator("#rows [role=status]")).to_have_text(
        f"{is_found.sum()} rows, with a total weight of {total}"
    )
    expect(page.locator("#rows .extent")).to_be_empty()
    page.click(".close")

    page.click("#profile summary")
    page.select_option("#profile select", "0")
    expect(page.locator(".confusion td").last).to_have_text(total)
    pair_total = format_count(result.group("a", "b").true_positives)
    expect(page.locator('#profile [data-rows="found:0,1"]')).to_have_text(pair_total)

    page.check("[value=equal]")
    top_k = result.at_equal_alerts().summary.loc["a"]
    for kind, column in {"found": "true_positives", "alarm": "false_positives"}.items():
        count = page.locator(f'#leaderboard [data-rows="{kind}:0"]')
        expect(count).to_have_text(format_count(top_k[column]))
