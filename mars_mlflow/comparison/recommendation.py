"""The recommendation: which classifiers to ship. Every headline and command is derived from it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from statistics import NormalDist
from typing import Any

import numpy as np

from mars_mlflow.comparison.metrics import ComparisonMetrics
from mars_mlflow.comparison.verdict import Verdict
from mars_mlflow.display_text import format_count
from mars_mlflow.ensemble.limits import FOLD_COUNT, MAX_VOTER_CANDIDATES
from mars_mlflow.ensemble.plan import Plan
from mars_mlflow.errors import MarsError
from mars_mlflow.metrics.counting import RowCounter
from mars_mlflow.metrics.pairing.significance import SIGNIFICANCE_LEVEL


@dataclass(frozen=True)
class Recommendation:
    """The classifiers to ship. `combine(*names, members=members, **goal)` fits their plan."""

    members: tuple[str, ...]
    """Empty if a constant prediction has the lowest cost."""
    single: str
    """The best single classifier."""
    sentence: str
    goal: Mapping[str, Any] | None
    """Keywords of `combine`. None if no plan can be fitted on these rows."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([self.single, *self.members]))

    def __str__(self) -> str:
        return self.sentence


def build_recommendation(
    metrics: ComparisonMetrics, combine: Callable[..., Plan]
) -> Recommendation | None:
    """Recommend a combination if its gain is significant, and else the best single classifier."""
    if not (metrics.task.is_exclusive and metrics.found):
        return None
    predictions = metrics.predictions
    miss_cost = predictions.provenance.miss_cost or predictions.test_set.miss_cost_column
    if miss_cost and not (metrics.budget or metrics.task.pools_classes):
        with suppress(MarsError):  # Too few rows for a plan.
            return _recommend_by_cost(combine(miss_cost=miss_cost), miss_cost)
    values = _compute_label_objectives(metrics)
    best = max(metrics.found_sets.indices_by_name, key=values.__getitem__)
    verdict, single = metrics.verdict, metrics.names[best]
    if verdict:
        found = verdict.pair_found if verdict.gain_shown else verdict.single_found
        verdict_value = 2 * found / (verdict.budget + metrics.positives)
        if single in metrics.scored or values[best] <= verdict_value:
            return _recommend_by_verdict(metrics, verdict, verdict_value)
    if values[best] <= 0:
        return None
    metric = "accuracy" if metrics.task.pools_classes else "F1"
    indices = []
    if not verdict and metrics.task.pools_classes:
        indices = _find_majority_vote(metrics, best)
    elif not verdict:
        indices = _find_logical_pair(metrics, best, values[best])
    members = tuple(metrics.names[x] for x in indices) or (single,)
    if indices:
        sentence = f"Combine {_join_names(members)}: the {metric} is significantly higher than "
        sentence += f"that of {single} alone."
    else:
        scope = " within the budget" * bool(metrics.budget and metrics.task.has_negatives)
        sentence = f"Use {single} alone: it has the best {metric}{scope}."
    return Recommendation(members, single, sentence, _select_goal(metrics, values[best]))


def _recommend_by_cost(plan: Plan, miss_cost: float | str) -> Recommendation:
    if plan.ensemble.constant_score is not None:
        sentence = f"{plan.rule[:-1]}: at this miss cost, no classifier beats that."
        return Recommendation((), plan.single, sentence, None)
    sentence = (
        f"Use {plan.single} alone: at this miss cost, no combination is significantly better."
    )
    if len(plan.members) > 1:
        sentence = f"Combine {_join_names(plan.members)}: at this miss cost, the total cost is "
        sentence += f"significantly lower than that of {plan.single} alone."
    return Recommendation(plan.members, plan.single, sentence, {"miss_cost": miss_cost})


def _recommend_by_verdict(
    metrics: ComparisonMetrics, verdict: Verdict, f1: float
) -> Recommendation:
    members = verdict.pair if verdict.gain_shown else (verdict.single,)
    sentence = f"Use {verdict.single} alone: no combination is significantly better."
    if verdict.gain_shown:
        hits = "correct predictions" if metrics.task.pools_classes else "true positives"
        gain = format_count(verdict.pair_found - verdict.single_found)
        gain = gain if metrics.sample is metrics else f"about {gain}"
        sentence = (
            f"Combine {_join_names(members)}: {gain} more {hits} than {verdict.single} alone."
        )
    is_top_k = _can_meet_budget(metrics.expanded, members)
    goal = _select_goal(metrics, f1, is_top_k=is_top_k) if is_top_k or not metrics.budget else None
    return Recommendation(members, verdict.single, sentence, goal)


def _can_meet_budget(metrics: ComparisonMetrics, names: tuple[str, ...]) -> bool:
    """Return whether the rows that tie for the top score of one of `names` fit in the budget."""
    if not (rankings := metrics.rankings):
        return True
    top_rows = (rankings.rows[rankings.dense_ranks[rankings.names.index(x)] == 0] for x in names)
    counters = ((metrics.found_sets.counter.take(x), np.ones(len(x), bool)) for x in top_rows)
    return any(counter.count(mask) <= metrics.alerts for counter, mask in counters)


def _select_goal(
    metrics: ComparisonMetrics, f1: float, *, is_top_k: bool = False
) -> dict[str, Any] | None:
    """Return the keywords of `combine`, or None if there are too few rows to cross-fit."""
    sets = metrics.found_sets
    masks = [sets.is_positive] + [~sets.is_positive] * metrics.task.has_negatives
    if min(map(sets.counter.drop_groups().count_units, masks)) < FOLD_COUNT:
        return None
    if metrics.task.pools_classes:
        return {}
    if budget := metrics.budget:  # A budget below 1 is read as a fraction.
        return {"budget": budget if budget >= 1 else budget / metrics.total_weight}
    # At a miss cost of 2 / f1 - 1, a lower cost is equivalent to an F1 above `f1`.
    return {} if is_top_k else {"miss_cost": float(f"{2 / max(f1, 1e-6) - 1:.3g}")}


def _compute_label_objectives(metrics: ComparisonMetrics) -> np.ndarray:
    """Return each classifier's F1 at its own threshold; for multiclass, its accuracy."""
    sets = metrics.found_sets
    if metrics.task.pools_classes:
        return sets.true_positives / sets.positives
    return _compute_f1(metrics, sets.true_positives, sets.false_positives)


def _compute_f1(metrics: ComparisonMetrics, true: np.ndarray, false: np.ndarray) -> np.ndarray:
    """Return F1, or 0 for predictions that exceed the budget or are all positive."""
    top_k = true + false
    is_eligible = (top_k < metrics.total_weight) & (top_k <= (metrics.budget or np.inf))
    return is_eligible * 2 * true / (top_k + metrics.positives)


def _find_logical_pair(metrics: ComparisonMetrics, single: int, f1: float) -> list[int]:
    """Return the pair whose union or intersection has the best F1, if its gain is significant."""
    sets, order = metrics.found_sets, metrics.found_sets.indices_by_name
    unions = sets.pair_true_positives, sets.pair_false_positives
    singles = sets.true_positives, sets.false_positives
    intersections = [np.add.outer(x, x) - union for x, union in zip(singles, unions, strict=True)]
    values = np.array([_compute_f1(metrics, *x)[order][:, order] for x in (unions, intersections)])
    is_intersection, *indices = np.unravel_index(values.argmax(), values.shape)
    pair = [order[x] for x in indices]
    first, second, baseline = (
        sets.to_mask(sets.found[x] | sets.false_positive_bits[x]) for x in (*pair, single)
    )
    combined = first & second if is_intersection else first | second
    gains = (combined.astype(np.int8) - baseline) * (2 / f1 * sets.is_positive - 1)
    return pair if _is_significant(sets.counter, gains, len(order) * (len(order) - 1)) else []


def _find_majority_vote(metrics: ComparisonMetrics, single: int) -> list[int]:
    """Return `single` and the two classifiers that best outvote it, if the gain is significant."""
    sets, y_pred = metrics.found_sets, metrics.predictions.y_pred
    ranked = sorted(sets.indices_by_name, key=lambda x: -sets.true_positives[x])
    others = [x for x in ranked if x != single][:MAX_VOTER_CANDIDATES]

    def compute_gains(pair: tuple[int, int]) -> np.ndarray:
        first, second = pair
        is_outvoted = (y_pred[first] == y_pred[second]) & (y_pred[first] >= 0)
        is_correct, was_correct = (sets.to_mask(sets.found[x]) for x in (first, single))
        return (is_correct.view(np.int8) - was_correct.view(np.int8)) * is_outvoted

    if not (pairs := list(combinations(others, 2))):
        return []
    best = max(pairs, key=lambda pair: sets.counter.count(compute_gains(pair)))
    return [single, *best] if _is_significant(sets.counter, compute_gains(best), len(pairs)) else []


def _is_significant(counter: RowCounter, gains: np.ndarray, candidate_count: int) -> bool:
    """Run a one-sided paired z-test of the per-row `gains`, with a Bonferroni correction."""
    difference = counter.estimate_difference(gains.astype(float))
    # One more discordant unit, as heavy as the heaviest, keeps a few from being significant.
    unit = max(difference.max_magnitude, counter.estimate_unit_weight(np.ones(len(gains), bool)))
    z_score = difference.total / (difference.null_variance + unit**2) ** 0.5
    return candidate_count * NormalDist().cdf(-z_score) <= SIGNIFICANCE_LEVEL


def _join_names(names: tuple[str, ...]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}"
