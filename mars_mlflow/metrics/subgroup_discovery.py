"""Subgroup discovery: the one or two conditions under which hits are significantly enriched.

Each rule has a prior weight and the likelihood ratio of its 2 x 2 table (G-test). The test
statistic is the mixture likelihood ratio, their weighted sum, and a permutation test of it accounts
for the whole search. Unlike the maximum, the mixture gains power from neighbouring thresholds that
agree.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from mars_mlflow.data.predictions import Mask
from mars_mlflow.metrics.binomial import Floats
from mars_mlflow.metrics.bitsets import Counts

_PERMUTATION_COUNT = 199
_MAX_PERMUTATION_FLOPS = 2e8
"""Multiplications per permutation. Above it, only the stricter Markov bound is used."""
_MIN_LOG_RATIO = 2
"""Rules below it are omitted from the mixture, so each permutation evaluates only a few."""


class LogLikelihoodRatio:
    """Half the G statistic, for a hit rate that is higher inside a rule than outside."""

    def __init__(self, is_hit: Mask) -> None:
        self.row_count, self.hit_count = len(is_hit), int(is_hit.sum())
        counts = np.arange(self.row_count + 1)
        self._x_log_x = counts * np.log(np.maximum(counts, 1))

    def __call__(self, covered: Counts, hits: Counts) -> Floats:
        """Evaluate rules with `hits` among `covered` rows. A lower rate inside gives 0."""
        x_log_x, uncovered = self._x_log_x, self.row_count - covered
        cells = (
            x_log_x[hits]
            + x_log_x[covered - hits]
            + x_log_x[self.hit_count - hits]
            + x_log_x[uncovered - self.hit_count + hits]
        )
        margins = (
            x_log_x[covered]
            + x_log_x[uncovered]
            + x_log_x[self.hit_count]
            + x_log_x[self.row_count - self.hit_count]
            - x_log_x[self.row_count]
        )
        return np.where(hits * self.row_count > covered * self.hit_count, cells - margins, 0)

    def find_min_hits(self, covered: Counts, min_log_ratio: float) -> Counts:
        """Bisect for the hit count that reaches `min_log_ratio`; an infeasible one if none does."""
        low = covered * self.hit_count // self.row_count
        high = np.minimum(covered, self.hit_count) + 1
        while (high - low > 1).any():
            middle = (low + high) // 2
            is_enough = (self(covered, middle) >= min_log_ratio) & (high - low > 1)
            low, high = np.where(is_enough, low, middle), np.where(is_enough, middle, high)
        return high


def thin_weighted_rows(
    rows: np.ndarray, sample_weight: np.ndarray, is_hit: Mask
) -> tuple[np.ndarray, Floats]:
    """Subsample the light `rows` in proportion to their weight, so that few weights differ.

    Hits and non-hits are sampled at separate rates, which preserves every odds ratio. Each keeps
    about its effective sample size.

    Returns:
        The sampled rows, and the weight that each row has if it is sampled.
    """
    weights = sample_weight.astype(float)
    for stratum in is_hit, ~is_hit:
        if stratum.any():
            weights[stratum] = weights[stratum].clip(min=_compute_kish_weight(weights[stratum]))
    thresholds = np.random.default_rng(0).random(len(rows)) * weights[rows]
    return rows[thresholds < sample_weight[rows]], weights


def compute_log_ratio(is_covered: Mask, is_hit: Mask, sample_weight: np.ndarray | None) -> float:
    """Return one rule's `LogLikelihoodRatio`, at the effective sizes of the hits and non-hits.

    >>> is_hit = np.arange(20) < 10
    >>> [round(compute_log_ratio(is_hit, is_hit, x), 1) for x in (None, 1.0 + 49 * is_hit)]
    [13.9, 13.9]
    """
    weights = np.ones(len(is_hit)) if sample_weight is None else sample_weight
    sides = is_covered, ~is_covered
    table = np.array([[weights[x & side].sum() for side in sides] for x in (is_hit, ~is_hit)])
    if table[0, 0] * table[1, 1] <= table[0, 1] * table[1, 0]:
        return 0.0
    for cells, stratum in zip(table, (is_hit, ~is_hit), strict=True):
        # The variance of the coverage depends most on the weights of its rarer side.
        inside, outside = (_compute_kish_weight(weights[stratum & side]) for side in sides)
        sandwich_weight = (inside * cells[1] + outside * cells[0]) / cells.sum()
        cells /= max(sandwich_weight, _compute_kish_weight(weights[stratum]))
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    is_observed = table > 0
    return float(table[is_observed] @ np.log(table[is_observed] / expected[is_observed]))


def _compute_kish_weight(weights: np.ndarray) -> float:
    return float(weights @ weights / weights.sum()) if len(weights) else 0.0


def find_best_rule(
    condition_masks: Mask,
    weights: Floats,
    columns: np.ndarray,
    is_hit: Mask,
    *,
    alpha: float,
    min_rows: int,
    is_screened: bool,
    adjust_log_ratio: Callable[[tuple[int, ...], float], float] = lambda rule, evidence: evidence,
) -> tuple[int, ...]:
    """Return the indices of the best rule's conditions, or () if it is not significant.

    Args:
        condition_masks: Shape (rows, conditions).
        weights: Shape (conditions,): prior weights, with a sum of at most 1.
        columns: Shape (conditions,): the code of each condition's column.
        is_hit: Shape (rows,).
        alpha: The significance level of the whole search.
        min_rows: The minimum support of a rule.
        is_screened: The conditions were selected using `is_hit`, which invalidates permutations.
        adjust_log_ratio: Reduces a rule's log-likelihood ratio for groups and sample weights.

    >>> rows = np.arange(200)
    >>> masks = np.column_stack([rows % 2 == 0, rows < 100, rows % 3 == 0])
    >>> options = {"alpha": 0.05, "min_rows": 10, "is_screened": False}
    >>> find_best_rule(masks, np.full(3, 1 / 3), np.arange(3), masks[:, :2].all(1), **options)
    (0, 1)
    """
    table = condition_masks.astype(np.float32)  # Counts by matrix products, exact below 2**24 rows.
    log_ratio, covered = LogLikelihoodRatio(is_hit), _count_cooccurrences(table).astype(np.int64)
    priors = _compute_rule_priors(weights, covered, min_rows).ravel()
    sizes, size_indices = np.unique(covered.ravel(), return_inverse=True)
    min_hits = np.where(
        priors > 0, log_ratio.find_min_hits(sizes, _MIN_LOG_RATIO)[size_indices], np.inf
    )
    min_hits = min_hits.astype(np.float32)

    def find_candidate_rules(hit_rows: np.ndarray) -> tuple[np.ndarray, Floats]:
        """Return the flat indices and log ratios of the rules that reach `_MIN_LOG_RATIO`."""
        hits = _count_cooccurrences(table[hit_rows]).ravel()
        rules = np.flatnonzero(hits >= min_hits)
        return rules, log_ratio(covered.take(rules), hits[rules].astype(np.int64))

    def sample_null_statistics() -> Iterator[float]:
        rng = np.random.default_rng(0)
        while True:
            rules, ratios = find_candidate_rules(
                rng.choice(len(table), log_ratio.hit_count, replace=False)
            )
            yield _compute_log_mixture(ratios, priors[rules])

    rules, ratios = find_candidate_rules(is_hit)
    if not len(rules):
        return ()
    first, second = np.divmod(rules, len(weights))
    best = _select_best_rule(ratios + np.log(priors[rules]), columns[first], columns[second])
    rule = tuple(sorted({int(first[best]), int(second[best])}))
    statistic = _compute_log_mixture(
        ratios * adjust_log_ratio(rule, ratios[best]) / ratios[best], priors[rules]
    )
    # Markov's inequality: under the null, P(likelihood ratio >= r) <= 1 / r.
    if statistic >= -math.log(alpha):
        return rule
    if is_screened or log_ratio.hit_count * len(weights) ** 2 > _MAX_PERMUTATION_FLOPS:
        return ()
    return rule if _is_significant(statistic, sample_null_statistics(), alpha) else ()


def _count_cooccurrences(table: np.ndarray) -> np.ndarray:
    """Count the rows that satisfy both conditions, shape (conditions, conditions)."""
    return table.T @ table


def _compute_rule_priors(weights: Floats, covered: Counts, min_rows: int) -> Floats:
    """Give half of the prior to single conditions (diagonal), half to pairs (upper triangle).

    A pair that covers nearly the same rows as one of its conditions is down-weighted.
    """
    single_support = covered.diagonal()
    removed_fraction = 1 - covered / np.maximum(np.minimum.outer(single_support, single_support), 1)
    uniform = np.triu(np.outer(weights, weights) * (covered >= min_rows), 1)
    pairs = uniform * np.minimum(1, 2 * removed_fraction)
    pairs *= uniform.sum() / (pairs.sum() or 1)
    return pairs + np.diag(weights / 2 * (single_support >= min_rows))


def _select_best_rule(scores: Floats, first: np.ndarray, second: np.ndarray) -> int:
    """Return the best rule of the column pair with the highest marginal likelihood."""
    columns = first * (second.max() + 1) + second
    best_columns = np.bincount(columns, np.exp(scores - scores.max())).argmax()
    return int(np.where(columns == best_columns, scores, -np.inf).argmax())


def _compute_log_mixture(ratios: Floats, priors: Floats) -> float:
    if not len(ratios):
        return -math.inf
    return float(ratios.max() + math.log(np.exp(ratios - ratios.max()) @ priors))


def _is_significant(statistic: float, null_statistics: Iterator[float], alpha: float) -> bool:
    """Run a permutation test that stops as soon as significance is impossible."""
    remaining_exceedances = int(alpha * (_PERMUTATION_COUNT + 1) + 1e-9) - 1
    for _ in range(_PERMUTATION_COUNT):
        remaining_exceedances -= next(null_statistics) >= statistic - 1e-9
        if remaining_exceedances < 0:
            return False
    return True
