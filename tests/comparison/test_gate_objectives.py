"""The gate's non-inferiority tests, objectives, references and weights."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import t
from sklearn.metrics import precision_score, recall_score, roc_auc_score

import mars_mlflow as mars
from mars_mlflow.report.gate_summary import format_gate_markdown

RNG = np.random.default_rng(0)
Y_TRUE = RNG.random(3_000) < 0.3
LOGITS = 2.5 * Y_TRUE - 1.5 + RNG.normal(size=3_000)
SCORES = {x: expit(LOGITS + RNG.normal(0, 0.4, 3_000)) for x in ("old", "new", "copy1", "copy2")}
OBJECTIVES = [{}, {"miss_cost": 4}, {"metric": "roc_auc"}, {"max_lost": 0.02}]


def run_flip_gate(shared, lost, gained, missed=0, **options):
    sizes = [shared, lost, gained, missed, 200]
    y_true, old, new = np.repeat([[1, 1, 1, 1, 0], [1, 1, 0, 0, 0], [1, 0, 1, 0, 0]], sizes, axis=1)
    return mars.compare(y_true, {"old": old, "new": new}).gate("old", "new", **options)


def test_the_recall_interval_is_bonett_and_prices():
    recall = run_flip_gate(150, 12, 7, 31).changes.loc["recall"]
    center = (8 - 13) / 202
    error = np.sqrt(((8 + 13) / 202 - center**2) / 202)
    expected = center + error * t.ppf([0.025, 0.975, 0.05], 199)
    assert recall[["low", "high", "bound"]].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("counts", [(0, 7, 2), (6, 0, 0), (12, 3, 1)])
def test_few_positives_are_inconclusive(counts):
    gate = run_flip_gate(*counts)
    assert (gate.status, gate.passed, gate.metrics["passed"]) == ("inconclusive", False, 0)
    assert gate.required_rows > 200 + sum(counts)


def test_the_required_rows_decide_the_same_rates():
    factor = run_flip_gate(40, 4, 4, 2).required_rows / 250
    assert run_flip_gate(*(round(x * factor) for x in (40, 4, 4, 2))).status == "pass"
    assert run_flip_gate(*(round(x * factor / 4) for x in (40, 4, 4, 2))).status == "inconclusive"


@pytest.mark.parametrize("is_multilabel", [False, True])
def test_losing_a_rare_class_fails_although_the_total_is_level(is_multilabel):
    y_true = np.repeat(["cat", "dog", "owl"], [900, 900, 40])
    old, new = y_true.copy(), y_true.copy()
    old[:40], new[-40:] = "dog", "cat"
    y_true, old, new = ([[y] for y in x] if is_multilabel else x for x in (y_true, old, new))
    table = mars.compare(y_true, {"old": old, "new": new}).gate("old", "new").table
    assert table.status.tolist() == ["pass", "pass", "pass", "fail"]
    assert table.segment[3] == "true_label=owl"


def test_a_cheaper_candidate_passes_by_cost_although_it_has_more_false_positives():
    result = mars.compare(Y_TRUE, {"old": LOGITS > 0.5, "new": LOGITS > -0.8})
    assert result.gate("old", "new").status == "fail"
    gate = result.gate("old", "new", miss_cost=4)
    expected = [
        4 * (Y_TRUE & ~x).sum() + (~Y_TRUE & x).sum() for x in (LOGITS > 0.5, LOGITS > -0.8)
    ]
    assert (gate.status, *gate.changes.loc["cost"][:2]) == ("pass", *expected)
    assert result.gate("new", "old", miss_cost=4).status == "fail"


def test_costs_per_row_come_from_an_array_or_a_column():
    rows = np.arange(400)
    amounts = np.where(rows < 30, 500.0, 2.0)
    y_pred = {"old": rows < 150, "new": (rows >= 30) & (rows < 200)}
    result = mars.compare(rows < 200, y_pred, data={"amount": amounts})
    assert result.gate("old", "new", miss_cost=2).status != "fail"
    for miss_cost in (amounts, "amount"):
        gate = result.gate("old", "new", miss_cost=miss_cost)
        assert (gate.status, *gate.changes.loc["cost"][:2]) == ("fail", 100, 15_000)
        json.dumps(gate.to_dict(), allow_nan=False)


@pytest.mark.parametrize("objective", [{"budget": 0.3}, {"metric": "roc_auc"}])
def test_ranking_objectives_ignore_the_threshold(objective):
    scores = {"old": SCORES["old"], "new": SCORES["new"] ** 4, "noisy": RNG.random(3_000)}
    result = mars.compare(Y_TRUE, scores)
    assert result.gate("old", "new").status == "fail"
    assert result.gate("old", "new", **objective).status == "pass"
    assert result.gate("old", "noisy", **objective).status == "fail"


def test_limits_apply_to_the_excess_over_the_references():
    result = mars.compare(Y_TRUE, SCORES | {"worse": SCORES["new"] ** 2})
    options = {"max_lost": 0.02, "reference": ["copy1", "copy2"]}
    assert result.gate("old", "new", max_lost=0.02).status == "fail"
    assert result.gate("old", "worse", **options).status == "fail"
    gate = result.gate("old", "new", **options)
    expected = np.mean([result.gate("old", x).table.lost_share[0] for x in options["reference"]])
    assert (gate.status, gate.metrics["reference_lost_share"]) == ("pass", pytest.approx(expected))
    assert f"references {expected:.1%}" in format_gate_markdown(gate, [])


def test_weighted_metrics_equal_scikit_learns_and_are_in_the_summary():
    weights = np.random.default_rng(1).lognormal(size=3_000)
    gate = mars.compare(Y_TRUE, SCORES, sample_weight=weights).gate("old", "new")
    expected = [
        [metric(Y_TRUE, x if metric is roc_auc_score else x >= 0.5, sample_weight=weights)]
        for metric in (recall_score, precision_score, roc_auc_score)
        for x in (SCORES["old"], SCORES["new"])
    ]
    actual = gate.changes[["baseline", "candidate"]].to_numpy()
    assert actual.ravel() == pytest.approx(np.ravel(expected))
    assert "| ROC AUC | {:.3f} | {:.3f} |".format(*actual[2]) in format_gate_markdown(gate, [])
    assert gate.evaluation_result().metrics["candidate_recall"] == actual[0, 1]


def test_a_loss_on_heavy_rows_fails_although_the_row_counts_are_level():
    rows = np.arange(300)
    y_pred = {"old": rows < 80, "new": (rows >= 20) & (rows < 100)}
    result = mars.compare(rows < 100, y_pred, sample_weight=np.where(rows < 20, 50, 1))
    assert result.gate("old", "new").status == "fail"


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_the_scale_of_the_weights_changes_no_interval_or_p_value(objective):
    weights = np.random.default_rng(1).lognormal(size=3_000)
    small, large = (
        mars.compare(Y_TRUE, SCORES, sample_weight=weights * x).gate("old", "new", **objective)
        for x in (1e-6, 1e6)
    )
    pd.testing.assert_frame_equal(small.changes.loc[:, "change":], large.changes.loc[:, "change":])
    pd.testing.assert_frame_equal(*(x.table.filter(regex="p_value|status") for x in (small, large)))


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_counts_equal_repeated_rows(objective):
    counts = np.random.default_rng(2).integers(0, 4, 3_000)
    counted = mars.compare(Y_TRUE, SCORES, counts=counts).gate("old", "new", **objective)
    scores = {name: x.repeat(counts) for name, x in SCORES.items()}
    repeated = mars.compare(Y_TRUE.repeat(counts), scores).gate("old", "new", **objective)
    assert counted.metrics == pytest.approx(repeated.metrics)
    assert counted.reasons == repeated.reasons


@pytest.mark.parametrize(("gained", "status"), [(10**11, "pass"), (10**11 - 10**7, "fail")])
def test_counts_of_billions_are_tested_without_enumerating_them(gained, status):
    y_pred = {"old": [1, 1, 0, 0], "new": [1, 0, 1, 0]}
    result = mars.compare([1, 1, 1, 0], y_pred, counts=[10**12, 10**11, gained, 10**12])
    assert result.gate("old", "new").status == status


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"miss_cost": 4, "budget": 10}, "one objective"),
        ({"miss_cost": -1}, "miss_cost"),
        ({"miss_cost": [1, 2]}, "miss_cost"),
        ({"metric": "f1"}, "metric must be"),
        ({"metric": "roc_auc"}, "requires the scores"),
        ({"budget": 10}, "requires the scores"),
        ({"reference": "new"}, "retrained copies"),
        ({"reference": "absent"}, "no classifier"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(mars.MarsError, match=message):
        run_flip_gate(20, 1, 1, **options)


@pytest.mark.parametrize("objective", [{}, {"metric": "roc_auc"}])
@pytest.mark.parametrize(("group_count", "expected"), [(1, False), (4, False), (30, True)])
def test_too_few_groups_cannot_show_non_inferiority(objective, group_count, expected):
    y_pred = dict.fromkeys(("old", "new"), SCORES["old"])
    result = mars.compare(Y_TRUE, y_pred, groups=np.arange(len(Y_TRUE)) % group_count)
    gate = result.gate("old", "new", **objective)
    assert gate.status == ("pass" if expected else "inconclusive")


def test_rows_of_zero_weight_do_not_change_the_segments():
    data = pd.DataFrame({"age": np.arange(len(Y_TRUE))})
    weighted = mars.compare(Y_TRUE, SCORES, data=data, sample_weight=(data.age < 1_000) * 1.0)
    y_pred = {name: x[:1_000] for name, x in SCORES.items()}
    subset = mars.compare(Y_TRUE[:1_000], y_pred, data=data[:1_000])
    actual, expected = (x.gate("old", "new", by="age").table for x in (weighted, subset))
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False)
