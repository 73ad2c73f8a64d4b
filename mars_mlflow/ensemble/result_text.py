"""Describe a plan's estimated metrics and its gain over the best single classifier."""

from collections.abc import Iterator, Sequence

import pandas as pd

from mars_mlflow.comparison.metrics import ComparisonMetrics
from mars_mlflow.comparison.verdict import Verdict
from mars_mlflow.display_text import format_p_value
from mars_mlflow.ensemble.cross_fitting import SearchResult
from mars_mlflow.ensemble.goals import AccuracyGoal, BudgetGoal, CostGoal, Goal, PrecisionGoal
from mars_mlflow.ensemble.rule_text import format_member_names
from mars_mlflow.metrics.pairing.significance import SIGNIFICANCE_LEVEL
from mars_mlflow.runtime.ensemble.stack import Stack

_METRIC_BY_GOAL = {AccuracyGoal: ("accuracy", "an accuracy"), CostGoal: ("cost", "a cost per row")}
MIN_BUDGET_USAGE = 0.95


def describe_result(
    metrics: ComparisonMetrics,
    names: Sequence[str],
    goal: Goal,
    result: SearchResult,
    estimate: pd.DataFrame,
    verdict: Verdict | None = None,
) -> Iterator[str]:
    """Yield the parts of `Plan.sentence`. `names` were searched, and `verdict` is for `goal`."""
    single, has_steps = result.single.ensemble.first, bool(result.best.ensemble.steps)
    yield _describe_gain(goal, result, estimate)
    if isinstance(goal, PrecisionGoal):
        yield f"Its out-of-fold precision was {_format_interval(estimate, 'precision')}."
    if isinstance(goal, BudgetGoal) and has_steps:
        # Any second score breaks ties, so such a gain is weak evidence for the second member.
        fraction = min(estimate["alert_rate"]["combination"], goal.fraction)
        if 0 < result.single_fraction < MIN_BUDGET_USAGE * fraction:
            yield (
                f"Alone, {single.name} uses only {result.single_fraction / goal.fraction:.0%} of "
                "the budget, as no threshold separates tied rows: some or all of the gain comes "
                "from using the rest."
            )
    is_selected = not isinstance(result.best.ensemble, Stack)
    member_names = {x.name for x in result.best.ensemble.members}
    if not is_selected and (unused := [x for x in names if x not in member_names]):
        yield f"Left out, with a weight of 0: {', '.join(unused)}."
    is_label_vote = isinstance(goal, AccuracyGoal) and single.input_kind == "labels"
    if is_selected and is_label_vote and len(names) == 2:
        yield "A majority vote needs three classifiers: add one, or scores for every class."
    if verdict and verdict.single not in names:
        yield f"The cohort's best single classifier, {verdict.single}, is not among those named."
    if weighting := metrics.predictions.test_set.weighting:
        yield f"The goal and the estimates are {weighting}."
    if groups := metrics.predictions.test_set.groups:
        yield f'Tests and intervals take the rows of one "{groups.column}" together.'


def _describe_gain(goal: Goal, result: SearchResult, estimate: pd.DataFrame) -> str:
    ensemble, single = result.best.ensemble, result.single.ensemble.first.name
    metric, phrase = _METRIC_BY_GOAL.get(type(goal), ("recall", "a recall"))
    expectation = f"Expect {phrase} of {_format_interval(estimate, metric)}"
    single_value = _format_value(estimate[metric]["single"])
    baseline = f"against {single_value} for the best single classifier ({single})"
    if isinstance(ensemble, Stack):
        names, p_value = format_member_names(ensemble), format_p_value(result.p_value)
        gain = "a significant" if result.p_value <= SIGNIFICANCE_LEVEL else "no significant"
        return f"Stacked {names}. {expectation}, {baseline}: {gain} gain ({p_value})."
    if ensemble.constant_score is not None:
        subject = "rule of these members" if result.has_fixed_members else "classifier"
        margin = "" if metric == "accuracy" else " by more than the cost of one error"
        return f"No {subject} beats a constant prediction{margin}. {expectation}, {baseline}."
    if result.has_fixed_members and not ensemble.steps:
        comparison = f", {baseline}" * (ensemble.first.name != single)
        return f"The plan is {ensemble.first.name} alone. {expectation}{comparison}."
    if not ensemble.steps:
        return f"No significant gain over {single} alone, so it is the plan. {expectation}."
    if not result.single_fraction and metric == "recall":
        baseline = "where no single classifier meets the goal"
    names, p_value = format_member_names(ensemble), format_p_value(result.p_value)
    outcome = f"Combining {names} gives a significant gain ({p_value})"
    outcome = f"The plan combines {names}" if result.has_fixed_members else outcome
    text = f"{outcome}. {expectation}, {baseline}."
    cost, single_cost = estimate["call_cost"]
    costs = f" Calls cost {cost:.3g} per row, against {single_cost:.3g}."
    return text + costs if cost or single_cost else text


def _format_interval(estimate: pd.DataFrame, metric: str) -> str:
    values = estimate.loc["combination", [metric, f"{metric}_low", f"{metric}_high"]]
    return "{} (95% interval {} to {})".format(*map(_format_value, values))


def _format_value(value: float) -> str:
    """Use three decimals, or two significant digits where those would show 0.

    >>> _format_value(0.5), _format_value(2e-7), _format_value(0)
    ('0.500', '2e-07', '0.000')
    """
    return f"{value:.2g}" if 0 < value < 0.001 else f"{value:.3f}"
