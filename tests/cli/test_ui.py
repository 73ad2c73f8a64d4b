"""The MLflow UI in a real browser, from the links that the commands print."""

import os
import re
import shutil
import socket
import uuid
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import mlflow
import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from sklearn.tree import DecisionTreeClassifier

import mars_mlflow as mars
from tests.conftest import OFFLINE_BROWSER_ARGUMENTS
from tests.registered_models import register_versions
from tests.support import ROOT, Workspace

pytestmark = pytest.mark.xdist_group("ui")

TIMEOUT_MS = 60_000
TRUTH = [1, 1, 1, 1, 0, 0]
VOTES = {"xgb": [1, 1, 0, 0, 0, 0], "llm": [0, 1, 1, 0, 1, 0], "rule": [1, 0, 1, 1, 1, 1]}


@contextmanager
def serve_ui(workspace):
    process = workspace.start("ui")
    try:
        line = next(line for line in process.stdout if not line.startswith("Starting"))
        assert line.startswith("Open http://127.0.0.1:"), line
        yield line.split()[1]
    finally:
        process.terminate()
        process.communicate(timeout=60)
    assert process.returncode == 0
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", urlsplit(line.split()[1]).port))


@pytest.fixture(scope="module")
def address(tmp_path_factory, empty_store):
    """Of one `mars-mlflow ui` for all these tests."""
    directory = tmp_path_factory.mktemp("ui")
    shutil.copy(empty_store, directory)
    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PYTHONPATH", str(ROOT))
            link = stack.enter_context(serve_ui(Workspace(directory)))
        yield link.partition("/#")[0]


@pytest.fixture(scope="module")
def browser(chromium):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE_BROWSER_ARGUMENTS)


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 2600, "height": 900}) as context:
        yield context.new_page()


@pytest.fixture
def served(workspace, address, monkeypatch):
    """A workspace whose store is a new experiment of that server."""
    name = uuid.uuid4().hex
    monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", name)
    workspace.client.create_experiment(name, tags={"mlflow.note.content": "Our own words."})
    return workspace


def open_printed_link(page, output):
    """Open the link to a view that a command printed."""
    page.goto("about:blank")
    page.goto(re.search(r"http\S+viewStateShareKey\S+", output)[0])


def open_report(page, title):
    """Return the report's frame, after one click above the table."""
    link = page.get_by_role("link", name=title)
    if link.get_attribute("target", timeout=TIMEOUT_MS) != "_blank":
        link.click()
        return page.frame_locator("iframe")
    with page.context.expect_page() as opened:
        link.click()
    return opened.value.frame_locator("iframe")


def read_metric_column(page, metric, rows):
    """Run name to the value that the table shows under `metric`, from top to bottom."""
    cell = f'.ag-cell[col-id="metrics.`{metric}`"]'
    cells = page.locator(cell)
    expect(cells).to_have_count(rows, timeout=TIMEOUT_MS)
    if metric == "mars/shinethrough":
        expect(cells.first).to_be_in_viewport(ratio=0.9)
    shown = {}
    for index in range(rows):
        row = page.locator(f'.ag-row[row-index="{index}"]')
        name = row.locator('[col-id="attributes.`Run Name`"] a').inner_text().strip()
        shown[name] = float(row.locator(cell).inner_text())
    return shown


def test_the_printed_link_shows_the_mars_columns_and_the_report_is_one_click_away(served, page):
    served.run("train", "dataset=wine.csv", "classifiers=dt,nb", "seed=1")  # To be left out.
    output = served.run("train", "dataset=wine.csv", "classifiers=dt,nb")
    assert "If a reload drops the columns, open this link again" in output
    page.set_viewport_size({"width": 1366, "height": 900})
    open_printed_link(page, output)
    for score in ("shinethrough", "occlusion"):
        expected = {name: x[score] for name, x in served.read_scores()["classifiers"].items()}
        assert read_metric_column(page, f"mars/{score}", 2) == pytest.approx(expected)
    expect(page.get_by_text("Our own words.")).to_be_attached()

    report = open_report(page, "wine.csv: dt + nb")
    expect(report.locator("h1")).to_contain_text("wine.csv", timeout=TIMEOUT_MS)
    chart = report.locator(".js-plotly-plot").first
    chart.scroll_into_view_if_needed()
    expect(chart.locator("svg path").first).to_be_attached(timeout=TIMEOUT_MS)

    report.locator('#leaderboard [data-rows="alone:0"]').click()
    rows = pd.read_csv(
        served.download_artifact(served.search_runs("comparison")[0], "rows.csv"), dtype=str
    )
    alone = rows.loc[rows["only_finder"] == "dt", "instance_id"].tolist()
    listed = report.locator("#rows tbody th")
    expect(listed).to_have_count(len(alone), timeout=TIMEOUT_MS)
    expect(listed.first).to_be_in_viewport()
    assert sorted(listed.all_inner_texts()) == sorted(alone)

    info = served.search_runs("comparison")[0].info
    page.goto(re.search(r"http\S+/runs(?=\?)", output)[0] + f"/{info.run_id}")
    image = page.locator('img[src*="shinethrough.png"]')
    expect(image).not_to_have_js_property("naturalWidth", 0, timeout=TIMEOUT_MS)


def test_a_view_names_each_classifier_and_has_only_its_comparisons_metrics(served, page):
    for name, y_pred in VOTES.items():
        with mlflow.start_run(run_name="my-trial-7" if name == "rule" else None) as run:
            mars.log_predictions(TRUTH, y_pred, name=name)
    mars.compare_runs(positive=0)

    open_printed_link(page, served.run("ui"))
    assert read_metric_column(page, "mars/recall", 3) == {"xgb": 1, "llm": 0.5, "my-trial-7": 0}
    assert read_metric_column(page, "mars/occlusion", 3) == {"xgb": 0, "llm": 0.5, "my-trial-7": 1}
    names = page.locator('.ag-cell[col-id="tags.`mars.compared_as`"]').all_inner_texts()
    assert sorted(names) == sorted(VOTES)
    assert page.locator('.ag-cell[col-id="metrics.`recall`"]').count() == 0

    mars.compare_runs()
    served.client.delete_run(run.info.run_id)
    open_printed_link(page, served.run("ui"))
    assert read_metric_column(page, "mars/shinethrough", 2) == pytest.approx(
        {"xgb": 1 / 3, "llm": 1 / 3}
    )


def read_menu(page, output):
    """Open the printed view, and return the names in the menu of views."""
    open_printed_link(page, output)
    page.get_by_role("button", name="MARS: ").first.click(timeout=TIMEOUT_MS)
    names = page.get_by_role("menu").get_by_text("MARS: ")
    expect(names.first).to_be_visible(timeout=TIMEOUT_MS)
    return sorted(names.all_inner_texts())


def read_cells(page, column_id, row_count):
    cell = f'.ag-cell[col-id="{column_id}"]'
    expect(page.locator(cell)).to_have_count(row_count, timeout=TIMEOUT_MS)
    rows = (page.locator(f'.ag-row[row-index="{index}"] {cell}') for index in range(row_count))
    return [row.inner_text().strip() for row in rows]


def log_votes(names, first_id=0):
    ids = range(first_id, first_id + len(TRUTH))
    return [mars.log_predictions(TRUTH, VOTES[name], name=name, ids=ids) for name in names]


def write_orders(path, row_count=240, leak=False):
    random = np.random.default_rng(0)
    amount, is_late = random.normal(size=row_count), random.random(row_count) < 0.5
    table = pd.DataFrame({"amount": amount + is_late, "weight": random.normal(size=row_count)})
    table["site"] = random.choice(["harbor", "airport"], row_count)
    if leak:
        table["refund"] = is_late * 3 + random.normal(size=row_count)
    table = table.assign(late=is_late.astype(int)).round(3)
    table.to_csv(path, index=False)
    return table


def test_equal_titles_name_their_test_sets_and_a_superseded_view_is_removed(served, page):
    for first_id in (0, 10):
        log_votes(["llm", "xgb"], first_id)
    assert read_menu(page, served.run("compare")) == [
        "MARS: llm + xgb [ids=0..5]",
        "MARS: llm + xgb [ids=10..15]",
    ]
    log_votes(["rule"])
    assert read_menu(page, served.run("compare")) == ["MARS: llm + rule + xgb", "MARS: llm + xgb"]


def test_views_from_before_a_leaking_column_was_removed_are_retired(served, page):
    write_orders("orders.csv", leak=True)
    served.run("train", "-m", "dataset=orders.csv", "classifiers=dt,nb", "split.seed=7")
    served.run("train", "dataset=orders.csv", "classifiers=dt,nb", "split.seed=8")
    write_orders("orders.csv")
    served.run("train", "dataset=orders.csv", "classifiers=dt,nb")
    output = served.run("train", "dataset=orders.csv", "classifiers=dt,nb", "split.seed=1")
    assert read_menu(page, output) == [
        "MARS: orders.csv: dt + nb [split.seed=0]",
        "MARS: orders.csv: dt + nb [split.seed=1]",
    ]
    assert max(read_metric_column(page, "mars/roc_auc", 2).values()) < 0.9


def test_a_view_is_renewed_although_another_experiment_has_a_later_one(served, page, monkeypatch):
    *_, last_id = log_votes(VOTES)
    output = served.run("compare")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", uuid.uuid4().hex)
    later_id = served.client.create_experiment(os.environ["MLFLOW_EXPERIMENT_NAME"])
    log_votes(["llm", "xgb"])
    mars.compare_runs()
    served.client.delete_run(last_id)
    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME")
    for _ in range(2):
        assert f"/experiments/{later_id}/runs?" in served.run("ui")
    open_printed_link(page, output)
    assert read_metric_column(page, "mars/shinethrough", 2) == pytest.approx(
        {"xgb": 1 / 3, "llm": 1 / 3}
    )


def test_a_gate_retires_the_view_of_a_deleted_run(served, page):
    log_votes(["llm", "xgb"], first_id=10)
    output = served.run("compare")
    run_ids = log_votes(VOTES)
    mars.compare_runs(run_ids=run_ids)
    served.client.delete_run(run_ids[-1])
    served.run("gate", "--baseline", "xgb", "--candidate", "llm", "--max-lost", "0", status=3)
    assert read_menu(page, output) == ["MARS: llm + xgb"]


def test_a_renewed_report_keeps_its_segments_or_explains_why_not(served, page):
    def delete_and_open_report(name, title):
        runs = served.search_runs("classifier", os.environ["MLFLOW_EXPERIMENT_NAME"])
        served.client.delete_run(next(x.info.run_id for x in runs if x.info.run_name == name))
        output = served.run("ui")
        open_printed_link(page, output)
        body = open_report(page, title).locator("body")
        expect(body).to_contain_text(title, timeout=TIMEOUT_MS)
        return output, body

    table = write_orders("orders.csv")
    served.run("train", "dataset=orders.csv", "classifiers=dt,knn,lr,nb", "by=site")
    output, body = delete_and_open_report("knn", "orders.csv: dt + lr + nb")
    assert "omitted" not in output
    expect(body).to_contain_text("harbor")

    table.assign(site="depot").to_csv("orders.csv", index=False)
    output, body = delete_and_open_report("lr", "orders.csv: dt + nb")
    assert "segments are omitted, because orders.csv" in output
    expect(body).to_contain_text("segments are omitted, because orders.csv")
    expect(body).not_to_contain_text("depot")


def test_a_sweep_view_ranks_as_sets_csv_and_drops_the_sets_of_a_deleted_run(served, page):
    settings = ("classifiers=dt,nb", "models.dt.max_depth=1,2,8", "split.seed=0,1")
    open_printed_link(page, served.run("train", "-m", "dataset=wine.csv", *settings))
    sets = pd.read_csv(served.download_artifact(served.search_runs("job")[0], "sets.csv"))

    depths = read_cells(page, "params.`models.dt.max_depth`", 6)
    seeds = read_cells(page, "params.`split.seed`", 6)
    means = list(map(float, read_cells(page, "metrics.`sweep/mean_recall`", 6)))
    recalls = list(map(float, read_cells(page, "metrics.`union/recall`", 6)))
    assert page.locator('.ag-header-cell[col-id^="params."]').count() == 2
    assert [f"dt(max_depth={depth}) + nb" for depth in depths] == sets["set"].repeat(2).tolist()
    assert means == pytest.approx(sets["recall"].repeat(2).tolist(), abs=1e-3)
    assert set(zip(depths, seeds, strict=True)) == {(x, y) for x in "128" for y in "01"}
    assert recalls != sorted(recalls, reverse=True)  # So one seed's recall would rank otherwise.

    best_name = f"dt(max_depth={depths[0]})"
    best_id = next(x.info.run_id for x in served.search_runs() if x.info.run_name == best_name)
    served.client.delete_run(best_id)
    open_printed_link(page, served.run("ui"))
    assert read_cells(page, "params.`models.dt.max_depth`", 4) == depths[2:]
    served.client.restore_run(best_id)
    open_printed_link(page, served.run("ui"))
    assert read_cells(page, "params.`models.dt.max_depth`", 6) == depths


def test_a_gate_by_alias_keeps_the_versions_in_the_run_names(served, page):
    table, name = write_orders("orders.csv"), f"late{uuid.uuid4().hex[:4]}"
    features = table[["amount", "weight"]]
    for version, alias in enumerate(["champion", "challenger"], start=1):
        model = DecisionTreeClassifier(max_depth=version).fit(features[:100], table["late"][:100])
        mlflow.sklearn.save_model(
            model, alias, serialization_format="cloudpickle", pip_requirements=[]
        )
        if version == 1:
            served.client.create_registered_model(name)
        with mlflow.start_run() as run:
            mlflow.log_artifacts(alias, "model")
        served.client.create_model_version(name, f"{run.info.artifact_uri}/model", run.info.run_id)
        served.client.set_registered_model_alias(name, alias, version)
    table[100:].to_csv("orders.csv", index=False)
    options = ("orders.csv", "--target", "late")
    output = served.run("evaluate", *options, *(f"--model=models:/{name}/{x}" for x in (1, 2)))
    aliases = (f"--baseline=models:/{name}@champion", f"--candidate=models:/{name}@challenger")
    served.run("gate", *options, *aliases, "--max-lost", "0", "--max-new-false", "0", status=3)
    open_printed_link(page, output)
    assert sorted(read_metric_column(page, "mars/shinethrough", 2)) == [f"{name} v1", f"{name} v2"]


def test_a_version_page_links_to_its_gate_and_report_and_an_evaluated_run_links_back(served, page):
    name = f"late orders ({uuid.uuid4().hex[:4]})"
    baseline_uri, candidate_uri = register_versions(name, ["a", "ab"])
    served.client.update_model_version(name, "2", "Adds the feature *b*.")
    pair = (f"--baseline={baseline_uri}", f"--candidate={candidate_uri}")
    served.run("gate", "holdout.csv", *pair, "--promote=champion")
    runs = served.search_runs("classifier", os.environ["MLFLOW_EXPERIMENT_NAME"])
    (run_info,) = [x.info for x in runs if x.data.tags["mars.model"] == candidate_uri]
    experiment_url = f"{os.environ['MLFLOW_TRACKING_URI']}/#/experiments/{run_info.experiment_id}"

    def follow_link(source_page, link_text):
        link = source_page.get_by_role("link", name=link_text, exact=True).first
        if link.get_attribute("target", timeout=TIMEOUT_MS) != "_blank":
            link.click()
            return source_page
        with source_page.context.expect_page() as opened:
            link.click()
        return opened.value

    page.goto(f"{experiment_url}/runs/{run_info.run_id}?workflowType=machine_learning")
    version_page = follow_link(page, f"{name} v2")
    for text in ("MARS gate: pass", "Adds the feature", "mars.gate.status", "→ 0.9", "champion"):
        expect(version_page.get_by_text(text).first).to_be_visible(timeout=TIMEOUT_MS)
    expect(version_page.locator("body")).not_to_contain_text("#mars-")

    gate_page = follow_link(version_page, "Open the gate run")
    expect(gate_page.get_by_role("heading", name="Gate passed")).to_be_visible(timeout=TIMEOUT_MS)
    expect(gate_page.get_by_role("cell", name="Recall").first).to_be_attached()

    report = open_report(follow_link(gate_page, f"{name} v2"), "Open the report")
    expect(report.locator("h1")).to_contain_text("holdout.csv", timeout=TIMEOUT_MS)


def test_a_taken_port_is_rejected(workspace):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in workspace.run_failing("ui", "--port", taken.getsockname()[1])
