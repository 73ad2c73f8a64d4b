"""Plans, the verdict, rules and suspect labels with sample weights, counts and miss costs."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr, softmax

import mars_mlflow as mars

GOALS = [
    {"budget": 0.25},
    {"miss_cost": 3},
    {"min_precision": 0.6},
    {"miss_cost": "amount"},
    {"miss_cost": 3, "call_cost": {"b": 0.02}},
]


def draw_table(seed, row_count=400, class_count=2):
    """Draw rows on which `a` has a signal in the north and `b` in the south."""
    rng = np.random.default_rng(seed)
    y_true = rng.integers(class_count, size=row_count)
    data = pd.DataFrame({"region": rng.choice(["north", "south"], row_count)})
    data["amount"] = rng.integers(1, 9, row_count)
    signal = 3 * np.eye(class_count)[y_true]
    scores = {
        name: softmax(signal * (data[["region"]].to_numpy() == region) + noise, axis=1)
        for name, region, noise in zip(
            "ab", ("north", "south"), rng.normal(size=(2, *signal.shape)), strict=True
        )
    }
    return y_true, scores, data


def compare_table(table, rows=slice(None), with_scores=True, **options):
    y_true, scores, data = table
    scores = {name: x[rows] for name, x in scores.items()}
    y_pred = {name: x.argmax(axis=1) for name, x in scores.items()}
    data = data.iloc[rows].reset_index(drop=True)
    scores = scores if with_scores else None
    return mars.compare(y_true[rows], y_pred, scores=scores, data=data, **options)


def assert_equal_decisions(actual, expected, scale=1):
    for goal in [{}] if expected.positive is None else GOALS:
        plan, expected_plan = actual.combine(**goal), expected.combine(**goal)
        assert (plan.rule, plan.goal) == (expected_plan.rule, expected_plan.goal)
        assert plan.p_value == pytest.approx(expected_plan.p_value, rel=1e-4)
        pd.testing.assert_frame_equal(plan.estimate, expected_plan.estimate)
    verdict, expected_verdict = actual.verdict, expected.verdict
    assert verdict.rule == expected_verdict.rule
    assert verdict.p_value == pytest.approx(expected_verdict.p_value)
    assert verdict.pair_found == pytest.approx(scale * expected_verdict.pair_found)
    assert verdict.single_found == pytest.approx(scale * expected_verdict.single_found)
    rules, expected_rules = actual.explain("a"), expected.explain("a")
    assert rules["rule"].tolist() == expected_rules["rule"].tolist() != []
    assert rules["hits"].tolist() == pytest.approx((scale * expected_rules["hits"]).tolist())
    for rate in "rate_inside", "rate_outside":
        assert rules[rate].tolist() == pytest.approx(expected_rules[rate].tolist())


@pytest.mark.parametrize("class_count", [2, 3])
def test_counts_equal_repeated_rows(class_count):
    table, counts = draw_table(0, 300, class_count), np.random.default_rng(1).integers(4, size=300)
    rows = np.arange(300).repeat(counts)
    counted, repeated = compare_table(table, counts=counts), compare_table(table, rows)
    assert_equal_decisions(counted, repeated)
    pd.testing.assert_frame_equal(counted.verdict.curve, repeated.verdict.curve)
    assert set(counted.suspect_labels(0.6).index) == set(rows[repeated.suspect_labels(0.6).index])


@pytest.mark.parametrize("class_count", [2, 3])
def test_unit_weights_equal_no_weights(class_count):
    table = draw_table(2, class_count=class_count)
    assert_equal_decisions(compare_table(table, sample_weight=np.ones(400)), compare_table(table))


@pytest.mark.parametrize(("class_count", "scale"), [(2, 1e-7), (2, 37.3), (3, 0.37)])
def test_scaling_the_weights_changes_no_decision(class_count, scale):
    table = draw_table(3, 600, class_count)
    weights = np.random.default_rng(4).choice([0, 1, 2.5, 5], 600)
    scaled, original = (compare_table(table, sample_weight=x * weights) for x in (scale, 1))
    assert_equal_decisions(scaled, original, scale)


def compare_downsampled(signal, row_count):
    rng = np.random.default_rng(0)
    y_true = np.arange(row_count) % 2
    scores = {name: ndtr(signal * (y_true - 0.5) + rng.normal(size=row_count)) for name in "ab"}
    return mars.compare(y_true, scores, sample_weight=np.where(y_true, 1, 50))


def test_downsampled_plan_meets_its_precision_on_the_population():
    plan = compare_downsampled(3, 6_000).combine(min_precision=0.9)
    noise = np.random.default_rng(1).normal(size=(2, 200_000))
    recall, false_positive_rate = (
        plan.predict(dict(zip("ab", ndtr(mean + noise), strict=True))).mean()
        for mean in (1.5, -1.5)
    )
    precision, estimate = recall / (recall + 50 * false_positive_rate), plan.estimate.iloc[0]
    assert precision >= 0.9
    assert estimate["precision_low"] <= precision <= estimate["precision_high"]
    cost = (1 - recall + 50 * false_positive_rate) / 51
    assert estimate["cost_low"] <= cost <= estimate["cost_high"]


def test_precision_is_rejected_if_few_heavy_negatives_would_violate_it():
    with pytest.raises(mars.MarsError, match=r"min_precision=0\.9 .* weighted by"):
        compare_downsampled(2, 600).combine(min_precision=0.9)


def test_budget_is_a_fraction_of_the_total_weight():
    table, weights = draw_table(5), np.random.default_rng(5).lognormal(size=400)
    y_pred = compare_table(table, sample_weight=weights).combine(budget=0.2).predict(table[1])
    assert 0.17 < np.average(y_pred, weights=weights) <= 0.2001


@pytest.mark.parametrize("region", ["north", "south"])
def test_weights_and_miss_costs_select_the_single_classifier(region):
    expected, table = {"north": "a", "south": "b"}[region], draw_table(6)
    values = np.where(table[2]["region"] == region, 4, 0.1)
    assert compare_table(table).combine(miss_cost=values).single == expected
    weighted = compare_table(table, sample_weight=values)
    assert weighted.combine().single == weighted.verdict.single == expected
    table = draw_table(6, class_count=3)
    values = np.where(table[2]["region"] == region, 4, 0.1)
    for with_scores in True, False:
        result = compare_table(table, with_scores=with_scores, sample_weight=values)
        assert result.combine().single == expected
        if with_scores:
            correct_weight = result.summary["true_positives"][expected]
            assert result.verdict.single_found == pytest.approx(correct_weight)


def test_constant_miss_costs_equal_one_number():
    result = compare_table(draw_table(7))
    plan, expected = result.combine(miss_cost=np.full(400, 3)), result.combine(miss_cost=3)
    assert plan.rule == expected.rule
    pd.testing.assert_frame_equal(plan.estimate, expected.estimate)


def test_estimated_cost_is_that_of_each_missed_row():
    y_true, y_pred = [1] * 40 + [0] * 60, [1] * 30 + [0] * 65 + [1] * 5
    amounts = [2] * 30 + [0.5] * 10 + [99] * 60
    result = mars.compare(y_true, {"a": y_pred, "b": [0] * 100}, data={"amount": amounts})
    cost = result.combine(miss_cost="amount").estimate.loc["combination", "cost"]
    assert cost == pytest.approx((10 * 0.5 + 5) / 100)


@pytest.mark.parametrize(
    ("miss_cost", "message"),
    [
        ("price", "not found"),
        ("region", "finite number"),
        ([1, 2], r"shape \(400,\)"),
        (np.r_[-1, np.ones(399)], "id 0"),
        (1 - draw_table(8)[0], "0 on every positive"),
    ],
)
def test_invalid_miss_costs_are_rejected(miss_cost, message):
    with pytest.raises(mars.MarsError, match=message):
        compare_table(draw_table(8)).combine(miss_cost=miss_cost)


def test_rules_describe_the_population_and_not_the_sample():
    is_north, is_hit = np.arange(600) < 300, np.arange(600) % 10 == 0
    rows = np.arange(600).repeat(np.where(is_north & is_hit, 8, 1))
    arguments = np.ones(len(rows), int), {"a": np.ones(len(rows), int), "b": 1 - is_hit[rows]}
    data = {"region": np.where(is_north, "north", "south")[rows]}
    assert mars.compare(*arguments, data=data).explain("a")["rule"].tolist() == ["region = north"]
    weights = 1 / np.bincount(rows)[rows]
    assert mars.compare(*arguments, data=data, sample_weight=weights).explain("a").empty
    (rule,) = mars.compare(
        *arguments, data=data, sample_weight=np.where(is_hit[rows], 2, 1)
    ).reasons
    assert (rule.hits, rule.rows, rule.rate_outside) == pytest.approx((480, 750, 60 / 330))
