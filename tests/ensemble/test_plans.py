import json
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import mars_mlflow as mars
from benchmarks.plan_simulation import REFERENCE_RECALL, run_budget_trial
from benchmarks.scenarios import compare_scores, draw_cohort, draw_grouped_cohort


def draw_sample(scenario, row_count=3_000, classifier_count=2, seed=0):
    return draw_cohort(scenario, np.random.default_rng(seed), row_count, classifier_count)


def draw_specialists(kinds, row_count=3_000):
    rng = np.random.default_rng(0)
    y_true, kind = rng.random(row_count) < 0.15, rng.integers(len(kinds), size=row_count)
    logits = {
        name: rng.normal(-2, 1, row_count) + 4 * y_true * (kind == kinds.index(name))
        for name in kinds
    }
    return y_true, {name: expit(x) for name, x in logits.items()}


def draw_multiclass_cohort(row_count=1_500, seed=0):
    rng = np.random.default_rng(seed)
    y_true = rng.integers(4, size=row_count)
    scores = {
        x: softmax(1.5 * np.eye(4)[y_true] + rng.normal(size=(row_count, 4)), axis=1) for x in "ab"
    }
    return (
        y_true,
        scores,
        mars.compare(y_true, {n: x.argmax(1) for n, x in scores.items()}, scores=scores),
    )


@pytest.mark.parametrize("scenario", REFERENCE_RECALL)
def test_holdout_recall_is_near_the_reference_and_matches_the_estimate(scenario):
    rng = np.random.default_rng(0)
    means = pd.DataFrame([run_budget_trial(scenario, rng) for _ in range(3)]).mean()
    assert means["recall"] > REFERENCE_RECALL[scenario] - 0.04
    assert means["estimate"] == pytest.approx(means["recall"], abs=0.06)
    assert means["alert rate"] == pytest.approx(0.1, abs=0.01)
    assert means["combined"] == (scenario != "copies")


def test_the_estimate_has_no_selection_bias_among_random_classifiers():
    rng, estimated, in_sample = np.random.default_rng(0), [], []
    for _ in range(25):
        y_true, scores = rng.random(500) < 0.2, {f"m{n}": rng.random(500) for n in range(4)}
        plan = compare_scores(y_true, scores).combine(budget=0.2)
        estimated.append(plan.estimate["recall"]["combination"])
        in_sample.append(plan.predict(scores)[y_true].mean())
    assert np.mean(estimated) < 0.225 < np.mean(in_sample)  # The true recall is 0.2.


def test_where_nothing_beats_one_classifier_it_is_the_plan():
    plan = compare_scores(*draw_sample("noise", classifier_count=3)).combine()
    assert plan.members == ("m0",)
    assert plan.sentence.startswith("No significant gain over m0")
    assert plan.estimate.loc["combination"].equals(plan.estimate.loc["single"])


@pytest.mark.parametrize("miss_cost", [0.5, 3, 20])
def test_a_single_classifier_gets_the_cheapest_threshold(miss_cost):
    y_true, scores = draw_sample("weaker", 300)
    plan = compare_scores(y_true, scores).combine("m0", miss_cost=miss_cost)

    def compute_cost(y_pred):
        return miss_cost * (y_true & ~y_pred).sum() + (~y_true & y_pred).sum()

    assert compute_cost(plan.predict(scores)) == min(
        compute_cost(scores["m0"] >= x) for x in [*scores["m0"], 99]
    )


@pytest.mark.parametrize(
    ("options", "is_positive"),
    [
        ({"miss_cost": 1e6}, True),
        ({"miss_cost": 1e30}, True),
        ({"miss_cost": 1e-6}, False),
        ({"miss_cost": 20, "call_cost": {"m0": 5, "m1": 5}}, True),
        ({"miss_cost": 2, "call_cost": {"m0": 5, "m1": 5}}, False),
        ({"min_precision": 0.01}, True),
        ({"budget": 3_000, "call_cost": {"m0": 0.01, "m1": 0.01}}, True),
    ],
)
def test_a_plan_is_no_worse_than_a_constant_prediction(options, is_positive, tmp_path):
    compare_scores(*draw_sample("weaker")).combine(**options).save(tmp_path / "plan.json")
    plan = mars.Plan.load(tmp_path / "plan.json")
    assert plan.rule == ("Flag every row." if is_positive else "Flag nothing.")
    assert plan.predict({plan.single: [-1e9, 0, 1e9]}).tolist() == [is_positive] * 3
    expected = plan.estimate.loc["combination"]
    assert expected[["recall_low", "recall_high", "call_cost"]].tolist() == [
        is_positive,
        is_positive,
        0,
    ]
    assert expected["cost_high"] < 1


def test_unobserved_false_negatives_count_against_a_threshold():
    y_true = np.arange(200) < 50
    result = mars.compare(y_true, {"a": y_true, "b": np.arange(200) < 60})
    assert result.combine(miss_cost=100).rule == "Flag a row when a flags it."
    assert result.combine(miss_cost=1e6).rule == "Flag every row."


def test_a_vote_is_no_worse_than_the_majority_class():
    y_true, labels = draw_label_only_cohort(600, accuracies=(0.3, 0.3))
    y_true[:450] = "eel"
    plan = mars.compare(y_true, labels).combine()
    assert plan.rule == 'Predict "eel" for every row.'
    assert set(plan.predict(labels)) == {"eel"}


def test_random_scores_rarely_meet_min_precision():
    rng, plans = np.random.default_rng(0), 0
    for _ in range(8):
        result = compare_scores(rng.random(600) < 0.1, {f"m{n}": rng.random(600) for n in range(2)})
        with suppress(mars.MarsError):
            plans += bool(result.combine(min_precision=0.12))
    assert plans <= 1


def test_an_abstaining_member_contributes_its_scores():
    y_true, scores = draw_specialists("ab")
    scores["a"][::10] = np.nan
    labels = {name: np.where(np.isnan(x), np.nan, x > 0.05) for name, x in scores.items()}
    result = mars.compare(y_true * 1, labels, scores=scores, abstain="")
    plan = result.combine(miss_cost=3)
    assert "a scores at least" in plan.rule
    assert "Where a abstains" in plan.rule
    inputs = {"a": [np.nan, np.nan, 0.1, 0.99], "b": [0.99, 0.01, 0.01, 0.01]}
    assert plan.predict(inputs).tolist() == [True, False, False, True]
    with pytest.raises(mars.MarsError, match=r"scores\['b'\] contains NaN"):
        plan.predict({"a": [0.1], "b": [np.nan]})
    assert "when a does not abstain" in result.combine("a", budget=2_700).rule


def test_a_vote_uses_the_other_members_where_one_abstains():
    y_true, scores, _ = draw_multiclass_cohort()
    scores["a"][::5] = np.nan
    labels = {name: np.where(np.isnan(x[:, 0]), -1, x.argmax(1)) for name, x in scores.items()}
    plan = mars.compare(y_true, labels, scores=scores, abstain=-1).combine()
    assert sorted(plan.members) == ["a", "b"]
    assert "probabilities" in plan.rule
    assert plan.predict(scores)[::5].tolist() == labels["b"][::5].astype(str).tolist()


def test_the_best_classifier_is_not_left_out_of_a_vote_for_lack_of_scores():
    y_true, scores, _ = draw_multiclass_cohort()
    labels = {name: x.argmax(1) for name, x in scores.items()}
    labels["expert"] = np.where(np.arange(len(y_true)) % 20, y_true, 0)
    assert mars.compare(y_true, labels, scores=scores).combine().single == "expert"


def test_rows_of_one_group_share_a_fold_and_do_not_narrow_an_interval():
    y_true, scores, data = draw_grouped_cohort(
        "equals", np.random.default_rng(0), 4_000, 4, group_size=20
    )
    by_patient, by_row = (
        compare_scores(y_true, scores, data=x).combine(miss_cost=2) for x in (data, None)
    )
    assert len(by_patient.members) == 1 < len(by_row.members)
    wide, narrow = (x.estimate.eval("recall_high - recall_low").min() for x in (by_patient, by_row))
    assert wide > 2.5 * narrow


def test_min_precision_holds_on_holdout_rows():
    plan = compare_scores(*draw_sample("weaker", 10_000)).combine(min_precision=0.8)
    y_true, scores = draw_sample("weaker", 50_000, seed=1)
    assert 0.79 < y_true[plan.predict(scores)].mean() < 0.85
    assert (
        f"out-of-fold precision was {plan.estimate['precision']['combination']:.3f}"
        in plan.sentence
    )
    assert plan.estimate["recall"]["combination"] > plan.estimate["recall"]["single"] + 0.1


def test_a_noisy_copy_shows_no_gain_from_a_lower_threshold_at_min_precision():
    plans = [
        compare_scores(*draw_sample("copies", seed=x)).combine(min_precision=0.7) for x in range(12)
    ]
    assert sum(len(plan.members) > 1 for plan in plans) <= 1


def test_a_few_top_ranked_positives_do_not_establish_min_precision():
    y_true = np.r_[[True] * 6, np.arange(400) % 5 == 4]
    scores = {"a": -np.arange(406.0), "b": -(np.arange(406.0) ** 2)}
    with pytest.raises(mars.MarsError, match="No rule reaches min_precision"):
        compare_scores(y_true, scores).combine(min_precision=0.8)


def test_the_cost_interval_covers_unobserved_expensive_false_negatives():
    y_true = np.arange(200) < 10
    plan = compare_scores(y_true, {"a": y_true * 1.0, "b": y_true * 2.0}).combine(miss_cost=100)
    assert plan.estimate["cost"]["combination"] == 0
    assert plan.estimate["cost_high"]["combination"] > 100 * 3 / 200  # The rule of three.


def test_a_gain_from_tie_breaking_is_reported_as_such():
    y_true, scores = draw_sample("noise", 6_000)
    result = compare_scores(y_true, scores | {"m0": np.digitize(scores["m0"], [0.5, 2.5]) * 1.0})
    plan = result.combine(budget=0.2)
    assert len(plan.members) == 2
    assert "no threshold separates tied rows" in plan.sentence


@pytest.mark.parametrize("seed", range(12))
def test_the_default_plan_follows_the_verdict(seed):
    random = np.random.default_rng(seed)
    y_true = random.random(500) < 0.3
    result = compare_scores(y_true, {x: y_true + random.normal(size=500) for x in "abc"})
    plan, verdict = result.combine(), result.verdict
    assert (plan.single, plan.p_value) == (verdict.single, verdict.p_value)
    assert set(plan.members[:2]) == set(verdict.pair if verdict.gain_shown else [verdict.single])


def test_a_plan_names_the_best_single_classifier_if_it_was_omitted():
    result = compare_scores(*draw_sample("noise"))
    assert "m0, is not among those named" in result.combine("m1").sentence
    assert "not among" not in result.combine("m0").sentence


def test_fixed_members_are_used_without_a_claim_of_a_gain():
    result = compare_scores(*draw_specialists("abc"))
    for members in ["a"], ["b", "c"], ["a", "b", "c"]:
        plan = result.combine("a", "b", "c", members=members)
        assert sorted(plan.members) == members
        assert "significant" not in plan.sentence
    with pytest.raises(mars.MarsError, match="no classifier 'x'"):
        result.combine(members="x")


def test_a_plan_of_one_member_prints_one_row():
    plan = compare_scores(*draw_sample("noise")).combine()
    assert plan.members == ("m0",)
    assert "combination" not in repr(plan)
    assert "This plan" not in plan._repr_html_()


def test_the_baseline_has_the_call_cost_of_the_named_classifier():
    for seed in range(8):  # The classifiers are nearly tied, so the folds' winners differ.
        random = np.random.default_rng(seed)
        y_true = random.random(600) < 0.3
        scores = {"a": 1.5 * y_true + random.normal(size=600)}
        scores["b"] = 1.65 * y_true + random.normal(size=600)
        call_cost = {"a": 0.001, "b": 0.03}
        plan = compare_scores(y_true, scores).combine(miss_cost=2, call_cost=call_cost)
        assert plan.estimate["call_cost"]["single"] == pytest.approx(call_cost[plan.single])


def test_own_thresholds_are_candidates():
    first, second = np.random.default_rng(0).random((2, 30_000)) ** [[2], [7]]
    scores = {"a": first, "b": second}
    for y_true, names in [
        (first >= 0.5, "a"),
        ((first >= 0.5) | (second >= 0.5), "ab"),
        ((first >= 0.5) & (second >= 0.5), "ab"),
    ]:
        plan = mars.compare(y_true * 1, scores).combine(members=list(names), miss_cost=1)
        assert (plan.predict(scores) == y_true).all()


@pytest.mark.parametrize("scenario", ["specialists", "narrow", "veto"])
def test_a_member_is_called_only_where_it_can_change_the_decision(scenario):
    y_true, scores = draw_sample(scenario)
    plan = compare_scores(y_true, scores).combine(miss_cost=5, call_cost={"m0": 0.001, "m1": 0.001})
    first, second = plan.members
    called_rows = []
    plan.predict(
        {first: scores[first], second: lambda x: called_rows.extend(x) or scores[second][x]}
    )
    low, high = (plan.predict(scores | {second: np.full(len(y_true), x)}) for x in (-99, 99))
    assert called_rows == np.flatnonzero(low != high).tolist()


@pytest.mark.parametrize("budget", [100, 250, 400])
def test_tied_scores_stay_within_the_budget_and_are_treated_alike(budget):
    y_true, scores = draw_sample("weaker")
    scores = pd.DataFrame(scores).round()
    y_pred = compare_scores(y_true, dict(scores.items())).combine(budget=budget).predict(scores)
    assert budget / 2 < y_pred.sum() <= budget
    assert scores.assign(flagged=y_pred).groupby(["m0", "m1"])["flagged"].nunique().max() == 1


@pytest.mark.parametrize("scenario", ["specialists", "weaker", "veto"])
def test_a_plan_is_invariant_to_order_batching_and_a_json_round_trip(scenario, tmp_path):
    y_true, scores = draw_sample(scenario)
    plan = compare_scores(y_true, scores).combine(miss_cost=5, call_cost={"m1": 0.01})
    reversed_result = compare_scores(
        y_true[::-1], {name: scores[name][::-1] for name in ("m1", "m0")}
    )
    assert reversed_result.combine(miss_cost=5, call_cost={"m1": 0.01}).to_dict() == plan.to_dict()

    plan.save(tmp_path / "plan.json")
    loaded = mars.Plan.load(tmp_path / "plan.json")
    assert json.dumps(loaded.to_dict(), allow_nan=False) == json.dumps(plan.to_dict())
    single_row_decisions = [
        loaded.decision_function({n: x[[row]] for n, x in scores.items()}) for row in range(99)
    ]
    assert (
        np.concatenate(single_row_decisions).tolist()
        == plan.decision_function(scores)[:99].tolist()
    )


@pytest.mark.parametrize("call_cost", [None, {"m1": 0.01}])
@pytest.mark.parametrize("scenario", ["narrow", "veto"])
def test_the_rule_text_reproduces_the_predictions(scenario, call_cost):
    y_true, scores = draw_sample(scenario)
    plan = compare_scores(y_true, scores).combine(call_cost=call_cost)
    condition = plan.rule.split(". ")[0].removeprefix("Flag a row when ").rstrip(".")
    by_rule_text = pd.DataFrame(scores).eval(condition.replace("scores at least", ">="))
    assert len(plan.members) == 2
    assert by_rule_text.tolist() == plan.predict(scores).tolist()


def test_a_cascade_calls_the_expensive_classifier_only_inside_a_band():
    y_true, scores = draw_sample("weaker", 6_000)
    result = compare_scores(y_true, scores)
    plan, called_rows = result.combine(miss_cost=5, call_cost={"m1": 0.05}), np.zeros(6_000, bool)

    def call_expensive(row_indices):
        called_rows[row_indices] = True
        return scores["m1"][row_indices]

    assert plan.predict(scores | {"m1": call_expensive}).tolist() == plan.predict(scores).tolist()
    band = scores["m0"][called_rows]
    assert (
        called_rows.tolist()
        == ((scores["m0"] >= band.min()) & (scores["m0"] <= band.max())).tolist()
    )
    assert 0 < called_rows.mean() < 0.5
    assert plan.estimate["call_cost"]["combination"] == pytest.approx(
        0.05 * called_rows.mean(), rel=0.5
    )
    assert "Call m1 only when m0" in plan.rule
    assert result.combine(miss_cost=5, call_cost={"m1": 10}).members == ("m0",)


@pytest.mark.parametrize(("miss_cost", "operator"), [(10, "or"), (0.2, "and")])
def test_label_only_members_are_combined_by_union_or_intersection(miss_cost, operator):
    y_true, scores = draw_sample("weaker", 6_000)
    labels = {"m0": scores["m0"] > 1.9, "m1": scores["m1"] > 1.7}
    plan = mars.compare(y_true, labels).combine(miss_cost=miss_cost)
    assert plan.rule == f"Flag a row when m0 flags it {operator} m1 flags it."
    assert plan.predict(labels).tolist() == pd.DataFrame(labels).eval(f"m0 {operator} m1").tolist()


def test_a_label_only_member_combines_with_a_scored_member():
    y_true, scores = draw_specialists("ab")
    labels = {name: x > 0.6 for name, x in scores.items()}
    plan = mars.compare(y_true, labels, scores={"a": scores["a"]}).combine(miss_cost=3)
    assert plan.predict({"a": [0.01, 0.01, 0.99], "b": [0, 1, 0]}).tolist() == [False, True, True]


def test_a_third_member_requires_a_significant_gain():
    y_true, scores = draw_specialists("abc")
    useless = {"d": np.random.default_rng(1).random(len(y_true))}
    assert sorted(compare_scores(y_true, scores | useless).combine().members) == ["a", "b", "c"]
    assert sorted(compare_scores(y_true, scores).combine("a", "c").members) == ["a", "c"]


def test_several_classes_get_a_vote():
    plan = draw_multiclass_cohort()[2].combine()
    y_true, scores, _ = draw_multiclass_cohort(20_000, seed=1)
    accuracy = (plan.predict(scores) == y_true.astype(str)).mean()
    low, high = plan.estimate.loc["combination", ["accuracy_low", "accuracy_high"]]
    assert plan.estimate["accuracy_high"]["single"] < low < accuracy < high
    assert plan.decision_function(scores).sum(axis=1) == pytest.approx(1)


def draw_label_only_cohort(row_count, seed=0, accuracies=(0.75, 0.7, 0.7, 0)):
    rng, animals = np.random.default_rng(seed), np.array(["cat", "dog", "eel", "fox"])
    y_true = rng.choice(animals, row_count)
    return y_true, {
        name: np.where(rng.random(row_count) < accuracy, y_true, rng.choice(animals, row_count))
        for name, accuracy in zip("abcd", accuracies, strict=False)
    }


def test_several_classes_with_labels_alone_get_a_majority(tmp_path):
    mars.compare(*draw_label_only_cohort(1_500)).combine().save(tmp_path / "plan.json")
    plan = mars.Plan.load(tmp_path / "plan.json")
    y_true, labels = draw_label_only_cohort(5_000, seed=1)
    assert (plan.members[0], sorted(plan.members)) == ("a", ["a", "b", "c"])
    majority = np.where(labels["b"] == labels["c"], labels["b"], labels["a"])
    assert plan.predict(labels).tolist() == majority.tolist()
    low, high = plan.estimate.loc["combination", ["accuracy_low", "accuracy_high"]]
    assert plan.estimate["accuracy_high"]["single"] < low < (majority == y_true).mean() < high


def test_a_majority_vote_must_beat_the_best_single_and_needs_three_members():
    result = mars.compare(*draw_label_only_cohort(1_000, accuracies=(0.9, 0.4, 0.4)))
    assert result.combine().rule == "Predict as a does."
    assert "needs three classifiers" in result.combine("b", "c").sentence


def test_a_vote_with_call_costs_calls_the_second_only_at_low_confidence():
    plan = draw_multiclass_cohort()[2].combine(call_cost={"b": 0.15})
    assert plan.members == ("a", "b")
    assert 0 < plan.estimate["call_cost"]["combination"] < 0.12


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        ({"budget": 10, "miss_cost": 2}, "one goal"),
        ({"miss_cost": 0}, "above 0"),
        ({"min_precision": 90}, "such as 0.9"),
        ({"call_cost": {"llm": 1}}, "no classifier 'llm'"),
        ({"call_cost": {"m0": np.nan}}, "0 or more"),
        ({"min_precision": 1}, "a precision of 1"),
        ({"budget": 0.6, "call_cost": {"m0": 1, "m1": 1}}, "offset call_cost"),
        ({"budget": 3}, "Raise the budget"),
        ({"min_precision": 0.99}, "Lower min_precision"),
    ],
)
def test_an_invalid_or_infeasible_goal_is_rejected(options, pattern):
    y_true, scores = draw_sample("weaker", 500)
    with pytest.raises(mars.MarsError, match=pattern):
        mars.compare(y_true, {name: x > 0 for name, x in scores.items()}).combine(**options)


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_a_symmetric_rule_lists_its_members_in_the_cohort_s_order(names):
    y_pred = dict(zip(names, ([1, 0, 0] * 20, [0, 1, 0] * 20), strict=True))
    result = mars.compare([1, 1, 0] * 20, y_pred)
    expected = "Flag a row when {} flags it or {} flags it.".format(*result.names)
    assert result.combine(miss_cost=5).rule == expected
    assert "when b flags it or a" in result.combine(miss_cost=5, call_cost={"a": 0.1}).rule


def draw_independent_signals():
    rng = np.random.default_rng(0)
    y_true = rng.random(1_500) < 0.75
    signals = {"a": 1.6, "b": 1.4}
    return y_true, {k: expit(rng.normal(size=1_500) + x * y_true) for k, x in signals.items()}


def test_a_call_cost_does_not_exclude_a_free_member_under_a_minimum_precision():
    comparison = mars.compare(*draw_independent_signals())
    plan = comparison.combine(min_precision=0.95, call_cost={"a": 0.1})
    assert set(plan.members) == {"a", "b"}
    assert plan.estimate.recall["combination"] > plan.estimate.recall["single"] + 0.1


@pytest.mark.parametrize("members", [["a"], ["a", "b"]])
def test_fixed_members_that_select_no_row_are_reported_as_a_constant(members):
    y_true, scores = draw_independent_signals()
    y_pred = {name: x < 0.6 for name, x in scores.items()}
    plan = mars.compare(~y_true, y_pred).combine(members=members, miss_cost=0.01)
    assert plan.rule == "Flag nothing."
    assert "constant prediction" in plan.sentence
    assert plan.estimate.recall["combination"] == 0
