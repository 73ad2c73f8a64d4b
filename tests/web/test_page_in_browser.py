import io
import re

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("playwright")
from playwright.sync_api import expect

import mars_mlflow as mars
from tests.web.page_driver import PageDriver

TRUTH = "11111100"
# Of the six positives, rows 0 to 4 are found.
PREDICTED = {"tree": "11100010", "forest": "00110000", "**bayes** <b>$x$": "00011001"}
COUNTS = {"tree": (2, 2), "forest": (0, 3), "**bayes** <b>$x$": (1, 3)}


def build_table(predicted):
    rows = enumerate(zip(predicted, TRUTH, strict=False))
    return "instance_id,pred_label,true_label\n" + "".join(f"{n},{p},{t}\n" for n, (p, t) in rows)


@pytest.fixture
def visit(page, site):
    drivers = []

    def visit():
        drivers.append(PageDriver(page.context.browser, site.address))
        return drivers[-1]

    yield visit
    # None stands for the addresses of inline data.
    assert set().union(*(driver.hosts for driver in drivers)) - {None} == {"127.0.0.1"}


def test_predictions_give_their_report_its_files_and_a_link_that_opens(visit):
    driver = visit()
    driver.upload({f"{name}.csv": build_table(labels) for name, labels in PREDICTED.items()})
    driver.click_button("Compare")

    assert driver.read_counts() == COUNTS
    expect(driver.report.locator(".findings")).to_contain_text('5 of the 6 rows of class "1"')
    expect(driver.report.locator("#mars .bubbles")).to_have_count(2)
    expect(driver.report.locator("#mars .matrix").first).to_contain_text("0.40 | 0.60")
    scores = driver.download_scores()["classifiers"]
    assert {x: (y["shinethrough_count"], y["occlusion_count"]) for x, y in scores.items()} == COUNTS

    with driver.page.context.expect_page() as opened:
        driver.click("Open in MLflow")
    logged = opened.value.frame_locator("iframe").locator(".findings")
    expect(logged).to_contain_text('5 of the 6 rows of class "1"')


def test_files_of_one_name_are_kept_after_the_sample_and_a_rejected_file(visit):
    driver = visit()
    driver.click("Try a sample")
    expect(driver.files).to_have_text(["payments.csv"])
    driver.upload({"scan.pdf": "%PDF-1.7\n"})
    expect(driver.files).to_have_text(["scan.pdf"])
    driver.click_button("Compare")
    expect(driver.error).to_contain_text("scan.pdf: The file is not text")
    driver.wait_until_idle()

    files = [
        {"name": "submission.csv", "mimeType": "text/csv", "buffer": build_table(labels).encode()}
        for labels in PREDICTED.values()
    ]
    names = ["submission", "submission (2)", "submission (3)"]
    for batch, listed_count in (files[:2], 2), (files[2:], 3):
        driver.page.locator("input[type=file]").first.set_input_files(batch)
        expect(driver.files).to_have_text([f"{name}.csv" for name in names[:listed_count]])
        driver.wait_until_idle()
    driver.click_button("Compare")
    counts = driver.read_counts()
    assert (sorted(counts), sorted(counts.values())) == (names, sorted(COUNTS.values()))

    driver.click_button("Include")
    expect(driver.files).to_have_count(4)


def test_separated_labels_are_read_once_the_offered_fix_is_applied(visit):
    driver = visit()
    driver.upload({"tags.csv": "true_label,a,b\nAF|ST,AF,ST\nAF,AF,AF|ST\nST,ST,\n"})
    driver.click_button("Compare")
    driver.apply_fix("Label separator")
    assert driver.read_counts() == {"a": (2, 1), "b": (1, 2)}


def test_bad_files_get_error_messages_and_can_be_fixed(visit):
    driver = visit()
    markdown = "![x](x.png) **b** <i>"
    driver.upload({"`odd`.csv": f"{markdown},other\n1,2\n3,4\n"})
    driver.click_button("Compare")
    expect(driver.error).to_contain_text("`odd`.csv: Cannot infer the column of true labels")
    expect(driver.error).to_contain_text(markdown)

    driver.click_button("Remove")
    expect(driver.page.locator(".changed")).to_be_visible()
    expect(driver.error).to_contain_text("Cannot infer the column of true labels")
    driver.upload(
        {"a.csv": build_table(PREDICTED["tree"]), "b.csv": build_table(PREDICTED["forest"][:-1])}
    )
    expect(driver.page.get_by_role("combobox", name="True label column")).to_be_hidden()
    driver.click_button("Compare")
    expect(driver.error).to_contain_text('tick "Common rows only"')

    driver.click("Common rows only")
    # Typed and not confirmed: the click must still see it. Nor is it read as config.
    driver.page.get_by_role("textbox", name="Positive class").fill("${oc.env:HOME}")
    driver.click_button("Compare")
    expect(driver.error).to_contain_text('There is no class "${oc.env:HOME}"')

    driver.page.get_by_role("textbox", name="Positive class").fill("0")
    driver.click_button("Compare")
    assert driver.read_counts() == {"a": (0, 1), "b": (1, 0)}
    expect(driver.report.locator("body")).to_contain_text("7 rows")

    driver.choose_data_set()
    driver.upload({"empty.csv": "a,b\n"})
    expect(driver.error).to_contain_text("empty.csv: The")
    expect(driver.page.get_by_role("button", name="Train and compare")).to_be_disabled()

    driver.click("I have predictions")
    expect(driver.files).to_have_text(["a.csv", "b.csv"])
    expect(driver.page.get_by_role("checkbox", name="Common rows only")).to_be_checked()
    driver.page.get_by_role("button", name="Remove").last.click()
    expect(driver.files).to_have_text(["a.csv"])
    driver.upload({"b.csv": build_table(PREDICTED["tree"]).replace("\n", "\r\n" * 20)})
    expect(driver.files).to_have_text(["a.csv", "b.csv"])
    driver.click_button("Compare")
    expect(driver.page.locator(".changed")).to_be_hidden()
    expect(driver.report.locator(".findings")).to_contain_text("1 of the 2 rows")
    assert driver.read_counts() == {"a": (0, 0), "b": (0, 0)}


def test_two_sessions_train_concurrently_in_isolation(visit, workspace):
    wine = (workspace.path / "wine.csv").read_text()
    first, second = visit(), visit()
    for driver, name in (first, "first.csv"), (second, "second.csv"):
        driver.choose_data_set()
        driver.upload({name: wine})
        expect(driver.page.get_by_role("combobox", name="Target")).to_have_value("class_label")
    second.choose("Positive class", "0 (744 rows)")
    second.click("rf Random forest")
    first.click_button("Train and compare")
    second.click_button("Train and compare")

    workspace.run("train", "dataset=wine.csv")
    assert first.read_counts() == workspace.read_counts()
    workspace.run("train", "dataset=wine.csv", "positive=0", "classifiers=dt,lr,svm,nb")
    assert second.read_counts() == workspace.read_counts()

    experiments = set()
    for driver, expected_name, other in (first, "first", "second"), (second, "second", "first"):
        report = driver.download("Report").path().read_text(encoding="utf-8")
        assert f"{expected_name}.csv" in report
        assert f"{other}.csv" not in report + driver.page.content()
        experiments.add(re.search(r"experiment (\S+)", driver.page.inner_text("body"))[1])
    assert len(experiments) == 2


def test_the_sample_shows_a_pair_that_wins_within_the_budget(visit):
    driver = visit()
    driver.click("Try a sample")
    driver.page.get_by_role("spinbutton", name="Alert budget").fill("0.1")
    driver.click_button("Compare")
    expect(driver.report.locator(".findings")).to_contain_text(
        "Significant gain: in the top 200 by score"
    )


def build_workbook(**sheets):
    content = io.BytesIO()
    with pd.ExcelWriter(content, engine="openpyxl") as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, index=False)
    return content.getvalue()


def test_a_truth_file_a_sheet_and_metadata_are_set_from_the_form(visit):
    rows = pd.DataFrame({"id": range(100, 160)})
    truth = rows.assign(label=[1, 1, 0] * 20)
    answers = rows.assign(rf=[1, 0, 0] * 20, nb=[1, 1, 1] * 20, split=["test"] * 54 + ["train"] * 6)
    context = rows.assign(region=["north", "south"] * 30, note="shown-cell", pin="hidden-cell")
    context["ticket_description"] = "text"
    driver = visit()
    driver.upload(
        {
            "models.xlsx": build_workbook(old=pd.concat([answers] * 2), new=answers),
            "solution.csv": truth[::-1].to_csv(index=False),
        }
    )
    expect(driver.page.locator(".file").first).to_contain_text('sheet "old"')
    driver.choose("Sheet", "new")
    expect(driver.page.locator(".file").first).to_contain_text('sheet "new"')
    driver.click_button("Compare")
    driver.apply_fix('Use "solution.csv" as the "Truth file"')
    driver.apply_fix('Add split=test to "Rows to use"')
    assert driver.read_counts() == {"nb": (18, 0), "rf": (0, 18)}

    driver.click("More options")
    driver.upload({"people.csv": context.to_csv(index=False)}, slot="data")
    driver.choose("Segment columns", "region")
    driver.choose("Columns to show", "note")
    for column in "region", "ticket_description":
        driver.choose("Columns to show", column)
    selection = driver.page.get_by_test_id("stMultiSelect").filter(has_text="Columns to show")
    selection.scroll_into_view_if_needed()
    for column in "note", "region", "ticket_description":
        expect(selection.get_by_text(column, exact=True)).to_be_in_viewport(ratio=0.99)
    driver.click_button("Compare")
    expect(driver.report.locator("body")).to_contain_text("metadata in people.csv")
    report = driver.download("Report").path().read_text(encoding="utf-8")
    for said in "region=north", "solution.csv", "54 of 60 rows":
        assert said in report
    driver.report.get_by_text("See the 18 rows").click()
    rows = driver.report.get_by_role("dialog")
    expect(rows).to_contain_text("shown-cell")
    expect(rows).not_to_contain_text("hidden-cell")


def test_a_time_column_and_a_period_draw_the_trend(visit):
    days = pd.date_range("2026-01-01", periods=90)
    log = pd.DataFrame({"day": days, "rf": [1, 0, 0] * 30, "nb": [1, 1, 1] * 30})
    driver = visit()
    driver.upload({"log.csv": log.assign(label=[1, 1, 0] * 30).to_csv(index=False)})
    driver.click("More options")
    driver.choose("Time column", "day")
    driver.choose("Period", "month")
    driver.click_button("Compare")
    ticks = driver.report.locator("#trend .xtick text")
    expect(ticks).to_have_text(["2026-01", "2026-02", "2026-03"])


def test_a_filled_in_sample_is_a_truth_file(visit):
    rng = np.random.default_rng(0)
    labels = (rng.random(2_000) < 0.2).astype(int)
    traffic = pd.DataFrame({x: labels ^ (rng.random(2_000) < 0.1) for x in ("rf", "nb")})
    sample = mars.draw_sample(traffic, size=100)
    sample["true_label"] = labels[sample.instance_id]
    driver = visit()
    driver.upload(
        {"traffic.csv": traffic.to_csv(index=False), "to_label.xlsx": build_workbook(rows=sample)}
    )
    driver.click_button("Compare")
    driver.apply_fix('Use "to_label.xlsx" as the "Truth file"')
    expect(driver.report.locator("body")).to_contain_text("from 100 labeled rows of 2,000")


def test_a_data_sets_errors_are_fixed_with_a_click(visit):
    random = np.random.default_rng(0)
    region = random.choice(["EU", "NA", "Asia"], 90)
    zone = pd.factorize(region)[0]
    data = pd.DataFrame({"size": random.normal(size=90), "zone": zone, "label": region})
    data.loc[:1, "label"] = None
    driver = visit()
    driver.choose_data_set()
    driver.upload({"sales.xlsx": build_workbook(notes=pd.DataFrame({"x": range(900)}), sales=data)})
    driver.choose("Sheet", "sales")
    driver.apply_fix('Set "NA is a class" to Yes')
    for model in "rf Random forest", "svm Linear support vector machine":
        driver.click(model)
    driver.click_button("Train and compare")
    driver.apply_fix('Add "zone" to "Columns to drop"')
    for said in 'Read the sheet "sales"', "Rows with no label, left out: 2 of 90":
        expect(driver.report.locator("body")).to_contain_text(said)
    assert set(driver.download_scores()["classes"]) == {"Asia", "EU", "NA"}


def test_a_reload_restores_the_job_and_the_url_exposes_no_session(visit, slow_table):
    driver = visit()
    driver.choose_data_set()
    driver.upload({slow_table.name: slow_table.content})
    driver.page.get_by_role("button", name=re.compile(r"^svc ")).click()
    driver.click_button("Train and compare")
    expect(driver.page.locator(".working")).to_be_visible()

    driver.page.reload()
    expect(driver.files).to_have_text(["noise.csv"])
    expect(driver.page.get_by_role("button", name="Stop")).to_be_visible()
    expect(driver.page.get_by_role("button", name="Train and compare")).to_be_disabled()
    assert "mars_visitor" not in driver.page.evaluate("document.cookie")
    other = visit()
    other.page.goto(driver.page.url)
    expect(other.page.get_by_role("button", name="Try a sample")).to_be_visible()
    other.wait_until_idle()
    expect(other.page.locator(".working, .file")).to_have_count(0)

    driver.click_button("Stop")
    expect(driver.error).to_contain_text("Stopped")
    expect(driver.page.locator(".changed")).to_be_hidden()
