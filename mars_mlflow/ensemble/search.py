"""The interface of the binary and the multiclass search for an ensemble."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mars_mlflow.data.id_lookup import Indices
from mars_mlflow.data.predictions import Mask, Scores
from mars_mlflow.data.scores.conversion import are_probabilities
from mars_mlflow.ensemble.goals import Goal
from mars_mlflow.metrics.counting import RowCounter
from mars_mlflow.metrics.pairing.candidates import Candidates, enumerate_candidates
from mars_mlflow.runtime.ensemble.fitted_ensemble import Ensemble, Member
from mars_mlflow.runtime.ensemble.pair_rules import PairRule

MAX_MEMBERS = 5


@dataclass(frozen=True)
class MemberConstraint:
    """What was decided about the members before the search."""

    required: tuple[str, ...] = ()
    """These are added first, without a significance test."""
    max_count: int = MAX_MEMBERS
    single: str | None = None
    """The baseline, if the verdict has selected it."""
    p_value: float | None = None
    """The verdict's, which then replaces the test of the first step."""


class EnsembleSearch(ABC):
    """Fits ensembles on subsets of a cohort's rows, which it holds in the canonical permutation."""

    members: Sequence[Member]
    """In the order of `argsort_classifiers`."""
    call_costs: np.ndarray
    """Shape (members,): the cost of one call."""
    goal: Goal
    y_true: np.ndarray
    """Shape (rows,): the class codes, by which folds are stratified."""
    is_positive: Mask
    counter: RowCounter
    """Its smallest weight is 1."""
    relative_costs: np.ndarray | None = None
    """Shape (rows,): the miss cost over `goal.miss_cost`, if it varies; 1 for a negative."""
    constraint = MemberConstraint()
    members_per_step = 1

    @cached_property
    def hit_values(self) -> np.ndarray:
        """Shape (rows,): each row's term of the goal's `hits`."""
        if self.relative_costs is None:
            return self.is_positive
        return self.goal.compute_hit_values(self.is_positive, self.relative_costs)

    @cached_property
    def total_weight(self) -> float:
        return self.counter.count(np.ones_like(self.is_positive))

    @abstractmethod
    def get_scores(self, member: Member, row_indices: Indices) -> np.ndarray:
        """Return the normalized scores of `member`, as a `ScoreProvider`."""

    @abstractmethod
    def select_rows(self, decisions: np.ndarray, row_indices: Indices) -> Mask:
        """Return a mask of the predicted positives or, if multiclass, the correct predictions."""

    def compute_decisions(self, ensemble: Ensemble, row_indices: Indices) -> np.ndarray:
        return ensemble.decision_function(self.get_scores, row_indices)

    def select_from_all_rows(self, ensemble: Ensemble) -> Mask:
        all_rows = np.arange(len(self.y_true))
        return self.select_rows(self.compute_decisions(ensemble, all_rows), all_rows)

    def compute_selected_fraction(self, ensemble: Ensemble) -> float:
        return self.counter.count(self.select_from_all_rows(ensemble)) / self.total_weight

    @abstractmethod
    def list_constants(self, first: Member) -> list[Ensemble]:
        """Return the constant predictors that the goal allows."""

    @abstractmethod
    def fit_single(self, row_indices: Indices) -> Ensemble:
        """Return the best single classifier."""

    def tune_threshold(self, single: Ensemble, row_indices: Indices) -> Ensemble:
        """Return `single` with its threshold, if it has one, tuned on `row_indices`."""
        return single

    @abstractmethod
    def add_best_step(self, ensemble: Ensemble, row_indices: Indices) -> Ensemble:
        """Add one step by forward selection. The first step selects both members of the pair."""

    def get_member(self, name: str) -> Member:
        return next(member for member in self.members if member.name == name)

    def list_eligible(self, used: Sequence[Member]) -> list[int]:
        """Return the indices of the unused required members, or else of all unused members."""
        unused = [index for index, x in enumerate(self.members) if x not in used]
        return [x for x in unused if self.members[x].name in self.constraint.required] or unused

    def list_candidates(
        self,
        ensemble: Ensemble,
        rules: Sequence[PairRule],
        evaluate_singles: Callable[[], np.ndarray],
    ) -> Candidates:
        """List the next step's candidates. The index `len(members)` denotes `ensemble`."""
        if ensemble.steps:
            first, seconds = len(self.members), self.list_eligible(ensemble.members)
            return np.array([(first, x, rule) for rule in range(len(rules)) for x in seconds])
        indices = np.array(self.list_eligible(()))
        utilities = evaluate_singles()[indices] if len(indices) > 2 else np.zeros(2)
        candidates = enumerate_candidates(utilities, [rule.is_symmetric for rule in rules])
        candidates[:, :2] = indices[candidates[:, :2]]
        return candidates


def infer_input_kind(columns: Iterable[Scores]) -> str:
    return "probabilities" if all(map(are_probabilities, columns)) else "scores"
