"""The verdict: whether a pair of classifiers has a significant gain over the best single one."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from mars_mlflow.display_text import format_count, format_p_value
from mars_mlflow.metrics.pairing.pair_search import PairSearch, PairSearchResult
from mars_mlflow.metrics.pairing.significance import SIGNIFICANCE_LEVEL

_CURVE_POINT_COUNT = 200
_CURVE_BUDGET_MULTIPLE = 3


@dataclass(frozen=True)
class Verdict:
    """The best pair against the best single classifier, in the top k = `budget` rows.

    For multiclass, `budget` is the number of rows, and `*_found` count correct predictions.
    With weights, all three are sums of weights.
    """

    gain_shown: bool
    budget: float
    single: str
    pair: tuple[str, str]
    rule: str
    """A description of the combination rule that names both members."""
    single_found: float
    pair_found: float
    p_value: float
    """One-sided, adjusted for the selection among `pairs_tried` pairs and all rules."""
    pairs_tried: int
    sentence: str
    curve: pd.DataFrame = field(repr=False, compare=False)
    """Columns `budget`, `single` and `pair`: the recall of each, up to three times the budget."""

    def __str__(self) -> str:
        return self.sentence


def compute_verdict(search: PairSearch, get_auc: Callable[[str], float]) -> Verdict:
    """Select the best single classifier and the best pair and rule, and test the difference."""
    names, result = search.names, search.find_best_pair(get_auc)
    first, second = names[result.first], names[result.second]
    if search.symmetric[result.rule]:
        first, second = sorted([first, second])
    rule = search.describe_rule(result, first, second)
    return Verdict(
        gain_shown=result.p_value <= SIGNIFICANCE_LEVEL,
        budget=search.budget,
        single=names[result.single],
        pair=(min(first, second), max(first, second)),
        rule=rule,
        single_found=result.single_found,
        pair_found=result.pair_found,
        p_value=result.p_value,
        pairs_tried=len(names) * (len(names) - 1) // 2,
        sentence=_format_sentence(search, result, rule),
        curve=_build_recall_curve(search, result),
    )


def _format_sentence(search: PairSearch, result: PairSearchResult, rule: str) -> str:
    outcome = "Significant" if result.p_value <= SIGNIFICANCE_LEVEL else "No significant"
    total = format_count(search.counter.count(search.is_positive))
    if search.is_top_k:
        scope = f"in the top {format_count(search.budget)} by score"
        hits, total = "true positive", f"{total} positives"
    else:
        scope, hits, total = "over all classes", "correct prediction", f"{total} rows"
    p_value = f" ({format_p_value(result.p_value)})" * (result.pair_found > result.single_found)
    return (
        f"{outcome} gain: {scope}, the best combination ({rule}) has "
        f"{format_count(result.pair_found)} {hits}{'s' * (result.pair_found != 1)} out of {total}, "
        f"and the best single classifier ({search.names[result.single]}) has "
        f"{format_count(result.single_found)}{p_value}."
    )


def _build_recall_curve(search: PairSearch, result: PairSearchResult) -> pd.DataFrame:
    counter, all_rows = search.counter, np.ones_like(search.is_positive)
    max_budget = min(counter.count(all_rows), _CURVE_BUDGET_MULTIPLE * search.budget)
    budgets = np.linspace(0, max_budget, _CURVE_POINT_COUNT).astype(type(max_budget))
    budgets, recalls = np.union1d(budgets, [search.budget]), []
    for ranks, is_hit in search.rank_rows(result):
        # The smallest budget that includes each hit, in ascending order.
        hit_ranks = np.sort(ranks[is_hit])
        min_budgets: np.ndarray = hit_ranks + 1
        hits: np.ndarray = np.arange(len(hit_ranks) + 1)
        if counter.weights is not None:
            weights = np.bincount(ranks, counter.weights)
            min_budgets = weights.cumsum()[hit_ranks]
            hits = np.cumulative_sum(weights[hit_ranks], include_initial=True)
        recalls.append(hits[min_budgets.searchsorted(budgets, "right")])
    single, pair = np.array(recalls) / counter.count(search.is_positive)
    return pd.DataFrame({"budget": budgets, "single": single, "pair": pair})
