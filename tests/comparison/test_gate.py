import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

import mars_mlflow as mars
from mars_mlflow.metrics.binomial import compute_mcnemar_p_values

TRUTH = np.repeat([1, 0], 200)
OLD = np.r_[np.ones(160, int), np.zeros(230, int), np.ones(10, int)]


def run_gate(new, old=OLD, truth=TRUTH, data=None, **options):
    return mars.compare(truth, {"old": old, "new": new}, positive=1, data=data).gate(
        "old", "new", **options
    )


def flip_predictions(**flips):
    """`OLD`, with that many rows lost, gained or newly flagged."""
    new = OLD.copy()
    for name, start in {"lost": 0, "gained": 160, "new_false": 200}.items():
        new[start : start + flips.get(name, 0)] ^= 1
    return new


@given(st.lists(st.tuples(*[st.booleans()] * 3, st.sampled_from("ab")), min_size=30, max_size=80))
def test_the_counts_and_ids_are_plain_set_arithmetic(rows):
    frame = pd.DataFrame([(True, True, True, "a"), *rows], columns=["y", "old", "new", "part"])
    gate = run_gate(frame.new, frame.old, frame.y, frame[["part"]], by="part")
    positive, old, new = (set(frame.index[frame[x]]) for x in ("y", "old", "new"))
    expected = {
        "lost": (old - new) & positive,
        "gained": (new - old) & positive,
        "new_false": new - old - positive,
        "cleared_false": old - new - positive,
    }
    assert (set(gate.lost_ids), set(gate.new_false_ids)) == (
        expected["lost"],
        expected["new_false"],
    )
    for row in gate.table.itertuples():
        inside = set(frame.index[("part=" + frame.part == row.segment) | (row.segment == "all")])
        assert {x: getattr(row, x) for x in expected} == {
            x: len(expected[x] & inside) for x in expected
        }


def test_one_test_alone_is_mcnemar_s_and_several_cost_no_more_than_bonferroni():
    worse, better = np.array([30, 12, 0, 3]), np.array([14, 11, 0, 0])
    exact = binomtest(30, 44, alternative="greater").pvalue
    assert compute_mcnemar_p_values(worse[:1], better[:1], np.ones(1)) == pytest.approx(exact)
    adjusted = compute_mcnemar_p_values(worse, better, np.ones(4))
    assert exact < adjusted[0] < 2 * exact
    assert adjusted[2] == 1


def test_without_a_limit_the_status_depends_on_the_margin_and_a_net_loss_fails():
    assert run_gate(flip_predictions(lost=5, gained=5)).status == "pass"
    assert run_gate(flip_predictions(lost=20, gained=20)).status == "inconclusive"
    assert run_gate(flip_predictions(lost=20, gained=20), margin=0.06).status == "pass"
    assert run_gate(flip_predictions(lost=30, gained=5), margin=1).status == "fail"


def test_a_limit_is_a_fraction_of_the_baseline_s_true_positives_whatever_is_gained():
    assert run_gate(flip_predictions(lost=8), max_lost=0.05).passed
    gate = run_gate(flip_predictions(lost=9, gained=40), max_lost=0.05)
    assert gate.reasons == (
        "Overall, the candidate has 9 negative flips among the baseline's 160 true positives "
        "(5.6%) and 40 positive flips; the limit is 5%.",
    )
    assert run_gate(flip_predictions(new_false=19), max_new_false=0.1).passed
    assert not run_gate(flip_predictions(new_false=20), max_new_false=0.1).passed


@pytest.mark.parametrize("negatives", [0, 1, 4, 200])
@pytest.mark.parametrize("max_lost", [None, 0.02])
def test_flagging_everything_never_passes(negatives, max_lost):
    rows = 200 + negatives
    assert not run_gate(np.ones(rows, int), OLD[:rows], TRUTH[:rows], max_lost=max_lost).passed


def test_an_undefined_figure_passes_no_limit_here_or_in_mlflow():
    from mlflow import validate_evaluation_results
    from mlflow.exceptions import MlflowException
    from mlflow.models import MetricThreshold

    limit = {"lost_share": MetricThreshold(threshold=0.02, greater_is_better=False)}
    validate_evaluation_results(limit, run_gate(flip_predictions(lost=1)).evaluation_result())
    blind = run_gate(OLD * 0, OLD * 0, max_lost=0.02)
    assert (blind.passed, blind.table.status[0]) == (False, "too few")
    assert json.dumps(blind.to_dict(), allow_nan=False)
    for gate in (blind, run_gate(flip_predictions(lost=9))):
        with pytest.raises(MlflowException, match="lost_share"):
            validate_evaluation_results(limit, gate.evaluation_result())


def test_a_loss_in_one_segment_fails_though_the_total_is_level():
    part = np.repeat(["hit", "rest", "negatives"], [60, 290, 50])
    new = flip_predictions(lost=30, gained=30)
    assert run_gate(new, margin=0.1).passed
    gate = run_gate(new, data={"part": part}, by="part", margin=0.1)
    assert dict(gate.table[["segment", "status"]].to_numpy()) == {
        "all": "pass",
        "part=hit": "fail",
        "part=negatives": "too few",
        "part=rest": "pass",
    }
    assert not gate.passed
    assert run_gate(OLD, data={"part": part}, by="part").passed


def test_a_small_segment_breaks_a_limit_only_beyond_chance():
    part = np.where((np.arange(400) < 5) | (np.arange(400) >= 380), "small", "rest")
    options = {"data": {"part": part}, "by": "part", "max_lost": 0.05}
    assert run_gate(flip_predictions(lost=1), **options).table.status.tolist() == [
        "pass",
        "pass",
        "too few",
    ]
    assert run_gate(flip_predictions(lost=5), **options).table.status.tolist() == [
        "pass",
        "pass",
        "fail",
    ]


def test_with_several_classes_lost_means_right_before_and_wrong_now():
    truth = np.arange(90) % 3
    result = mars.compare(truth, {"old": truth, "new": np.where(truth == 2, 1, truth)})
    gate = result.gate("old", "new")
    assert (gate.passed, gate.table.lost[0], gate.table.new_false[0]) == (False, 30, 0)
    assert result.gate("new", "old").passed
    with pytest.raises(mars.MarsError, match="max_new_false requires a positive class"):
        result.gate("old", "new", max_new_false=0.1)


@pytest.mark.parametrize("limit", [2, -0.1, float("nan"), "0.02"])
@pytest.mark.parametrize("name", ["margin", "max_lost", "max_new_false"])
def test_a_limit_that_is_no_fraction_is_rejected(name, limit):
    with pytest.raises(mars.MarsError, match=f"{name} must be a fraction"):
        run_gate(OLD, **{name: limit})


def test_a_candidate_cannot_pass_by_being_the_baseline_or_by_skipping_rows():
    answers = {"old": pd.Series(OLD), "new": pd.Series(OLD)[50:]}
    result = mars.compare(pd.Series(TRUTH), answers, common_rows=True)
    with pytest.raises(mars.MarsError, match="50 rows were left out"):
        result.gate("old", "new")
    gate = result.gate("old", "new", common_rows=True)
    assert (gate.status, gate.to_dict()["dropped_row_count"]) == ("pass", 50)
    assert "50 unshared rows" in gate.headline
    with pytest.raises(mars.MarsError, match="both baseline and candidate"):
        result.gate("old", "old")
