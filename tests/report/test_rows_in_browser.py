"""From counts to rows, and the slider. The expected rows come from plain Python sets."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import mars_mlflow as mars
from mars_mlflow.comparison.result import compare_predictions
from mars_mlflow.report.formatting import format_decimal

# Clicks each distinct count, and gives its terms, what it said, and the ids that it listed.
CLICK_EVERY_COUNT = """async (selector) => {
  const dialog = document.querySelector("#rows"), seen = {};
  Object.assign(dialog, {hidden: true, showModal: dialog.show}); // Saves laying out each list.
  history.pushState = history.back = () => {}; // Chrome throttles hundreds of navigations.
  dialog.onclose = null;
  for (const count of document.querySelectorAll(selector)) {
    const terms = Object.fromEntries(["stop", "class", "within", "title"].map(
      name => [name, count.closest(`[data-${name}]`)?.dataset[name] ?? null]));
    const said = +(count.dataset.count ?? count.textContent);
    const key = JSON.stringify([count.dataset.rows, terms, said]);
    if (key in seen) continue;
    count.click();
    while (!count.disabled && !dialog.open) await new Promise(go => setTimeout(go));
    const cells = count.disabled ? [] : dialog.querySelectorAll("tbody th");
    const ids = [...cells].map(cell => +cell.textContent);
    seen[key] = {query: count.dataset.rows, ...terms, said, ids};
    dialog.close();
  }
  return Object.values(seen);
}"""


def compute_expected_rows(comparison, query, target):
    """Sets of (row, class): a prediction is a find if it is true, and else a false alarm."""
    predictions = comparison.predictions

    def get_entries(codes):
        labels = (predictions.classes[code] for code in codes)
        return {entry for entry in enumerate(labels) if target in (None, entry[1])}

    def compute_union(sets, members):
        return set().union(*(sets[member] for member in members))

    true, said = (
        get_entries(predictions.y_true),
        [get_entries(codes) for codes in predictions.y_pred],
    )
    found, false = [own & true for own in said], [own - true for own in said]
    kind, _, numbers = query.partition(":")
    members, everyone = [int(n) for n in numbers.split(",") if n], set(range(len(said)))
    first, rest = members[:1], members[1:]
    inside, outside = compute_union(found, members), compute_union(found, everyone - set(members))
    kin = [predictions.families[member] for member in first]
    strangers = [k for k in everyone if predictions.families[k] not in kin]
    single = {entry for entry in true if sum(entry in x for x in found) == 1}
    return {
        "every": set(enumerate(predictions.y_true)),
        "positive": true,
        "any": outside,
        "missed": true - outside,
        "all": true.intersection(*found),
        "single": single,
        "several": outside - single,
        "found": inside,
        "alone": inside - outside,
        "occluded": outside - inside,
        "exactly": true.intersection(*(found[member] for member in members)) - outside,
        "unrivalled": inside - compute_union(found, strangers),
        "gains": compute_union(found, first) - compute_union(found, rest),
        "alarm": compute_union(false, members),
        "costs": compute_union(false, first) - compute_union(false, rest),
    }[kind]


def check_counts(page, comparison, selector="[data-rows]", alerts=None):
    clicked = page.evaluate(CLICK_EVERY_COUNT, selector)
    equal = comparison.at_equal_alerts(alerts) if comparison.rankings else None
    suspects = set(comparison.suspect_labels().index)
    for count in clicked:
        target = comparison.classes[int(count["class"])] if count["class"] else comparison.positive
        expected_rows = compute_expected_rows(
            equal if count["stop"] else comparison, count["query"], target
        )
        if count["within"] == "0":
            expected_rows = {entry for entry in expected_rows if entry[0] in suspects}
        elif count["within"]:  # A rule or segment, such as `ward = east` or `ward!=west`.
            is_east = ("east" in count["title"]) != ("!=" in count["title"])
            expected_rows = {entry for entry in expected_rows if entry[0] % 2 == is_east}
        assert count["said"] == len(expected_rows), count
        assert count["ids"] == sorted({row for row, _ in expected_rows}), count
    return {count["query"].partition(":")[0] for count in clicked}


@pytest.fixture
def tied():
    """Four classifiers with tied scores, of which a alone does well on the east ward."""
    random, rows = np.random.default_rng(1), np.arange(190)
    y_true = rows % 5 < 3
    scores = {name: random.random(190) * 0.45 + 0.2 * y_true * (rows % 2 == 0) for name in "dbc"}
    scores["a"] = random.random(190) * 0.6 + 0.3 * y_true * (rows % 2)
    scores = {name: np.where(rows == 0, 0, x.round(1)) for name, x in scores.items()}
    result = mars.compare(y_true, scores, data={"ward": np.where(rows % 2, "east", "west")})
    predictions = replace(result.predictions, families=("x", "x", "c", "a"))
    return compare_predictions(predictions, by="ward")


def test_every_count_opens_the_rows_that_set_arithmetic_gives(visit, tied):
    assert tied.reasons
    assert len(check_counts(visit(tied), tied)) == 14


def test_every_multiclass_count_opens_the_expected_rows(visit, noisy):
    comparison = noisy(3, classes=3, rows=150, scored=False)
    assert {"alarm", "costs", "alone", "positive"} < check_counts(visit(comparison), comparison)


def test_with_several_labels_per_row_a_count_opens_a_line_for_each_label(visit):
    truth, a, b = np.random.default_rng(0).random((3, 40, 3)) < 0.4
    abstaining = np.where(np.arange(40)[:, None] < 5, np.nan, b)
    result = mars.compare(
        truth, {"a": a, "b": abstaining}, abstain="", data={"ward": ["e", "w"] * 20}, by="ward"
    )
    page = visit(result)
    page.locator('#leaderboard [data-rows="found:0"]').click()
    expect(page.locator("#rows [role=status]")).to_have_text(f"{(a & truth).sum()} labels")
    page.click(".close")
    clicked = page.evaluate(CLICK_EVERY_COUNT, "[data-rows]")
    assert all(count["said"] == len(count["ids"]) for count in clicked)
    pooled = {x["query"]: x["ids"] for x in clicked if not (x["class"] or x["within"])}
    assert pooled["alarm:0"] == (a & ~truth).nonzero()[0].tolist()
    assert pooled["found:1"] == ((abstaining == 1) & truth).nonzero()[0].tolist()


def test_the_sliders_figures_and_rows_are_those_at_top_k(visit, tied):
    page = visit(tied)
    own = page.locator("#leaderboard tbody").text_content().split()
    for stop, alerts in (0, 5), (22, 114), (38, 190):
        page.locator("[type=range]").fill(str(stop))
        assert f"its {alerts} top-scored" in page.inner_text("output")
        equal = tied.at_equal_alerts(alerts)
        for name, row in equal.summary.iterrows():
            shown = page.locator(f"#leaderboard tr:has([title={name}]) [data-share]")
            shares = row[["shinethrough", "occlusion", "precision", "recall"]]
            assert shown.all_text_contents() == [format_decimal(share, 3) for share in shares]
        for score in "shinethrough", "occlusion":
            counts = getattr(equal, f"{score}_counts").to_numpy()
            sizes = page.locator(f".{score} .circles .two").evaluate_all(
                "all => all.map(circle => +circle.style.getPropertyValue('--size'))"
            )
            assert sizes == pytest.approx(counts[~np.eye(4, dtype=bool)] / max(counts.max(), 1))
        check_counts(page, tied, "#live [data-rows]:not(.own *)", alerts)
    page.check("[value=own]")
    check_counts(page, tied, "#leaderboard [data-rows]")
    assert page.locator("#leaderboard tbody").text_content().split() == own


def test_a_classifier_without_scores_has_no_figures_at_top_k(visit, noisy):
    predictions = noisy(3).predictions
    comparison = compare_predictions(replace(predictions, scores=predictions.scores | {"m0": {}}))
    page = visit(comparison)
    page.check("[value=equal]")
    assert set(page.locator('[data-of="0"] .count').all_text_contents()) == {"n/a"}
    page.locator('#leaderboard [data-rows="alone:2"]').click()
    alone = comparison.at_equal_alerts().group("m2").shinethrough_ids
    expect(page.locator("#rows tbody th")).to_have_text([str(row) for row in alone])


def test_rows_can_be_searched_and_downloaded_with_the_shown_columns(visit):
    text = ["=1+1", 'say "hi"', "<b>plain</b>", "other", "negative"]
    y_pred = {"a": [1, 1, 1, 0, 1], "b": [0, 0, 0, 1, 0]}
    page = visit(mars.compare([1, 1, 1, 1, 0], y_pred, data={"text": text}, show="text"))
    page.locator("#leaderboard .bar").first.click()
    expect(page.locator("#rows h2")).to_have_text("Exclusive true positives of a")
    expect(page.locator("#rows")).to_contain_text("Ids are positions")
    assert page.locator("#rows .context").all_text_contents() == text[:3]
    with page.expect_download() as started:
        page.get_by_role("button", name="Download CSV").click()
    table = pd.read_csv(started.value.path())
    assert table.to_dict("list") == {
        "id": [0, 1, 2],
        "true label": [1, 1, 1],
        "text": ["'=1+1", *text[1:3]],
        "a": [1, 1, 1],
        "b": [0, 0, 0],
    }
    page.fill("#rows input", "PLAIN")
    assert page.locator("#rows tbody th").all_text_contents() == ["2"]
    page.keyboard.press("Escape")  # The first clears the search.
    page.keyboard.press("Escape")
    page.locator(".occlusion .circles .one").last.click()
    expect(page.locator("#rows h2")).to_have_text("Missed by b, but not by all")


def test_a_cut_page_keeps_exact_counts_and_rare_rows_and_reports_what_it_cut(visit, monkeypatch):
    monkeypatch.setattr("mars_mlflow.report.embedded.rows.MAX_ROWS", 100)
    rows = np.arange(1000)
    page = visit(mars.compare(rows < 500, {"a": rows < 500, "b": rows < 493}))
    page.locator('#leaderboard [data-rows="alone:0"]').click()
    expect(page.locator("#rows tbody th")).to_have_text([str(row) for row in range(493, 500)])
    assert page.inner_text(".extent") == ""
    page.click(".close")
    page.locator('#leaderboard [data-rows="found:0"]').click()
    expect(page.locator(".extent")).to_contain_text("Only 53 of these 500 are listed")
