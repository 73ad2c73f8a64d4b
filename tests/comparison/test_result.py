"""Notes on undefined metrics, and the serialization of a comparison."""

import json
import subprocess
import sys
from dataclasses import FrozenInstanceError

import numpy as np
import pytest
from scipy import stats

import mars_mlflow as mars
from mars_mlflow.comparison import serialization
from mars_mlflow.comparison.result import compare_predictions
from mars_mlflow.data.provenance import LeftOut
from mars_mlflow.data.python_input.array_likes import ArrayInputs
from mars_mlflow.data.python_input.matching import match_single_classifier

Y_TRUE = [1, 1, 1, 1, 0, 0]
Y_PRED = {"a": [1, 1, 0, 0, 0, 0], "b": [0, 1, 1, 0, 1, 0], "c": [0, 1, 0, 0, 0, 1]}
SCORES = {name: np.add(labels, np.arange(6) / 10) for name, labels in Y_PRED.items()}


def has_note(result, *words):
    return any(all(word in note for word in words) for note in result.notes)


def test_intervals_are_shares_of_the_found_rows():
    result = mars.compare(Y_TRUE, Y_PRED)
    for table in result.summary, result.pairs:
        for score in "shinethrough", "occlusion":
            expected = [stats.binomtest(n, 3).proportion_ci() for n in table[f"{score}_count"]]
            np.testing.assert_allclose(table[[f"{score}_low", f"{score}_high"]], expected)


def test_nothing_found_gives_null_scores_and_the_reason():
    result = mars.compare([1, 0], {"a": [0, 0], "b": [0, 1]})
    entry = json.loads(json.dumps(result.to_dict(), allow_nan=False))["classifiers"]["a"]
    assert (entry["shinethrough"], entry["shinethrough_count"]) == (None, 0)
    assert has_note(result, "No classifier has a true positive", "undefined")


def test_a_positive_class_absent_from_the_test_rows_leaves_the_false_positives():
    result = mars.compare([0] * 6, Y_PRED, scores=SCORES)
    assert (result.positive, result.positives, result.verdict) == ("1", 0, None)
    assert result.summary["false_positives"].tolist() == [2, 3, 2]
    assert result.rows.empty
    assert result.to_dict()["intersections"] == []
    assert has_note(result, 'No test row is of class "1"')


def test_only_positives_leave_the_mars_scores():
    result = mars.compare([1] * 6, Y_PRED, scores=SCORES)
    assert result.summary["shinethrough_count"].tolist() == [1, 2, 1]
    assert result.summary["roc_auc"].isna().all()
    assert has_note(result, "every test row")


def test_without_scores_there_is_no_verdict():
    result = mars.compare(Y_TRUE, Y_PRED)
    assert result.verdict is None
    assert result.delong.empty
    assert has_note(result, "Without scores", "no verdict")


@pytest.mark.parametrize(
    ("scores", "reason"),
    [(None, "no scores"), ([0.5] * 6, "constant"), ([0, 1, None, 0, 0, 1], "missing for 1 of 6")],
)
def test_unusable_scores_cost_only_the_figures_that_need_them(scores, reason):
    result = mars.compare(Y_TRUE, Y_PRED, scores=SCORES | {"c": scores})
    assert result.summary["roc_auc"].isna().tolist() == [False, False, True]
    assert result.summary["shinethrough"].notna().all()
    assert result.verdict.pair == ("a", "b")
    assert len(result.delong) == 1
    assert has_note(result, '"c"', reason)
    with pytest.raises(mars.MarsError, match=reason):
        result.roc_curve("c")


def test_one_scored_classifier_has_curves_and_no_verdict():
    result = mars.compare(Y_TRUE, Y_PRED, scores={"a": SCORES["a"]})
    assert result.verdict is None
    assert list(result.to_dict()["curves"]) == ["a"]
    assert has_note(result, "two classifiers with usable scores")


def test_a_multiclass_verdict_is_on_all_rows_and_one_on_alerts_is_a_class_away():
    y_true = np.arange(30) % 3
    scores = dict.fromkeys("ab", np.eye(3)[y_true])
    result = mars.compare(y_true, dict.fromkeys("ab", y_true), scores=scores, budget=4)
    assert result.verdict.single_found == 30
    assert has_note(result, "Name a positive class")
    assert result.for_class(2).verdict.single_found == 4


def test_identical_classifiers_are_pointed_out():
    result = mars.compare(Y_TRUE, Y_PRED | {"clone": Y_PRED["a"]})
    assert result.identical == (("a", "clone"),)
    assert has_note(result, '"a", "clone"', "identical")


def test_one_classifier_is_rejected_with_what_was_left_out():
    alone = match_single_classifier("a", ArrayInputs(Y_TRUE, Y_PRED["a"]))
    with pytest.raises(mars.MarsError, match=r'only "a".*"b" was left out: it failed.*second'):
        compare_predictions(alone, left_out=[LeftOut("b", "it failed")])


def test_unknown_names_are_rejected_with_the_choices():
    result = mars.compare(Y_TRUE, Y_PRED)
    for invalid_call in result.group, lambda: result.group("a", "z"), lambda: result.roc_curve("z"):
        with pytest.raises(mars.MarsError, match='"a", "b", "c"'):
            invalid_call()
    with pytest.raises(mars.MarsError, match='no class "7"'):
        result.for_class(7)


def test_it_is_frozen_and_prints_its_leaderboard():
    result = mars.compare(Y_TRUE, Y_PRED)
    with pytest.raises(FrozenInstanceError):
        result.positive = "0"
    assert "3 of 4 positives found" in repr(result)
    assert "0.333" in repr(result)


def test_the_document_survives_json():
    result = mars.compare(Y_TRUE, Y_PRED, scores=SCORES)
    content = result.to_dict()
    assert json.loads(json.dumps(content, allow_nan=False)) == content
    expected = {"format": 1, "positive": "1", "instances": 6, "positives": 4, "found": 3}
    assert expected.items() <= content.items()
    assert content["classifiers"]["b"]["false_positives"] == 1
    assert content["pairs"][0]["members"] == ["a", "b"]
    assert content["pairs"][0]["shinethrough_count"] == 2
    assert content["verdict"]["gain_shown"] is False
    assert not any(content["omitted"].values())


def test_a_long_document_keeps_the_best_and_counts_the_rest(monkeypatch):
    for limit, value in ("MAX_PAIRS", 2), ("MAX_CLASS_ROWS", 4), ("MAX_CURVES", 1):
        monkeypatch.setattr(serialization, limit, value)
    content = mars.compare(Y_TRUE, Y_PRED, scores=SCORES).to_dict()
    assert [pair["members"] for pair in content["pairs"]] == [["a", "b"]]
    assert [row["class"] for row in content["per_class"]] == ["1"] * 3
    assert list(content["curves"]) == ["a"]
    assert content["omitted"] == {"pairs": 2, "per_class": 3, "delong": 2, "curves": 2}


def test_scoring_imports_no_heavy_library():
    script = (
        "import sys, mars_mlflow as mars\n"
        "y = {'a': [1, 0, 0, 1], 'b': [0, 1, 1, 0]}\n"
        "mars.compare([1, 1, 0, 0], y, scores=y).to_dict()\n"
        "print(sorted({'scipy.stats', 'sklearn', 'mlflow', 'hydra'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
