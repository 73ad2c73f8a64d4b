"""Select the members, rules and threshold of a binary ensemble."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import scipy

from mars_mlflow.comparison.metrics import ComparisonMetrics
from mars_mlflow.data.id_lookup import Indices
from mars_mlflow.data.predictions import Mask
from mars_mlflow.ensemble.goals import Goal
from mars_mlflow.ensemble.search import EnsembleSearch, infer_input_kind
from mars_mlflow.metrics.counting import RowCounter
from mars_mlflow.metrics.ordering import argsort_rows, to_sortable_bits
from mars_mlflow.metrics.pairing.candidates import Candidates, iterate_blocks, screen_candidates
from mars_mlflow.metrics.ranks import argsort_classifiers, compute_canonical_permutation, hash_rows
from mars_mlflow.runtime.ensemble.fitted_ensemble import (
    Ensemble,
    Member,
    NormalScoreTransformer,
    Step,
    invert_scores,
)
from mars_mlflow.runtime.ensemble.pair_rules import (
    CASCADE_INNER_RULES,
    FINE_RULES,
    MAX_SCORE,
    MIN_SCORE,
    Cascade,
    LogicalRule,
    MaxRule,
    PairRule,
    Veto,
    WeightedSum,
    compute_upper_quantile,
)

_UNREACHABLE_THRESHOLD = MAX_SCORE + 1
_MIN_SCORE_KEY = to_sortable_bits(np.array([MIN_SCORE]))[0] >> 1
_LOGICAL_RULES = (LogicalRule(is_intersection=False), LogicalRule(is_intersection=True))
_SINGLE_RULES = (WeightedSum(0), LogicalRule(is_intersection=True))
"""Applied to a member and itself, these reproduce its scores and its labels."""
# Multiples of the odds of a predicted positive: a cascade's bounds, and the rows for screening.
_UPPER_ODDS_FACTORS, _LOWER_ODDS_FACTORS = (0, 0.3, 0.6, 0.85), (1.15, 1.5, 2, 3, 5, 10, 1e99)
_SCREENING_ODDS_FACTOR = 4
_BIN_STARTS = np.arange(-8_000, 8_001) / 1_000
"""In normal scores."""
_CALL_RATE_SAMPLE_SIZE = 20_000
_MAX_SCORES_PER_ROUND = 1_000_000
"""Fewer than for the verdict, as this search runs once per fold and member."""


@dataclass(frozen=True, eq=False)
class CandidateEvaluator:
    """Evaluates (first, second, rule) candidates on some rows, each at its best threshold."""

    normal_scores: Sequence[np.ndarray]
    """For each member, shape (patterns,). A pattern is a distinct row of scores and hit value."""
    hit_values: np.ndarray
    """Shape (patterns,): a mask of the positives, unless miss costs vary."""
    patterns: Indices
    """Shape (rows,): the pattern of each row."""
    counter: RowCounter
    call_costs: np.ndarray
    goal: Goal
    row_count: float
    """The total weight that these rows represent, which is larger during screening."""

    def take(self, rows: Indices) -> Self:
        """Return the evaluator of a subset of the rows."""
        counter = self.counter.take(rows)
        row_count = counter.count(np.ones(len(rows), bool))
        return replace(self, patterns=self.patterns[rows], counter=counter, row_count=row_count)

    @cached_property
    def merged(self) -> tuple[Indices, RowCounter]:
        """The patterns and their counter, with equal rows merged where that halves their number.

        No threshold separates equal rows, so merging changes no result.
        """
        if 2 * len(self.hit_values) > len(self.patterns):
            return self.patterns, self.counter
        weights = np.bincount(self.patterns, self.counter.weights)
        return np.flatnonzero(weights), RowCounter(weights=weights[weights > 0])

    def select_best(
        self, candidates: Candidates, rules: Sequence[PairRule], positive_rate: float
    ) -> tuple[list[int], int]:
        """Return the best candidate after call costs, and how many `merged` rows it selects."""
        scores, costs = self.normal_scores, self.call_costs
        min_score = _compute_odds_quantile(positive_rate, _SCREENING_ODDS_FACTOR)
        is_informative = np.any([self.hit_values > 0, *(x >= min_score for x in scores)], axis=0)
        screening_rows = np.flatnonzero(is_informative[self.patterns])
        call_rows = slice(_CALL_RATE_SAMPLE_SIZE)
        call_weights = self.counter.take(call_rows).weights

        @cache
        def compute_call_rate(first: int, rule: int) -> float:
            call_mask = rules[rule].get_call_mask(scores[first][self.patterns[call_rows]])
            return float(np.average(call_mask, weights=call_weights))

        def compute_call_costs(subset: Candidates) -> np.ndarray:
            call_rates = [costs[b] and compute_call_rate(a, rule) for a, b, rule in subset.tolist()]
            return costs[subset[:, 0]] + costs[subset[:, 1]] * call_rates

        def evaluate_on_sample(subset: Candidates, sample: Indices) -> np.ndarray:
            row_count = self.row_count * len(sample) / len(screening_rows)
            evaluator = replace(self.take(sample), row_count=row_count)
            utilities, _ = evaluator.evaluate_candidates(subset, rules)
            return utilities - row_count * compute_call_costs(subset)

        candidates = screen_candidates(
            candidates, screening_rows, evaluate_on_sample, cells_per_round=_MAX_SCORES_PER_ROUND
        )
        utilities, top_k = self.evaluate_candidates(candidates, rules)
        best = (utilities - self.row_count * compute_call_costs(candidates)).argmax()
        return candidates[best].tolist(), int(top_k[best])

    def evaluate_candidates(
        self, candidates: Candidates, rules: Sequence[PairRule]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each candidate's maximum utility, and how many `merged` rows it selects there."""
        patterns, counter = self.merged
        members, indices = np.unique(candidates[:, :2], return_inverse=True)
        scores = np.array([self.normal_scores[x].take(patterns) for x in members.tolist()])
        blocks = iterate_blocks(np.column_stack([indices, candidates[:, 2]]), len(patterns))
        hit_values = self.hit_values[patterns]
        results = [
            self._find_best_top_k(
                rules[rule].combine_scores(scores[first], scores[second]), hit_values, counter
            )
            for first, second, rule in blocks
        ]
        utilities, top_k = map(np.concatenate, zip(*results, strict=True))
        return utilities, top_k

    def compute_threshold(self, scores: np.ndarray, top_k: int) -> float:
        """Return the midpoint between the k-th highest of the patterns' `scores` and the next."""
        if not top_k:
            return _UNREACHABLE_THRESHOLD
        descending = np.append(np.sort(scores[self.merged[0]])[::-1], [MIN_SCORE])
        return (float(descending[top_k - 1]) + float(descending[top_k])) / 2

    def _find_best_top_k(
        self, scores: np.ndarray, hit_values: np.ndarray, counter: RowCounter
    ) -> tuple[np.ndarray, np.ndarray]:
        max_top_k = self.goal.get_max_top_k(self.row_count)
        max_k = int(min(len(hit_values), max_top_k))  # No weight is below 1.
        keys = to_sortable_bits(scores) & ~1
        top_k: np.ndarray = np.arange(max_k + 1)
        if counter.weights is None and hit_values.dtype == bool:
            # With the label in the last bit, a sort replaces a much slower argsort.
            keys |= hit_values
            if 2 * max_k < len(hit_values):
                keys = np.partition(keys, -max_k - 1, axis=1)[:, -max_k - 1 :]
            keys = np.sort(keys, axis=1)[:, ::-1][:, : max_k + 1]
            hits = _compute_prefix_sums(keys[:, :max_k] & 1)
        else:
            order = argsort_rows(~keys)[:, : max_k + 1]
            keys = np.take_along_axis(keys, order, axis=1)
            hits = _compute_prefix_sums(counter.apply_weights(hit_values)[order[:, :max_k]])
            if counter.weights is not None:
                top_k = _compute_prefix_sums(counter.weights[order[:, :max_k]])
        utilities = self.goal.compute_utility(hits, top_k, self.row_count)
        if counter.weights is not None:
            utilities[top_k > max_top_k] = -np.inf
        # No threshold separates tied rows, or includes a row that the rule has excluded.
        score_keys = keys >> 1
        is_infeasible = score_keys[:, :max_k] == _MIN_SCORE_KEY
        is_infeasible[:, : score_keys.shape[1] - 1] |= score_keys[:, :-1] == score_keys[:, 1:]
        utilities[:, 1:][is_infeasible] = -np.inf
        return utilities.max(axis=1), utilities.argmax(axis=1)


def _compute_prefix_sums(values: np.ndarray) -> np.ndarray:
    """Return the cumulative sums along axis 1, starting with 0."""
    sums = np.zeros((len(values), values.shape[1] + 1), values.dtype)
    np.cumsum(values, axis=1, out=sums[:, 1:])
    return sums


class ThresholdSearch(EnsembleSearch):
    """Searches the classifiers in `call_costs`. One without scores contributes its 0/1 labels."""

    def __init__(
        self, metrics: ComparisonMetrics, call_costs: Mapping[str, float], goal: Goal
    ) -> None:
        masks = metrics.task.iterate_predicted_positives(metrics.predictions)
        y_pred = dict(zip(metrics.names, masks, strict=True))
        members, normal_scores, self._own_thresholds = [], [], {}
        for name in sorted(call_costs):
            member, scores = build_member(metrics, name, y_pred[name])
            if scores.min() < scores.max():
                members.append(member)
                normal_scores.append(_transform_in_order(member.transformer, scores))
                self._own_thresholds[member] = _find_own_threshold(normal_scores[-1], y_pred[name])
        is_positive, ids = metrics.found_sets.is_positive, metrics.predictions.ids
        indices = argsort_classifiers(is_positive, list(map(to_sortable_bits, normal_scores)), ids)
        members, normal_scores = [members[x] for x in indices], [normal_scores[x] for x in indices]
        self.members, self.goal = members, goal
        self.call_costs = np.array([call_costs[member.name] for member in members])
        self.order = order = compute_canonical_permutation(
            is_positive, map(to_sortable_bits, normal_scores), ids
        )
        self.y_true = self.is_positive = is_positive[order]
        self.counter = RowCounter.from_rows(metrics.predictions).take(order)
        if (row_costs := metrics.predictions.test_set.miss_cost) is not None:
            self.relative_costs = np.where(is_positive, row_costs / goal.miss_cost, 1)[order]
        self._is_label_only = np.array([member.input_kind == "labels" for member in members])
        hashes = hash_rows(
            (to_sortable_bits(x)[order] for x in normal_scores), pd.factorize(self.hit_values)[0]
        )
        patterns, distinct_hashes = pd.factorize(hashes)
        rows = np.empty(len(distinct_hashes), np.intp)
        rows[patterns] = np.arange(len(patterns))
        self._evaluator = CandidateEvaluator(
            [x[order[rows]] for x in normal_scores],
            self.hit_values[rows],
            patterns,
            self.counter,
            self.call_costs,
            goal,
            self.total_weight,
        )
        self._pattern_scores: WeakKeyDictionary[Ensemble, np.ndarray] = WeakKeyDictionary()

    def get_scores(self, member: Member, row_indices: Indices) -> np.ndarray:
        return self._get_pattern_scores(Ensemble(member))[self._evaluator.patterns[row_indices]]

    def select_rows(self, decisions: np.ndarray, row_indices: Indices) -> Mask:
        return decisions > 0

    def list_constants(self, first: Member) -> list[Ensemble]:
        row_count, thresholds = self.total_weight, [_UNREACHABLE_THRESHOLD]
        hits = self.counter.count(self.hit_values)
        utility = self.goal.compute_utility(hits, np.array(row_count), row_count)
        if self.goal.get_max_top_k(row_count) >= round(row_count) and utility > -np.inf:
            thresholds.insert(0, MIN_SCORE)
        return [Ensemble(first, threshold=x, constant_score=0.0) for x in thresholds]

    def compute_decisions(self, ensemble: Ensemble, row_indices: Indices) -> np.ndarray:
        if (scores := self._pattern_scores.get(ensemble)) is None:
            return super().compute_decisions(ensemble, row_indices)
        return scores[self._evaluator.patterns[row_indices]].astype(float) - ensemble.threshold

    def fit_single(self, row_indices: Indices) -> Ensemble:
        utilities, _ = self._evaluate_singles(self._create_evaluator(row_indices))
        return self.tune_threshold(Ensemble(self.members[int(utilities.argmax())]), row_indices)

    def tune_threshold(self, single: Ensemble, row_indices: Indices) -> Ensemble:
        evaluator = self._create_evaluator(row_indices)
        _, (top_k,) = self._evaluate_singles(evaluator, self.members.index(single.first))
        scores = self._get_pattern_scores(single)
        return replace(single, threshold=evaluator.compute_threshold(scores, top_k))

    def add_best_step(self, ensemble: Ensemble, row_indices: Indices) -> Ensemble:
        evaluator = self._create_evaluator(row_indices)
        costs, is_label_only, transformer = self.call_costs, self._is_label_only, None
        (patterns, counter), scores = evaluator.merged, self._get_pattern_scores(ensemble)
        positives = evaluator.counter.count(self.is_positive[row_indices])
        top_k = max(counter.count(scores[patterns] > ensemble.threshold), positives / 4)
        positive_rate = top_k / evaluator.row_count
        cascades = _build_cascades(positive_rate) if costs.any() else []
        rules = [*FINE_RULES, *_LOGICAL_RULES, *cascades]
        candidates = self.list_candidates(
            ensemble, rules, lambda: self._evaluate_singles(evaluator)[0]
        )
        if ensemble.steps:  # The ensemble joins as one more classifier, whose cost is sunk.
            transformer = fit_normal_scores(scores[patterns], counter.weights)
            costs = np.append(costs, [0])
            normal_scores = [*evaluator.normal_scores, _transform_in_order(transformer, scores)]
            evaluator = replace(evaluator, normal_scores=normal_scores, call_costs=costs)
            only_labels = all(member.input_kind == "labels" for member in ensemble.members)
            is_label_only = np.append(is_label_only, only_labels)

        def select_best(candidates: Candidates) -> tuple[list[int], int]:
            is_applicable = _is_applicable(candidates, rules, is_label_only, costs)
            return evaluator.select_best(candidates[is_applicable], rules, positive_rate)

        best, top_k = select_best(candidates)
        if not ensemble.steps:  # The grid may miss the pair's own thresholds.
            pair_candidates = [best]
            for first, second in best[:2], best[1::-1]:
                thresholds = (self._own_thresholds[self.members[x]] for x in (first, second))
                for own_rule in _build_own_threshold_rules(*thresholds):
                    pair_candidates.append([first, second, len(rules)])
                    rules.append(own_rule)
            best, top_k = select_best(np.array(pair_candidates))
        first, second, rule = best[0], best[1], rules[best[2]]
        inputs = evaluator.normal_scores[first], evaluator.normal_scores[second]
        threshold = evaluator.compute_threshold(rule.combine_scores(*inputs), top_k)
        rule = _narrow_band(rule, threshold) if costs[second] else rule
        start = ensemble if ensemble.steps else Ensemble(self.members[first])
        step = Step(self.members[second], rule, transformer)
        extended = replace(start.add_step(step), threshold=threshold)
        self._pattern_scores[extended] = rule.combine_scores(*inputs)
        return extended

    def _get_pattern_scores(self, ensemble: Ensemble) -> np.ndarray:
        """Return the scores of a single member, or of a result of `add_best_step`."""
        if ensemble.steps:
            return self._pattern_scores[ensemble]
        return self._evaluator.normal_scores[self.members.index(ensemble.first)]

    def _create_evaluator(self, row_indices: Indices) -> CandidateEvaluator:
        return replace(self._evaluator, goal=self.goal).take(row_indices)

    def _evaluate_singles(
        self, evaluator: CandidateEvaluator, member_index: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Evaluate the member at `member_index` alone, or by default each member."""
        indices = np.arange(len(self.members)) if member_index is None else np.array([member_index])
        candidates = np.column_stack([indices, indices, self._is_label_only[indices]])
        utilities, top_k = evaluator.evaluate_candidates(candidates, _SINGLE_RULES)
        return utilities - self.call_costs[indices] * evaluator.row_count, top_k


def build_member(metrics: ComparisonMetrics, name: str, y_pred: Mask) -> tuple[Member, np.ndarray]:
    """Return the member, and its raw scores for the positive class."""
    weights = metrics.predictions.test_set.weights
    if name not in metrics.scored:
        return Member(name, fit_normal_scores(y_pred, weights), "labels"), y_pred
    scored_class = metrics.score_cache.get_source_class(name, str(metrics.positive))
    scores = metrics.predictions.scores[name][scored_class]
    input_kind = infer_input_kind([scores])
    if is_reversed := scored_class != metrics.positive:
        scores = invert_scores(scores, input_kind)
    is_abstention = metrics.predictions.get_abstention_mask(metrics.names.index(name))
    scores = np.where(is_abstention, -np.inf, scores)
    min_positive = float(scores.min(where=y_pred, initial=np.inf))
    transformer = fit_normal_scores(scores, weights, min_positive)
    has_abstentions = bool(is_abstention.any())
    return Member(name, transformer, input_kind, scored_class, is_reversed, has_abstentions), scores


def _transform_in_order(transformer: Callable[..., np.ndarray], scores: np.ndarray) -> np.ndarray:
    """Return `transformer(scores)`, whose binary search is much faster on sorted `scores`."""
    order = argsort_rows(to_sortable_bits(scores.clip(-1e38, 1e38)))
    normal_scores = np.empty(len(scores), np.float32)
    normal_scores[order] = transformer(scores[order])
    return normal_scores


def _find_own_threshold(normal_scores: np.ndarray, y_pred: Mask) -> float:
    """Return the normal score that separates a member's predicted positives from lower rows."""
    lowest = normal_scores.min(where=y_pred, initial=normal_scores.max())
    return float(lowest + normal_scores.max(where=normal_scores < lowest, initial=MIN_SCORE)) / 2


def _build_own_threshold_rules(first: float, second: float) -> list[PairRule]:
    """Return the union and the intersection of two members at these thresholds."""
    union, intersection = MaxRule(second - first), Veto(float(scipy.special.ndtr(second)))
    return [union, intersection, _narrow_band(union, first), _narrow_band(intersection, first)]


def _compute_odds_quantile(rate: float, factor: float) -> float:
    """Return the normal score that is exceeded at `factor` times the odds of `rate`."""
    return compute_upper_quantile(rate * factor / (rate * factor + max(1 - rate, 1e-9)))


def _build_cascades(positive_rate: float) -> list[PairRule]:
    lower_bounds = [_compute_odds_quantile(positive_rate, x) for x in _LOWER_ODDS_FACTORS]
    upper_bounds = [_compute_odds_quantile(positive_rate, x) for x in _UPPER_ODDS_FACTORS]
    return [Cascade(*parts) for parts in product(CASCADE_INNER_RULES, lower_bounds, upper_bounds)]


def _narrow_band(rule: PairRule, threshold: float) -> PairRule:
    """Return `rule` without the calls that cannot change a decision at `threshold`."""
    match rule:
        case MaxRule() | Veto():
            return _narrow_band(Cascade(rule, MIN_SCORE, MAX_SCORE), threshold)
        case Cascade(MaxRule(), low, high):
            return replace(rule, high=max(low, min(high, threshold)))
        case Cascade(Veto(), low, high):
            return replace(rule, low=min(high, max(low, threshold)))
    return rule


def _is_applicable(
    candidates: Candidates, rules: Sequence[PairRule], is_label_only: Mask, call_costs: np.ndarray
) -> Mask:
    """Use logical rules for label-only pairs, and cascades only to skip the costlier member."""
    first, second, rule = candidates.T
    is_logical = np.array([isinstance(x, LogicalRule) for x in rules])
    is_cascade = np.array([isinstance(x, Cascade) for x in rules])
    is_second_costlier = (call_costs[second] > 0) & (call_costs[second] >= call_costs[first])
    matches_inputs = is_logical[rule] == (is_label_only[first] & is_label_only[second])
    return matches_inputs & (is_second_costlier | ~is_cascade[rule])


def fit_normal_scores(
    scores: np.ndarray, weights: np.ndarray | None = None, min_positive: float = np.inf
) -> NormalScoreTransformer:
    """Fit a quantile transform. Nearly equal ranks share a bin, which keeps a plan small.

    A bin starts at `min_positive`, so that a classifier's own threshold remains a candidate.

    >>> fit_normal_scores(np.array([0.12, 0.12, 0.87, 0.8811])).bin_edges.tolist()
    [0.5, 0.876]
    """
    values, counts = np.unique(np.asarray(scores, float), return_counts=True)
    if weights is not None:
        counts = np.add.reduceat(weights[scores.argsort()], counts.cumsum() - counts)
    quantiles = scipy.special.ndtr(_BIN_STARTS)
    starts = np.append(
        _compute_midranks(counts).searchsorted(quantiles), values.searchsorted(min_positive)
    )
    starts = np.union1d([0], starts[starts < len(values)])
    below, above = (np.nan_to_num(values[starts[1:] - offset]) for offset in (1, 0))
    midranks = _compute_midranks(np.add.reduceat(counts, starts))
    normal_scores = scipy.special.ndtri(midranks).astype(np.float32)
    return NormalScoreTransformer(_choose_short_edges(below, above), normal_scores)


def _compute_midranks(counts: np.ndarray) -> np.ndarray:
    """Return the midrank of each group of tied rows, as a fraction of all rows."""
    return (counts.cumsum() - counts / 2) / counts.sum()


def _choose_short_edges(below: np.ndarray, above: np.ndarray) -> np.ndarray:
    """Return edges near the midpoints with few digits, so that the rule's text is exact."""
    middle, tolerance = below / 2 + above / 2, above / 4 - below / 4
    edges = np.where(middle > below, middle, above)
    with np.errstate(over="ignore"):
        for decimals in range(15, -1, -1):
            rounded = middle.round(decimals)
            is_valid = (abs(rounded - middle) < tolerance) & (rounded > below)
            edges = np.where(is_valid, rounded, edges)
    return edges
