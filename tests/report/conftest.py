import numpy as np
import pandas as pd
import pytest

from mars_mlflow.comparison.result import compare_predictions
from mars_mlflow.data.predictions import Predictions
from mars_mlflow.data.testset import TestSet
from mars_mlflow.report.page import PageOptions
from tests.report.rendered_page import render_page


def build(names, classes, y_true, y_pred, scores=(), families=None, **options):
    predictions = Predictions(
        test_set=TestSet(pd.RangeIndex(len(y_true)), np.asarray(y_true, np.int16)),
        classes=tuple(classes),
        names=tuple(names),
        families=tuple(families or names),
        y_pred=np.asarray(y_pred, np.int16),
        scores=dict(scores),
    )
    return compare_predictions(predictions, **options)


@pytest.fixture
def flagging():
    """A comparison from the rows that each classifier flags. Of 20 rows, 0 to 9 are positive."""

    def make(flags, **options):
        y_pred = [np.isin(range(20), rows) for rows in flags.values()]
        return build(flags, "01", np.arange(20) < 10, y_pred, **options)

    return make


@pytest.fixture
def small(flagging):
    """Small enough to check by eye: a alone finds 0 and 1, b alone 6, and no classifier 8 or 9."""
    return flagging({"a": [0, 1, 2, 3, 4, 10], "b": [2, 3, 5, 6, 7, 10, 11, 12], "c": [3, 4, 5, 7]})


@pytest.fixture
def noisy():
    """A comparison of random classifiers of varied skill; names may be given as a number."""

    def make(names, *, rows=200, classes=2, scored=True, **options):
        names = [f"m{n}" for n in range(names)] if isinstance(names, int) else names
        classes = sorted(map(str, range(classes) if isinstance(classes, int) else classes))
        random = np.random.default_rng(0)
        y_true = random.permutation(rows) % len(classes)
        y_pred, scores = [], {}
        for name in names:
            columns = random.random((len(classes), rows), np.float32)
            columns[y_true, np.arange(rows)] += random.uniform(0.2, 0.5)
            y_pred.append(columns.argmax(axis=0))
            scores[name] = dict(zip(classes, columns, strict=True)) if scored else {}
        return build(names, classes, y_true, y_pred, scores, **options)

    return make


@pytest.fixture
def awkward_names():
    return ["<b>x</b>", "$a$", "=SUM(A1)", ">50K", "模型", "</script><!--", "%{x} &amp; {0}"]


@pytest.fixture
def visit(page, tmp_path):
    """Opens a comparison's report, and fails the test on any error or request."""
    trouble = []
    page.on("console", lambda line: line.type in ("error", "warning") and trouble.append(line.text))
    page.on("pageerror", lambda error: trouble.append(error.message))
    page.on("request", lambda request: trouble.append(request.url))

    def open_report(comparison, *, sandboxed=False, **options):
        report = tmp_path / "report.html"
        report.write_text(render_page(comparison, PageOptions(**options)), encoding="utf-8")
        if sandboxed:
            # As MLflow's artifact viewer does it.
            page.set_content('<iframe sandbox="allow-scripts" width="900" height="700"></iframe>')
            url = page.evaluate(
                "html => document.querySelector('iframe').src = "
                "URL.createObjectURL(new Blob([html], {type: 'text/html'}))",
                report.read_text(encoding="utf-8"),
            )
        else:
            page.goto(url := report.as_uri())
        view = page.frame_locator("iframe") if sandboxed else page
        view.locator("html[data-ready]").wait_for()
        trouble[:] = [item for item in trouble if item != url]
        return view

    yield open_report
    assert [item for item in trouble if "Download is disallowed" not in item] == []
