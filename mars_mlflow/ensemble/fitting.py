"""Fit a plan to a cohort for a goal."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from mars_mlflow.comparison.metrics import ComparisonMetrics
from mars_mlflow.comparison.verdict import Verdict
from mars_mlflow.data.expansion import expand_counts
from mars_mlflow.data.labels import quote_names
from mars_mlflow.ensemble.cross_fitting import estimate_metrics, select_ensemble
from mars_mlflow.ensemble.goals import BudgetGoal, CostGoal, Goal, PrecisionGoal, is_finite_number
from mars_mlflow.ensemble.limits import FOLD_COUNT
from mars_mlflow.ensemble.plan import Plan
from mars_mlflow.ensemble.result_text import MIN_BUDGET_USAGE, describe_result
from mars_mlflow.ensemble.rule_text import describe_binary_rule, describe_multiclass_rule
from mars_mlflow.ensemble.search import MAX_MEMBERS, EnsembleSearch, MemberConstraint
from mars_mlflow.ensemble.stacking import create_stack_search
from mars_mlflow.ensemble.threshold_search import ThresholdSearch
from mars_mlflow.ensemble.vote_search import create_vote_search
from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.metrics.score_cache import ScoreCache
from mars_mlflow.options import PlanOptions
from mars_mlflow.progress import track_progress
from mars_mlflow.runtime.ensemble.fitted_ensemble import Ensemble
from mars_mlflow.runtime.ensemble.pair_rules import MAX_SCORE, LogicalRule


@track_progress("Fitting the plan")
def fit_plan(
    metrics: ComparisonMetrics,
    names: Sequence[str],
    goal: Goal,
    options: PlanOptions,
    origins: Mapping[str, str],
) -> Plan:
    """See `Comparison.combine`."""
    is_vote = metrics.task.pools_classes
    members = [options.members] if isinstance(options.members, str) else options.members
    if options.stack and (members or options.call_cost):
        conflict = "members" if members else "call_cost"
        raise MarsError(
            f"stack cannot be used with {conflict}, as a stack calls all the named classifiers on "
            f"every row. Remove {conflict}, or remove stack."
        )
    costs = _resolve_call_costs(metrics, [*names, *members] or metrics.names, options.call_cost)
    verdict = None if members or any(costs.values()) else _get_verdict_for_goal(metrics, goal)
    sample = _prepare_sample(metrics, goal)
    _validate_row_counts(sample)
    if isinstance(goal, BudgetGoal):
        goal = goal.round_to_rows(sample.predictions.test_set.total_weight)
    search: EnsembleSearch
    if options.stack:
        search = create_stack_search(sample, costs, goal)
    else:
        search = (
            create_vote_search(sample, costs) if is_vote else ThresholdSearch(sample, costs, goal)
        )
    if not search.members:
        raise MarsError(
            f"{quote_names(list(costs))} have constant output. Choose other classifiers."
        )
    if members:
        search.constraint = _build_fixed_constraint(search, tuple(dict.fromkeys(members)))
    elif verdict and {verdict.single, *verdict.pair} <= set(costs) <= set(metrics.scored):
        search.constraint = _build_verdict_constraint(search, verdict)
    result, has_call_costs = select_ensemble(search), bool(search.call_costs.any())
    if not result or (
        result.best.ensemble.threshold > MAX_SCORE and not isinstance(goal, CostGoal)
    ):
        reason = _describe_infeasible_goal(
            goal, has_call_costs, metrics.predictions.test_set.weighting
        )
        raise MarsError(f"{reason}, or ", Fix(miss_cost=Placeholder("N")), " instead.")
    ensemble = result.best.ensemble
    evaluated = {"combination": result.best, "single": result.single}
    estimate = pd.DataFrame({name: estimate_metrics(search, x) for name, x in evaluated.items()}).T
    # Only the text follows the cohort's order; the ensemble must be independent of it.
    described, classes = _order_symmetric_pair(ensemble, metrics.names, costs), metrics.classes
    result = replace(result, best=result.best._replace(ensemble=described))
    rule = (
        describe_multiclass_rule(described, classes) if is_vote else describe_binary_rule(described)
    )
    return Plan(
        goal=f"{goal}, including call costs" if has_call_costs else str(goal),
        rule=rule,
        sentence=" ".join(describe_result(metrics, list(costs), goal, result, estimate, verdict)),
        single=result.single.ensemble.first.name,
        p_value=result.p_value,
        estimate=estimate,
        positive=metrics.positive,
        classes=classes,
        ensemble=ensemble,
        origins={x.name: origins[x.name] for x in ensemble.members if x.name in origins},
        fitted_predictions=metrics.predictions,
    )


def _get_verdict_for_goal(metrics: ComparisonMetrics, goal: Goal) -> Verdict | None:
    """Return the verdict if `goal` is the one that it tests."""
    is_same_budget = goal == BudgetGoal(metrics.alerts / metrics.total_weight)
    return metrics.verdict if is_same_budget or metrics.task.pools_classes else None


def _build_verdict_constraint(search: EnsembleSearch, verdict: Verdict) -> MemberConstraint:
    """Adopt the verdict's decision, unless ties keep its single classifier below the budget."""
    if verdict.gain_shown:
        return MemberConstraint(verdict.pair, single=verdict.single, p_value=verdict.p_value)
    if isinstance(search.goal, BudgetGoal):
        single, all_rows = search.get_member(verdict.single), np.arange(len(search.y_true))
        fraction = search.compute_selected_fraction(
            search.tune_threshold(Ensemble(single), all_rows)
        )
        if fraction < MIN_BUDGET_USAGE * search.goal.fraction:
            return MemberConstraint()
    return MemberConstraint(max_count=1, single=verdict.single, p_value=verdict.p_value)


def _build_fixed_constraint(search: EnsembleSearch, names: tuple[str, ...]) -> MemberConstraint:
    usable_names = {member.name for member in search.members}
    if constant_names := [name for name in names if name not in usable_names]:
        raise MarsError(f"members: {quote_names(constant_names)} have constant output. Omit them.")
    if len(names) > MAX_MEMBERS or (len(names) - 1) % search.members_per_step:
        raise MarsError(
            f"members must name at most {MAX_MEMBERS} classifiers, and an odd number for a "
            f"majority vote; got {len(names)}."
        )
    return MemberConstraint(names, max_count=len(names))


def _prepare_sample(metrics: ComparisonMetrics, goal: Goal) -> ComparisonMetrics:
    """Return the rows to fit on: no counts, a smallest weight of 1, and the goal's miss costs."""
    predictions = metrics.predictions
    row_costs = goal.row_costs if isinstance(goal, CostGoal) else None
    test_set = replace(predictions.test_set, miss_cost=row_costs)
    if test_set.weights is None:  # The rows are the same, so the cached scores remain valid.
        return replace(metrics, predictions=replace(predictions, test_set=test_set))
    # A count of 0 removes the rows of zero weight.
    counts = (test_set.weights > 0) * (1 if test_set.counts is None else test_set.counts)
    predictions = replace(predictions, test_set=replace(test_set, counts=counts))
    predictions = expand_counts(predictions).predictions
    if (weights := predictions.test_set.sample_weight) is not None:
        # Single precision removes the rounding error of the division, which would break ties.
        weights = (weights / weights.min()).astype(np.float32).astype(float)
        test_set = replace(predictions.test_set, sample_weight=weights)
        predictions = replace(predictions, test_set=test_set)
    return replace(metrics, predictions=predictions, score_cache=ScoreCache(predictions))


def _order_symmetric_pair(
    ensemble: Ensemble, names: Sequence[str], call_costs: Mapping[str, float]
) -> Ensemble:
    """Put the first two members in the order of `names`, if that changes no decision or cost."""
    if not ensemble.steps:
        return ensemble
    step, *later_steps = ensemble.steps
    first, second = sorted((ensemble.first, step.member), key=lambda x: names.index(x.name))
    is_symmetric = step.rule.is_symmetric or isinstance(step.rule, LogicalRule)
    if not is_symmetric or call_costs[first.name] or call_costs[second.name]:
        return ensemble
    return replace(ensemble, first=first, steps=(replace(step, member=second), *later_steps))


def _resolve_call_costs(
    metrics: ComparisonMetrics, names: Sequence[str], call_cost: Mapping[str, float]
) -> dict[str, float]:
    for name in (*names, *call_cost):
        if name not in metrics.names:
            raise MarsError(
                f"{'names' if name in names else 'call_cost'}: there is no classifier {name!r}. "
                f"Choose from {quote_names(metrics.names)}."
            )
    for name, cost in call_cost.items():
        if not (is_finite_number(cost) and cost >= 0):
            raise MarsError(
                f"call_cost[{name!r}], the cost of one call in false positives, must be a number "
                f"of 0 or more; got {cost!r}."
            )
    return {name: float(call_cost.get(name, 0)) for name in names}


def _validate_row_counts(metrics: ComparisonMetrics) -> None:
    positives = int(np.count_nonzero(metrics.found_sets.is_positive))
    counts = {"positives": positives, "negatives": metrics.instances - positives}
    if metrics.task.pools_classes:
        counts = {"rows": metrics.instances}
    for kind, count in counts.items():
        if count < FOLD_COUNT:
            raise MarsError(
                f"A plan is cross-fitted on {FOLD_COUNT} folds, so it needs at least {FOLD_COUNT} "
                f"{kind}; got {count}. Add test rows."
            )


def _describe_infeasible_goal(goal: Goal, has_call_costs: bool, weighting: str) -> str:
    if has_call_costs:
        return (
            f"For {goal}, no rule has enough true positives to offset call_cost, where a true "
            "positive is worth one false positive. Relax the goal"
        )
    if isinstance(goal, PrecisionGoal):
        return (
            f"No rule reaches min_precision={goal.precision:g} significantly on these rows"
            f"{weighting and f', {weighting}'}. Lower min_precision"
        )
    return (
        f"The goal is {goal}, but every rule exceeds that budget, as the top rows have tied scores "
        "or labels. Raise the budget"
    )
