"""The page as a whole: drawing, moving about, a phone, the dark, paper and MLflow's viewer."""

import numpy as np
from playwright.sync_api import expect

import mars_mlflow as mars

UNFOLD = "document.querySelectorAll('details').forEach(details => details.open = true)"


def test_every_chart_is_drawn_and_names_stay_text(visit, noisy, awkward_names):
    long = "rf(" + "class_weight=balanced, " * 3 + "max_depth=4)"
    page = visit(noisy([long, *awkward_names]), title="<i>Q3</i> & more")
    page.evaluate(UNFOLD)
    assert page.title() == page.inner_text("h1") == "<i>Q3</i> & more"
    expect(page.locator(".chart .plot-container")).to_have_count(3)
    [short] = set(page.get_by_title(long).all_text_contents())
    for table in page.locator("#leaderboard table, .bubbles, .upset").all():
        assert set(table.locator("tbody th").all_text_contents()) == {*awkward_names, short}
    legend = page.locator("#curves .chart").first.locator(".legendtext")
    assert {x.split("  ")[1] for x in legend.all_text_contents()} < {*awkward_names, short}
    legend.filter(has_text=short).hover(force=True)
    assert page.locator("#curves .chart").first.get_attribute("title") == long

    page.locator("#leaderboard").get_by_text("</script><!--").click()
    assert page.locator("#profile option:checked").text_content() == "</script><!--"
    page.locator(".key .count").first.click()
    expect(page.locator("#rows thead th")).to_have_count(10)
    assert set(awkward_names) < set(page.locator("#rows thead th").all_text_contents())


def test_a_phone_keeps_the_names_in_view_and_bubbles_follow_their_counts(visit, page, small):
    page.set_viewport_size({"width": 390, "height": 800})
    visit(small).evaluate(UNFOLD)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.locator("#leaderboard .scroll").evaluate("box => box.scrollLeft = 9999")
    assert page.locator("#leaderboard .scroll").evaluate("box => box.scrollLeft") > 100
    assert 0 < page.locator("#leaderboard tbody th").first.bounding_box()["x"] < 20

    inner, outer = page.locator(".shinethrough .circles").first.locator("i").all()
    assert outer.bounding_box()["width"] == 2 * inner.bounding_box()["width"]
    inner.hover()
    assert inner.get_attribute("title") == "Exclusive true positives of a: 2"

    column_header = page.locator("#leaderboard").get_by_role("button", name="False positives")
    for order in "bac", "cab":
        column_header.click()
        assert page.locator("#leaderboard tbody th").all_text_contents() == list(order)


def test_links_move_the_focus_and_back_returns(visit, small):
    page = visit(small)
    for name, section in ("Terms", "terms"), ("Cohort", "cohort"):
        page.locator("nav").get_by_text(name).click()
        expect(page.locator(f"#{section} summary")).to_be_focused()
        assert page.url.endswith(f"#{section}")
    page.go_back()
    expect(page.locator("#terms summary")).to_be_focused()
    expect(page.locator("#terms dt").first).to_be_in_viewport()
    page.go_back()
    expect(page.locator("nav").get_by_text("Terms")).to_be_focused()


def test_the_dark_theme_follows_the_system_and_paper_is_light_with_every_column(visit, page, noisy):
    names = [f"{number} {'long name ' * 5}" for number in range(12)]
    page.emulate_media(color_scheme="dark")
    visit(noisy(names, families=["x", "y"] * 6))
    white = "rgb(255, 255, 255)"
    for _ in range(2):
        expect(page.locator("body")).not_to_have_css("background-color", white)
        page.click("#theme")
        expect(page.locator("body")).to_have_css("background-color", white)
        page.click("#theme")

    page.set_viewport_size({"width": 700, "height": 1000})  # A4 within its margins.
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    expect(page.locator("body")).to_have_css("background-color", white)
    expect(page.locator("#terms dt").first).to_be_visible()
    page.evaluate(UNFOLD)
    edges = page.locator("table").evaluate_all(
        "all => all.map(x => x.getBoundingClientRect().right)"
    )
    assert max(edges) <= 700


def test_the_report_works_in_mlflows_sandboxed_frame(visit, page, noisy):
    comparison = noisy(3, classes=["<b>cat</b>", "dog", "emu"])
    frame = visit(comparison, sandboxed=True)
    for name in "Curves", "Terms":
        frame.locator("nav").get_by_text(name).click()
    page.evaluate("history.back()")
    expect(frame.locator("#curves summary")).to_be_focused()
    frame.locator("#curves select").select_option(label='Class "<b>cat</b>"')
    entry = frame.locator("#curves .chart:visible").first.locator(".legendtext").first
    assert entry.text_content() == f"AUC {comparison.per_class['roc_auc'][0]:.3f}  m0"

    frame.locator('.key [data-rows="missed"]').click()
    frame.get_by_role("button", name="Download CSV").click()
    lines = frame.locator("textarea:visible").input_value().splitlines()
    assert [int(line.split('"')[1]) for line in lines[1:]] == list(comparison.missed_ids)


def test_the_leaderboard_is_searched_by_full_name_and_ordered_by_the_visible_view(visit):
    eager = "models:/fraud-detection-production-emea-transformer-large/3"
    scores = {
        eager: np.array([9, 8, 6, 6, 7, 7, 1, 1]) / 10,
        "other": np.array([9, 8, 4, 1, 3, 2, 2, 2]) / 10,
        "tree": np.array([9, 9, 1, 1, 9, 9, 9, 1]) / 10,
    }
    page = visit(mars.compare(np.arange(8) < 4, scores))
    names = page.locator("#leaderboard tbody tr:visible .name")
    expect(names.first).to_have_attribute("title", eager)
    expect(page.locator("#ties")).to_be_hidden()
    expect(page.locator(".story .note")).to_contain_text("broken at random (seeded) for tree")
    page.check("[value=equal]")
    expect(names.first).to_have_text("other")
    expect(page.locator("#ties span")).to_have_text("tree (5 rows)")
    expect(page.locator(".tied .name")).to_have_text("tree")
    page.check("[value=own]")
    expect(names.first).to_have_attribute("title", eager)
    page.fill("#name-search", "EMEA production")
    expect(names).to_have_attribute("title", eager)
    expect(page.locator("#leaderboard [role=status]")).to_have_text("1 of 3 classifiers")


def test_back_closes_the_rows_dialog_whose_search_covers_predictions(visit):
    y_pred = {"a": ["cat", "dog", "emu", "emu"], "b": ["cat", "emu", "cat", "dog"]}
    page = visit(mars.compare(["cat", "dog", "emu", "dog"], y_pred))
    page.locator("nav").get_by_text("Terms").click()
    count, dialog = page.locator('#leaderboard [data-rows="any"]'), page.locator("#rows")
    count.click()
    expect(dialog).to_contain_text("--show")
    for query, expected_ids in ("emu", ["1", "2", "3"]), ("b=emu", ["1"]), ("label=emu", ["2"]):
        dialog.get_by_role("searchbox").fill(query)
        expect(dialog.locator("tbody th")).to_have_text(expected_ids)
    page.go_back()
    expect(dialog).to_be_hidden()
    expect(count).to_be_focused()
    expect(count).to_be_in_viewport()
    assert page.url.endswith("#terms")

    count.click()
    page.click(".close")
    page.evaluate("() => new Promise(resolve => setTimeout(resolve, 300))")
    page.go_back()
    expect(page.locator("nav").get_by_text("Terms")).to_be_focused()


def test_a_classifiers_section_shows_its_confusion_matrix_and_calibration(visit):
    y_true, scores = np.arange(40) % 3 == 0, np.linspace(0, 1, 40)
    margins = scores - 0.5 + y_true
    y_pred = {"a": scores > 0.5, "margin": margins > 0}
    result = mars.compare(y_true, y_pred, scores={"a": scores, "margin": margins})
    page = visit(result)
    for name in "margin", "a":
        page.locator(f'#leaderboard [title="{name}"]').click()
        counts = result.confusion_matrix(name).to_numpy().ravel()
        expect(page.locator(".confusion td")).to_have_text([str(count) for count in counts])
        expect(page.locator("#calibration")).to_be_visible(visible=name == "a")
    heights = page.locator(".markers circle").evaluate_all("x => x.map(c => c.cy.baseVal.value)")
    expected = result.calibration_curve("a")["observed_frequency"]
    np.testing.assert_allclose(1 - np.array(heights) / 200, expected, atol=1e-4)


def test_hover_labels_are_dark_in_the_dark_theme(visit, page, noisy):
    page.emulate_media(color_scheme="dark")
    visit(noisy(2))
    page.locator("#verdict .js-plotly-plot").evaluate(
        "chart => Plotly.Fx.hover(chart, [{curveNumber: 0, pointNumber: 5}])"
    )
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    for shape in "rect", "path":
        expect(page.locator(f".hovertext {shape}")).to_have_css("fill", background)


def test_a_phone_shows_the_answer_first_a_rules_rates_and_the_focus(visit, page):
    rows = np.arange(200)
    scores = {"a": 0.2 + 0.6 * (rows < 100), "b": 0.2 + 0.6 * ((rows < 100) & (rows % 2 == 0))}
    data = {"a_rather_long_feature_name": np.where(rows % 2, "east", "west")}
    page.set_viewport_size({"width": 390, "height": 600})
    visit(mars.compare(rows < 100, scores, data=data))
    answer, notes = (page.locator(x).bounding_box() for x in (".answer", ".input-notes"))
    assert answer["y"] < notes["y"]
    rate = page.locator('[data-label="Rate outside"]').first.bounding_box()
    assert rate["x"] + rate["width"] <= 390

    page.locator("#mars summary").last.focus()
    for _ in range(30):
        page.keyboard.press("Shift+Tab")
        assert page.evaluate("""() => {
          const bar = document.querySelector("#alerts"), focused = document.activeElement;
          return !focused.closest("#live section")
            || focused.getBoundingClientRect().top >= bar.getBoundingClientRect().bottom - 1;
        }""")
