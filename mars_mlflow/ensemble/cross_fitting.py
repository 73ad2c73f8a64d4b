"""Cross-fitted forward selection of an ensemble, and the out-of-fold estimates of its metrics."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import scipy

from mars_mlflow.data.id_lookup import Indices
from mars_mlflow.data.predictions import Mask
from mars_mlflow.ensemble.goals import PRECISION_Z_SCORES, BudgetGoal, CostGoal, Goal, PrecisionGoal
from mars_mlflow.ensemble.limits import FOLD_COUNT
from mars_mlflow.ensemble.search import EnsembleSearch
from mars_mlflow.ensemble.stacking import StackSearch
from mars_mlflow.metrics.binomial import compute_clopper_pearson
from mars_mlflow.metrics.counting import RowCounter
from mars_mlflow.metrics.pairing.significance import SIGNIFICANCE_LEVEL
from mars_mlflow.runtime.ensemble.fitted_ensemble import Ensemble, Member

_EXTRA_MEMBER_SIGNIFICANCE = 0.005
"""Stricter, as a third member changes few rows, where noise most resembles a gain."""


@dataclass(frozen=True, eq=False)
class OutOfFoldResult:
    """Each row's prediction and call cost, from an ensemble that was fitted without its fold."""

    selected_mask: Mask
    search: EnsembleSearch
    call_costs: np.ndarray
    folds: Sequence[Indices]
    decisions: Sequence[np.ndarray]
    """The decision values of each fold. Empty for a multiclass vote, which has no threshold."""

    @property
    def top_k(self) -> float:
        return self.search.counter.count(self.selected_mask)

    @property
    def selected_fraction(self) -> float:
        return self.top_k / self.search.total_weight

    @property
    def hits(self) -> float:
        return self.search.counter.count(self.selected_mask * self.search.hit_values)

    def compute_utility(self, goal: Goal) -> float:
        utility = goal.compute_realized_utility(self.hits, self.top_k)
        return float(utility - self.search.counter.count(self.call_costs))

    def count_by_fold(self, mask: Mask) -> list[float]:
        return [self.search.counter.take(fold).count(mask[fold]) for fold in self.folds]

    def select_top_k(self, budgets: Sequence[float]) -> Self:
        """Select the top rows of fold i up to the total weight `budgets[i]`.

        The canonical permutation breaks ties.
        """
        selected_mask = np.zeros_like(self.selected_mask)
        for fold, decisions, budget in zip(self.folds, self.decisions, budgets, strict=True):
            rows = fold[np.argsort(-decisions, kind="stable")]
            ranks = np.arange(len(rows), dtype=np.int32)
            selected_mask[rows] = self.search.counter.take(rows).select_top(ranks, budget)
        return replace(self, selected_mask=selected_mask)


class EvaluatedEnsemble(NamedTuple):
    ensemble: Ensemble
    """Fitted on all rows."""
    out_of_fold: OutOfFoldResult
    """Of the same procedure, repeated without each fold."""


@dataclass(frozen=True, eq=False)
class SearchResult:
    best: EvaluatedEnsemble
    single: EvaluatedEnsemble
    single_fraction: float
    """The fraction of all rows that `single` selects."""
    p_value: float
    """Of the best pair's gain over `single`; 1 if there is no pair."""
    has_fixed_members: bool = False
    """Whether the caller chose the members, so that they imply no significant gain."""


def select_ensemble(search: EnsembleSearch) -> SearchResult | None:
    """Return None if no margin makes a precision goal hold out of fold."""
    goal = search.goal
    if not isinstance(goal, PrecisionGoal):
        return _cross_fit(search)
    # With weights, the rows near the threshold may be heavier than the others of their class.
    search.goal = replace(goal, z_score=0)
    regions = [np.ones_like(search.is_positive)]
    if search.counter.has_sample_weight:
        regions.append(search.select_from_all_rows(search.fit_single(np.arange(len(regions[0])))))
    error_scale = max(_estimate_error_scale(search, goal.precision, x) for x in regions)
    for z_score in PRECISION_Z_SCORES:
        search.goal = replace(goal, z_score=z_score * error_scale)
        result = _cross_fit(search)
        if _meets_precision(result.best.out_of_fold, goal.precision):
            return result
    return None


def _cross_fit(search: EnsembleSearch) -> SearchResult:
    """Start from the best single classifier, and add members while each gain is significant."""
    all_rows = np.arange(len(search.y_true))
    fold_ids = search.counter.assign_folds(search.y_true, FOLD_COUNT)
    train_folds = [all_rows[fold_ids != x] for x in range(FOLD_COUNT)]
    test_folds = [all_rows[fold_ids == x] for x in range(FOLD_COUNT)]

    def retune(ensemble: Ensemble) -> list[Ensemble]:
        return [search.tune_threshold(ensemble, fold) for fold in train_folds]

    def evaluate(ensemble: Ensemble, by_fold: Sequence[Ensemble]) -> EvaluatedEnsemble:
        return EvaluatedEnsemble(ensemble, _predict_out_of_fold(search, by_fold, test_folds))

    def fit_member(name: str) -> Ensemble:
        return search.tune_threshold(Ensemble(search.get_member(name)), all_rows)

    constraint, required = search.constraint, search.constraint.required
    ensemble = fit_member(constraint.single) if constraint.single else search.fit_single(all_rows)
    single = best = evaluate(ensemble, by_fold := retune(ensemble))
    fraction = search.compute_selected_fraction(ensemble)
    if isinstance(search, StackSearch):
        best = evaluate(search.fit_stack(all_rows), list(map(search.fit_stack, train_folds)))
        if isinstance(search.goal, CostGoal):  # A constant decision keeps the probabilities.
            chosen, out_of_fold = _choose_single_or_constant(search, best, test_folds)
            stack = replace(best.ensemble, threshold=chosen.threshold)
            best = EvaluatedEnsemble(stack, out_of_fold)
        p_value = _compute_p_value(search.goal, best.out_of_fold, single.out_of_fold)
        return SearchResult(best, single, fraction, p_value, has_fixed_members=True)
    if not required:
        by_fold = [search.fit_single(fold) for fold in train_folds]
        # Selecting in each fold keeps selection bias out of the estimate. But with call costs,
        # a mix of the folds' best singles would have a cost that no classifier has.
        best = single if search.call_costs.any() else evaluate(ensemble, by_fold)
        best = _choose_single_or_constant(search, best, test_folds)
    elif ensemble.first.name not in required:
        ensemble = fit_member(required[0])
        best = evaluate(ensemble, by_fold := retune(ensemble))
    p_values = [] if constraint.p_value is None else [constraint.p_value]
    max_count = min(constraint.max_count, len(search.members))
    while len(ensemble.members) + search.members_per_step <= max_count:
        by_fold = [search.add_best_step(*pair) for pair in zip(by_fold, train_folds, strict=True)]
        candidate = _predict_out_of_fold(search, by_fold, test_folds)
        # Of two equal classifiers, each fold selects the one that is worse on its test rows. That
        # baseline is biased low, so a candidate must also beat the best classifier on all rows.
        p_value = max(_compute_p_value(search.goal, candidate, x) for _, x in (best, single))
        if isinstance(search.goal, PrecisionGoal):
            p_value = max(p_value, _compute_top_k_p_value(search, candidate, best.out_of_fold))
        p_values.append(p_value)
        level = _EXTRA_MEMBER_SIGNIFICANCE if ensemble.steps else SIGNIFICANCE_LEVEL
        if p_value > level and len(ensemble.members) >= len(required):
            break
        ensemble = search.add_best_step(ensemble, all_rows)
        best = EvaluatedEnsemble(ensemble, candidate)
    if required and isinstance(search.goal, CostGoal):  # The best threshold may select no row.
        selected_mask = search.select_from_all_rows(ensemble)
        for constant in _evaluate_constants(search, ensemble.first, test_folds):
            if np.array_equal(constant.out_of_fold.selected_mask, selected_mask):
                best = constant
    if best.ensemble is single.ensemble:
        single = best
    has_fixed_members = bool(required) and constraint.p_value is None
    return SearchResult(best, single, fraction, p_values[0] if p_values else 1.0, has_fixed_members)


def _predict_out_of_fold(
    search: EnsembleSearch, ensembles: Sequence[Ensemble], folds: Sequence[Indices]
) -> OutOfFoldResult:
    """Apply `ensembles[i]` to `folds[i]`."""
    selected, call_costs = np.empty(len(search.y_true), bool), np.zeros(len(search.y_true))
    cost_by_member, by_fold = dict(zip(search.members, search.call_costs, strict=True)), []

    def call_member(member: Member, row_indices: Indices) -> np.ndarray:
        call_costs[row_indices] += cost_by_member[member]
        return search.get_scores(member, row_indices)

    for ensemble, fold in zip(ensembles, folds, strict=True):
        if search.call_costs.any():
            decisions = ensemble.decision_function(call_member, fold)
        else:
            decisions = search.compute_decisions(ensemble, fold)
        selected[fold] = search.select_rows(decisions, fold)
        if decisions.ndim == 1:
            by_fold.append(decisions)
    return OutOfFoldResult(selected, search, call_costs, folds, by_fold)


def _estimate_design_effect(search: EnsembleSearch) -> float:
    """Estimate the design effect of the groups on the positive rate."""
    all_rows = np.ones_like(search.is_positive)
    return replace(search.counter, weights=None).estimate_design_effect(
        [search.is_positive], all_rows
    )


def _estimate_unit_weights(search: EnsembleSearch, region: Mask | bool = True) -> list[float]:
    """Return the weight of one effective positive and of one effective negative in `region`."""
    masks = search.is_positive & region, ~search.is_positive & region
    return [search.counter.estimate_unit_weight(x) if x.any() else 1.0 for x in masks]


def _estimate_error_scale(search: EnsembleSearch, rate: float, region: Mask | bool = True) -> float:
    """Return the standard error of a weighted precision of `rate`, over the binomial one.

    It is that of a score test, so it counts the heavy false positives that `rate` implies, even
    if none was observed.
    """
    positive_weight, negative_weight = _estimate_unit_weights(search, region)
    unit_weight = positive_weight + rate * (negative_weight - positive_weight)
    return math.sqrt(unit_weight * _estimate_design_effect(search))


def _choose_single_or_constant(
    search: EnsembleSearch, single: EvaluatedEnsemble, folds: Sequence[Indices]
) -> EvaluatedEnsemble:
    """Return `single` if it beats the best constant predictor, which needs no calls.

    The margin is one group's errors of the type that the constant cannot make: a threshold with no
    false negatives on these rows will still have some on new rows.
    """
    goal, constants = search.goal, _evaluate_constants(search, single.ensemble.first, folds)
    constant, result = max(constants, key=lambda x: x.out_of_fold.compute_utility(goal))
    miss_cost, false_positive_cost = _estimate_error_costs(search, goal)
    error_cost = miss_cost if result.selected_mask.all() else false_positive_cost
    gain = single.out_of_fold.compute_utility(goal) - result.compute_utility(goal)
    is_better = gain >= error_cost * _estimate_design_effect(search)
    return single if is_better else EvaluatedEnsemble(constant, result)


def _evaluate_constants(
    search: EnsembleSearch, first: Member, folds: Sequence[Indices]
) -> list[EvaluatedEnsemble]:
    return [
        EvaluatedEnsemble(x, _predict_out_of_fold(search, [x] * FOLD_COUNT, folds))
        for x in search.list_constants(first)
    ]


def _estimate_error_costs(search: EnsembleSearch, goal: Goal) -> tuple[float, float]:
    """Return the cost of one effective false negative and of one effective false positive."""
    positive_weight, negative_weight = _estimate_unit_weights(search)
    if search.relative_costs is not None:
        positive_weight = _weight_by_cost(search).estimate_unit_weight(search.is_positive)
    return positive_weight * goal.miss_cost, negative_weight * goal.false_positive_cost


def _weight_by_cost(search: EnsembleSearch) -> RowCounter:
    """Return a counter whose weights include the relative miss costs."""
    counter, costs = search.counter, search.relative_costs
    return counter if costs is None else replace(counter, weights=counter.apply_weights(costs))


def _meets_precision(result: OutOfFoldResult, precision: float) -> bool:
    """Require `precision`, and significantly more true positives than a random selection has."""
    search, top_k, hits = result.search, result.top_k, result.hits
    rate = search.counter.count(search.is_positive) / search.total_weight
    standard_error = math.sqrt(top_k * rate * (1 - rate) * (1 - result.selected_fraction))
    error_scale = _estimate_error_scale(search, rate)
    chance_bound = top_k * rate + PRECISION_Z_SCORES[0] * error_scale * standard_error
    return hits > 0 and hits + 1e-6 >= max(precision * top_k, chance_bound)


def _compute_top_k_p_value(
    search: EnsembleSearch, candidate: OutOfFoldResult, baseline: OutOfFoldResult
) -> float:
    """Test `candidate` against `baseline` and every single classifier at the candidate's top k.

    Precision changes slowly with the threshold, so the best of many rules gets a much lower
    threshold by chance. It then has more true positives without a better ranking. Extra calls are
    not charged here, as a cheaper baseline need not reach the precision at that k.
    """
    folds, goal = candidate.folds, BudgetGoal(candidate.selected_fraction)
    counts = candidate.count_by_fold(candidate.selected_mask)
    singles = ([Ensemble(member)] * FOLD_COUNT for member in search.members)
    baselines = chain([baseline], (_predict_out_of_fold(search, x, folds) for x in singles))

    def compute_p_value(other: OutOfFoldResult) -> float:
        call_costs = max(other.call_costs, candidate.call_costs, key=search.counter.count)
        other = replace(other.select_top_k(counts), call_costs=call_costs)
        return _compute_p_value(goal, candidate, other)

    return max(map(compute_p_value, baselines))


def _compute_p_value(goal: Goal, candidate: OutOfFoldResult, baseline: OutOfFoldResult) -> float:
    """Return the p-value of a one-sided paired z-test of the gain in utility."""
    selected, search, counter = candidate.selected_mask, baseline.search, baseline.search.counter
    is_discordant = selected != baseline.selected_mask
    hit_values = search.hit_values[is_discordant]
    utilities = goal.compute_row_utilities(hit_values, counter.take(is_discordant))
    row_differences = baseline.call_costs - candidate.call_costs
    row_differences[is_discordant] += np.where(selected[is_discordant], utilities, -utilities)
    difference = counter.estimate_difference(row_differences)
    # The variance of one more discordant group keeps a single one from being significant.
    prior = max(
        *_estimate_error_costs(search, goal),
        _estimate_unit_weights(search)[1] * -utilities.min(initial=0),
        difference.max_magnitude if counter.has_groups else 0,
    )
    gain = candidate.compute_utility(goal) - baseline.compute_utility(goal)
    return float(scipy.special.ndtr(-gain / np.sqrt(difference.variance + prior**2)))


def estimate_metrics(search: EnsembleSearch, evaluated: EvaluatedEnsemble) -> pd.Series:
    """Return the out-of-fold metrics of an ensemble, with 95% intervals."""
    (ensemble, result), miss_cost = evaluated, search.goal.miss_cost
    if not result.decisions:
        rate = _estimate_rate("accuracy", result.selected_mask, search.is_positive, search.counter)
        return pd.Series(rate | _estimate_costs(result, [1, 0]))
    if ensemble.constant_score is not None:  # It can make only one type of error.
        estimates = _estimate_binary_metrics(result, [0, 1] if result.top_k else [miss_cost, 0])
        estimates[["recall_low", "recall_high"]] = estimates["recall"]
        return estimates
    # The final threshold may differ from those of the folds, so the intervals span both.
    fraction = search.compute_selected_fraction(ensemble)
    fold_weights = result.count_by_fold(np.ones_like(search.is_positive))
    final = result.select_top_k([round(fraction * weight) for weight in fold_weights])
    estimates, other = (_estimate_binary_metrics(x, [miss_cost, 1]) for x in (result, final))
    for suffix, extremum in ("_low", np.fmin), ("_high", np.fmax):
        names = [name for name in estimates.index if name.endswith(suffix)]
        estimates[names] = extremum(estimates[names], other[names])
    return estimates


def _estimate_binary_metrics(result: OutOfFoldResult, error_costs: Sequence[float]) -> pd.Series:
    selected, search = result.selected_mask, result.search
    is_positive, counter = search.is_positive, search.counter
    return pd.Series(
        _estimate_rate("recall", selected, is_positive, counter)
        | _estimate_rate("precision", is_positive, selected, counter, ~is_positive)
        | {"alert_rate": result.selected_fraction}
        | _estimate_costs(result, error_costs)
    )


def _estimate_rate(
    name: str, successes: Mask, trials: Mask, counter: RowCounter, failures: Mask | None = None
) -> dict[str, float]:
    (value,), (low,), (high,) = counter.estimate_proportions(successes[None], trials, failures)
    return {name: value, f"{name}_low": low, f"{name}_high": high}


def _estimate_costs(result: OutOfFoldResult, error_costs: Sequence[float]) -> dict[str, float]:
    """Estimate the cost per row, at `error_costs` for a false negative and a false positive.

    The exact intervals of the two rates are added in quadrature. A normal interval would ignore
    expensive false negatives that are too rare to have been observed.
    """
    selected, search, total = result.selected_mask, result.search, result.search.total_weight
    is_positive, counter, cost_counter = search.is_positive, search.counter, _weight_by_cost(search)
    errors = np.array([is_positive & ~selected, selected & ~is_positive])
    error_weights = cost_counter.count(errors)
    # Each type of error has the effective sample size of its own class.
    unit_weights = [
        max((cost_counter.estimate_unit_weight(x) for x in masks if x.any()), default=1)
        for masks in zip(errors, (is_positive, ~is_positive), strict=True)
    ]
    design_effect = replace(counter, weights=None).estimate_design_effect(
        errors, np.ones_like(selected)
    )
    intervals = [
        compute_clopper_pearson(np.array([min(weight, total)]), total, unit * design_effect)
        for weight, unit in zip(error_weights, unit_weights, strict=True)
    ]
    rates, bounds = error_weights / total, np.hstack(intervals)
    call_cost = counter.count(result.call_costs) / total
    cost = rates @ error_costs + call_cost
    call_variance = counter.estimate_difference(result.call_costs - call_cost).null_variance
    call_margin = 1.96 * call_variance**0.5 / total
    below, above = (np.linalg.norm([*(x - rates) * error_costs, call_margin]) for x in bounds)
    interval = {"cost_low": max(0, cost - below), "cost_high": cost + above}
    return {"cost": cost, **interval, "call_cost": call_cost}
