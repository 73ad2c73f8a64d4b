"""`combine(stack=True)`, on simulated scores whose true probabilities are known."""

import inspect
import json

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import roc_auc_score

import mars_mlflow as mars
from mars_mlflow import MarsError, Plan
from mars_mlflow.ensemble.stacking import StackSearch


def draw_binary(row_count, seed=0):
    """Return the labels, the scores and the true probabilities. `a` is overconfident."""
    rng = np.random.default_rng(seed)
    first, second, noise = rng.normal(size=(3, row_count))
    probabilities = expit(1.5 * (first + second) - 1.5)
    scores = {"a": expit(2 * first), "b": 40 * second, "noise": expit(noise)}
    return (rng.random(row_count) < probabilities).astype(int), scores, probabilities


def draw_multiclass(row_count, seed=0):
    rng = np.random.default_rng(seed)
    first, second = rng.normal(size=(2, row_count, 3))
    logits = first + second + [0, 0.5, -1]
    y_true = np.array(list("xyz"))[(logits + rng.gumbel(size=logits.shape)).argmax(axis=1)]
    return y_true, {"a": softmax(first / 2, axis=1), "b": second}, softmax(logits, axis=1)


def fit_stack(y_true, scores, goal=None, **options):
    threshold = 0 if scores["b"].ndim == 1 else None
    return mars.compare(y_true, scores=scores, threshold=threshold, **options).combine(
        stack=True, **goal or {}
    )


def get_weights(plan):
    return dict(zip(plan.members, plan.ensemble.weights, strict=True))


@pytest.fixture(scope="module")
def comparison():
    y_true, scores, _ = draw_binary(4_000)
    return mars.compare(y_true, scores=scores, threshold=0)


@pytest.fixture(scope="module")
def plan(comparison):
    return comparison.combine(stack=True)


def test_binary_probabilities_are_calibrated_and_beat_every_member(plan):
    y_true, scores, expected = draw_binary(20_000, seed=1)
    probabilities = plan.predict_proba(scores)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert abs(probabilities[:, 1] - expected).mean() < 0.02
    best_auc = max(roc_auc_score(y_true, x) for x in scores.values())
    assert roc_auc_score(y_true, probabilities[:, 1]) > best_auc + 0.08
    assert get_weights(plan).get("noise", 0) < 0.1
    estimate = plan.estimate.loc["combination"]
    assert estimate.recall_low < plan.predict(scores)[y_true == 1].mean() < estimate.recall_high
    assert plan.p_value < 0.001


def test_multiclass_probabilities_are_calibrated():
    plan = fit_stack(*draw_multiclass(3_000)[:2])
    y_true, scores, expected = draw_multiclass(10_000, seed=1)
    assert abs(plan.predict_proba(scores) - expected).mean() < 0.02
    estimate = plan.estimate.loc["combination"]
    assert estimate.accuracy_low < np.mean(plan.predict(scores) == y_true) < estimate.accuracy_high


def test_members_are_kept_without_a_gain_unless_their_weight_is_zero():
    y_true, scores, _ = draw_binary(1_000)
    noisy = scores["b"] + np.random.default_rng(1).normal(size=1_000)
    inputs = {"b": scores["b"], "copy": noisy, "reversed": 1 - scores["a"]}
    y_pred = {name: (x > np.median(x)).astype(int) for name, x in inputs.items()}
    plan = mars.compare(y_true, y_pred, scores=inputs).combine(stack=True)
    assert set(plan.members) == {"b", "copy"}
    assert plan.ensemble.weights[0] >= plan.ensemble.weights[1] > 0
    assert "weight of 0: reversed" in plan.sentence
    assert plan.predict_proba({"b": scores["b"], "copy": noisy}).shape == (1_000, 2)
    assert plan.p_value > 0.05
    assert "no significant gain" in plan.sentence


def test_each_goal_sets_the_threshold(comparison):
    y_true, scores, _ = draw_binary(20_000, seed=1)

    def predict(**goal):
        return comparison.combine(stack=True, **goal).predict(scores)

    assert predict(budget=0.05).mean() == pytest.approx(0.05, abs=0.01)
    assert 0.8 < y_true[predict(min_precision=0.8)].mean() < 0.87
    plan = comparison.combine(stack=True, miss_cost=4)
    assert expit(plan.ensemble.threshold) == pytest.approx(1 / 5, abs=0.06)
    row_costs = np.full(4_000, 4.0)
    assert comparison.combine(stack=True, miss_cost=row_costs).rule == plan.rule


@pytest.mark.parametrize("miss_cost", [1e-9, 1e9])
def test_an_extreme_cost_gives_a_constant_decision_and_the_same_probabilities(
    comparison, plan, miss_cost
):
    scores, extreme = draw_binary(5_000, 1)[1], comparison.combine(stack=True, miss_cost=miss_cost)
    assert set(extreme.predict(scores)) == {miss_cost > 1}
    np.testing.assert_allclose(extreme.predict_proba(scores), plan.predict_proba(scores))


def test_unsupported_requests_are_rejected_by_name(comparison):
    with pytest.raises(MarsError, match="stack cannot be used with call_cost"):
        comparison.combine(stack=True, call_cost={"a": 0.1})
    with pytest.raises(MarsError, match="stack cannot be used with members"):
        comparison.combine(stack=True, members=["a", "b"])
    with pytest.raises(MarsError, match="miss_cost=3 needs a positive class"):
        fit_stack(*draw_multiclass(100)[:2], {"miss_cost": 3})
    with pytest.raises(MarsError, match="Only a stack"):
        comparison.combine("a").predict_proba({"a": [0.5]})


@pytest.mark.parametrize("draw", [draw_binary, draw_multiclass])
def test_counts_equal_repeated_rows_and_the_scale_of_weights_is_irrelevant(draw):
    y_true, scores, _ = draw(300)
    counts = np.random.default_rng(0).integers(4, size=300)
    repeated = {name: x.repeat(counts, axis=0) for name, x in scores.items()}
    for first, second in (
        (fit_stack(y_true, scores, counts=counts), fit_stack(y_true.repeat(counts), repeated)),
        (fit_stack(y_true, scores, sample_weight=x * counts) for x in (1.0, 0.003)),
    ):
        np.testing.assert_allclose(first.predict_proba(scores), second.predict_proba(scores))
        np.testing.assert_allclose(first.estimate, second.estimate)


def test_weights_restore_the_calibration_of_a_downsampled_test_set():
    y_true, scores, expected = draw_binary(8_000)
    is_kept = (y_true == 1) | (np.arange(8_000) % 5 == 0)
    sample, weights = {k: x[is_kept] for k, x in scores.items()}, np.where(y_true, 1.0, 5)[is_kept]
    plan = fit_stack(y_true[is_kept], sample, sample_weight=weights)
    assert abs(plan.predict_proba(scores)[:, 1] - expected).mean() < 0.025


def test_no_group_is_on_both_sides_of_a_fold(monkeypatch):
    y_true, scores, _ = draw_binary(400)
    groups, fit, group_sizes = np.arange(400) // 4, StackSearch.fit_stack, []

    def record_fit(search, row_indices):
        group_sizes.append(np.bincount(groups[search.order[row_indices]], minlength=100))
        return fit(search, row_indices)

    monkeypatch.setattr(StackSearch, "fit_stack", record_fit)
    fit_stack(y_true, scores, groups=groups)
    assert set(np.ravel(group_sizes)) == {0, 4}
    assert set(np.sum(group_sizes, axis=0)) == {4 * 5}  # Four of five folds, and the final fit.


@pytest.mark.parametrize("name", ["a", "b"])
def test_labels_are_blended_and_an_abstention_favours_no_class(name):
    y_true, scores, _ = draw_binary(2_000)
    other, is_abstention = scores["b" if name == "a" else "a"], np.arange(2_000) % 4 == 0
    labels = (scores[name] > 0.5).astype(int).astype(str)
    y_pred = {name: np.where(is_abstention, "?", labels), "rule": (other > 0.5).astype(int)}
    abstaining = {name: np.where(is_abstention, np.nan, scores[name])}
    plan = mars.compare(y_true, y_pred, scores=abstaining, abstain="?").combine(stack=True)
    low, high = np.quantile(scores[name], [0.3, 0.8])
    inputs = {name: [low, np.nan, high, high], "rule": [0, 0, 0, 1]}
    assert (np.diff(plan.predict_proba(inputs)[:, 1]) > 0).all()
    assert "rule has no usable scores" in plan.rule
    assert f"Where {name} abstains" in plan.rule


def test_a_multiclass_member_may_have_only_labels():
    y_true, scores, _ = draw_multiclass(1_000)
    labels = np.array(list("xyz"))[scores["b"].argmax(axis=1)]
    plan = mars.compare(y_true, {"a": scores["a"], "b": labels}).combine(stack=True)
    assert plan.predict({"a": np.full((2, 3), 1 / 3), "b": ["x", "y"]}).tolist() == ["x", "y"]


def test_a_saved_stack_predicts_the_same_and_a_later_rule_is_named(plan, comparison, tmp_path):
    scores, path = draw_binary(50, seed=1)[1], tmp_path / "plan.json"
    plan.save(path)
    np.testing.assert_array_equal(Plan.load(path).predict_proba(scores), plan.predict_proba(scores))
    assert (json.loads(path.read_text())["format"], comparison.combine().to_dict()["format"]) == (
        2,
        1,
    )
    path.write_text(path.read_text().replace('"kind": "Stack"', '"kind": "Forest"'))
    with pytest.raises(MarsError, match="'Forest' needs a later mars-mlflow"):
        Plan.load(path)


def test_combine_documents_its_declared_options(comparison):
    parameters = inspect.signature(comparison.combine).parameters
    assert {"names", "budget", "miss_cost", "stack"} <= set(parameters)
    assert all(f"\n    {name}: " in comparison.combine.__doc__ for name in parameters)
    with pytest.raises(TypeError, match="Did you mean 'stack'"):
        comparison.combine(stacked=True)
