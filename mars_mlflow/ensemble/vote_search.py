"""Select the members and weights of a multiclass soft vote or majority vote."""

from collections.abc import Iterable, Mapping
from itertools import combinations

import numpy as np

from mars_mlflow.comparison.metrics import ComparisonMetrics
from mars_mlflow.data.id_lookup import Indices
from mars_mlflow.data.predictions import Mask, Scores
from mars_mlflow.data.scores.score_table import ScoreTable
from mars_mlflow.ensemble.goals import AccuracyGoal
from mars_mlflow.ensemble.limits import MAX_VOTER_CANDIDATES
from mars_mlflow.ensemble.search import EnsembleSearch, infer_input_kind
from mars_mlflow.metrics.counting import RowCounter
from mars_mlflow.metrics.ordering import to_sortable_bits
from mars_mlflow.metrics.pairing.candidates import Candidates, screen_candidates
from mars_mlflow.metrics.ranks import argsort_classifiers, compute_canonical_permutation, hash_rows
from mars_mlflow.runtime.ensemble.fitted_ensemble import (
    Ensemble,
    Member,
    ProbabilityTransformer,
    Step,
)
from mars_mlflow.runtime.ensemble.pair_rules import (
    SOFT_VOTE_RULES,
    ConfidenceCascade,
    PairRule,
    WeightedSum,
)

_RULES = (*SOFT_VOTE_RULES, WeightedSum(0.4), WeightedSum(0.2))
_CASCADES = tuple(
    ConfidenceCascade(WeightedSum(weight), min_confidence)
    for weight in (0.5, 0.7, 1)
    for min_confidence in (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 0.999)
)
_SCORE_BATCH_SIZE = 1 << 24
_MAJORITY_WEIGHTS = 1 + 0.01 / 2 ** np.arange(5)
"""Nearly equal and decreasing, so that a tie goes to the class of the earliest member."""


def create_vote_search(metrics: ComparisonMetrics, costs: Mapping[str, float]) -> EnsembleSearch:
    """Return a search of the classifiers in `costs`, which holds their call costs."""
    scores = collect_class_scores(metrics, costs)
    if len(scores) < min(2, len(costs)):
        return _MajorityVoteSearch(metrics, costs, {})
    return SoftVoteSearch(metrics, costs, scores)


def collect_class_scores(
    metrics: ComparisonMetrics, names: Iterable[str]
) -> dict[str, list[Scores]]:
    """Map each of `names` that has usable scores to a column per class."""
    cache, counts = metrics.score_cache, metrics.predictions.abstentions
    abstainers = {name for name, count in zip(metrics.names, counts, strict=True) if count}
    return {
        name: [cache.get_scores(name, label) for label in metrics.classes]
        for name in names
        if name in metrics.scored
        or (
            name in abstainers
            and not any(cache.get_unusable_reason(name, x) for x in metrics.classes)
        )
    }


class SoftVoteSearch(EnsembleSearch):
    """Averages probabilities. A classifier without `scores` contributes its one-hot labels."""

    def __init__(
        self,
        metrics: ComparisonMetrics,
        call_costs: Mapping[str, float],
        scores: Mapping[str, list[Scores]],
    ) -> None:
        predictions, names = metrics.predictions, sorted(call_costs)
        # The code -1 denotes an abstention, or a class that no test row has.
        by_class = {label: code for code, label in enumerate(metrics.classes)}
        codes = np.array([*(by_class.get(x, -1) for x in predictions.classes), -1], np.int32)
        y_pred = codes[[predictions.y_pred[metrics.names.index(name)] for name in names]]
        y_true = codes[predictions.y_true]
        hashes = [
            hash_rows(map(to_sortable_bits, scores.get(name, ())), labels).astype(np.uint32)
            for name, labels in zip(names, y_pred, strict=True)
        ]
        indices = argsort_classifiers(y_true, hashes, predictions.ids)
        names = [names[x] for x in indices]
        self.members = [_build_member(metrics, name, scores.get(name)) for name in names]
        self.call_costs, self.goal = np.array([call_costs[name] for name in names]), AccuracyGoal()
        order = compute_canonical_permutation(y_true, (hashes[x] for x in indices), predictions.ids)
        self.y_true, self.is_positive = y_true[order], np.ones(len(order), bool)
        self._y_pred, self._order = y_pred[indices][:, order], order
        self._tables = {name: ScoreTable(columns) for name, columns in scores.items()}
        self.counter = RowCounter.from_rows(predictions).take(order)
        self._classes = np.arange(len(by_class))
        self._rules: tuple[PairRule, ...] = _RULES + (_CASCADES if self.call_costs.any() else ())
        self._is_correct = np.empty((len(names), len(order)), bool)
        for batch in self._split_batches(np.arange(len(order)), member_count=1):
            for is_correct, member in zip(self._is_correct, self.members, strict=True):
                is_correct[batch] = self.select_rows(self.get_scores(member, batch), batch)

    def get_scores(self, member: Member, row_indices: Indices) -> np.ndarray:
        if member.input_kind == "labels":
            y_pred = self._y_pred[self.members.index(member), row_indices]
            return (y_pred[:, None] == self._classes).astype(np.float32)
        return member.transformer(self._tables[member.name].take(self._order[row_indices]))

    def select_rows(self, decisions: np.ndarray, row_indices: Indices) -> Mask:
        return decisions.argmax(axis=1) == self.y_true[row_indices]

    def list_constants(self, first: Member) -> list[Ensemble]:
        is_majority_class = self._classes == np.bincount(self.y_true, self.counter.weights).argmax()
        return [Ensemble(first, constant_score=is_majority_class * 1.0)]

    def fit_single(self, row_indices: Indices) -> Ensemble:
        return Ensemble(self.members[int(self._evaluate_singles(row_indices).argmax())])

    def add_best_step(self, ensemble: Ensemble, row_indices: Indices) -> Ensemble:
        ensemble_index, costs = len(self.members), np.append(self.call_costs, [0])

        def evaluate_on_sample(subset: Candidates, sample: Indices) -> np.ndarray:
            utilities, indices = np.zeros(len(subset)), set(subset[:, :2].ravel().tolist())
            members = {x: self.members[x] for x in indices - {ensemble_index}}
            for batch in self._split_batches(sample, len(indices)):
                count = self.counter.take(batch).count
                batch_weight = count(self.is_positive[batch])
                votes = {x: self.get_scores(member, batch) for x, member in members.items()}
                votes[ensemble_index] = ensemble.compute_scores(self.get_scores, batch)
                for index, (first, second, rule_index) in enumerate(subset.tolist()):
                    rule = self._rules[rule_index]
                    scores = rule.combine_scores(votes[first], votes[second])
                    correct_count = count(self.select_rows(scores, batch))
                    cost = costs[second] and costs[second] * count(rule.get_call_mask(votes[first]))
                    utilities[index] += correct_count - cost - costs[first] * batch_weight
            return utilities

        candidates = self.list_candidates(
            ensemble, self._rules, lambda: self._evaluate_singles(row_indices)
        )
        candidates = candidates[(candidates[:, 2] < len(_RULES)) | (costs[candidates[:, 1]] > 0)]
        candidates = screen_candidates(
            candidates, row_indices, evaluate_on_sample, len(self._classes)
        )
        best = evaluate_on_sample(candidates, row_indices).argmax()
        first, second, rule = candidates[best].tolist()
        start = ensemble if ensemble.steps else Ensemble(self.members[first])
        return start.add_step(Step(self.members[second], self._rules[rule]))

    def _evaluate_singles(self, row_indices: Indices) -> np.ndarray:
        count = self.counter.take(row_indices).count
        call_costs = self.call_costs * count(self.is_positive[row_indices])
        return count(self._is_correct[:, row_indices]) - call_costs

    def _split_batches(self, row_indices: Indices, member_count: int) -> list[Indices]:
        score_count = len(row_indices) * member_count * len(self._classes)
        return np.array_split(row_indices, score_count // _SCORE_BATCH_SIZE + 1)


class _MajorityVoteSearch(SoftVoteSearch):
    """Adds two members per step, since a majority needs an odd number of voters."""

    members_per_step = 2

    def add_best_step(self, ensemble: Ensemble, row_indices: Indices) -> Ensemble:
        voters = [self.members.index(member) for member in ensemble.members]
        best_first = np.argsort(-self._evaluate_singles(row_indices), kind="stable").tolist()
        eligible = set(self.list_eligible(ensemble.members))
        pairs = combinations([x for x in best_first if x in eligible][:MAX_VOTER_CANDIDATES], 2)
        for index in max(pairs, key=lambda x: self._compute_utility([*voters, *x], row_indices)):
            weights = _MAJORITY_WEIGHTS[: len(ensemble.members) + 1]
            rule = WeightedSum(float(weights[-1] / weights.sum()))
            ensemble = ensemble.add_step(Step(self.members[index], rule))
        return ensemble

    def _compute_utility(self, voters: list[int], row_indices: Indices) -> float:
        y_pred = self._y_pred[voters].take(row_indices, axis=1)
        vote_counts = (y_pred[:, None] == y_pred).sum(axis=1) * (y_pred >= 0)
        majority = np.take_along_axis(y_pred, vote_counts.argmax(axis=0)[None], axis=0)
        count = self.counter.take(row_indices).count
        call_cost = self.call_costs[voters].sum() * count(self.is_positive[row_indices])
        return float(count(majority[0] == self.y_true[row_indices]) - call_cost)


def _build_member(metrics: ComparisonMetrics, name: str, columns: list[Scores] | None) -> Member:
    is_abstention = metrics.predictions.get_abstention_mask(metrics.names.index(name))
    are_logits = any(((column < 0) & ~is_abstention).any() for column in columns or ())
    kind = infer_input_kind(metrics.predictions.scores[name].values()) if columns else "labels"
    has_abstentions = bool(is_abstention.any())
    return Member(name, ProbabilityTransformer(are_logits), kind, allows_abstention=has_abstentions)
