"""The fitted ensemble of a plan, which maps each row's member scores to a decision."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .pair_rules import PairRule, to_probabilities

ScoreProvider = Callable[["Member", np.ndarray], np.ndarray]
"""Returns a member's normalized scores for an array of row indices."""


@dataclass(frozen=True, eq=False)
class NormalScoreTransformer:
    """A binned quantile transform to the standard normal, fitted on the plan's rows."""

    bin_edges: np.ndarray
    normal_scores: np.ndarray
    """One more than `bin_edges`. A score at an edge belongs to the upper bin."""

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        bins = self.bin_edges.searchsorted(scores, "right")
        return np.asarray(self.normal_scores, np.float32)[bins]

    def find_min_score(self, normal_score: float) -> float:
        """Return the lowest raw score that reaches `normal_score`: -inf if all do, inf if none."""
        edges = np.r_[-np.inf, self.bin_edges, np.inf]
        return float(edges[self.normal_scores.searchsorted(normal_score)])


@dataclass(frozen=True)
class ProbabilityTransformer:
    """Maps multiclass scores to class probabilities, which are all 0 for an abstention."""

    from_logits: bool

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        is_present = scores.max(axis=1, keepdims=True) > -np.inf
        return to_probabilities(np.where(is_present, scores, 0), self.from_logits) * is_present


@dataclass(frozen=True, eq=False)
class Member:
    name: str
    transformer: Callable[[np.ndarray], np.ndarray]
    input_kind: str
    """`labels` (1 for the predicted class, else 0), `probabilities`, or any other `scores`."""
    scored_class: str | None = None
    """The class whose scores were compared: the positive one, or the other of two classes."""
    is_reversed: bool = False
    """Whether `scored_class` is the negative class."""
    allows_abstention: bool = False

    def normalize_scores(self, scores: np.ndarray) -> np.ndarray:
        """Validate and transform raw `scores`. NaN denotes an abstention, and ranks last."""
        scores = np.asarray(scores, float)
        is_missing = np.isnan(scores)
        if is_missing.any() and not self.allows_abstention:
            raise ValueError(
                f"scores[{self.name!r}] contains NaN, but this classifier had no abstentions when "
                "the plan was fitted."
            )
        # Scores on another scale would silently give wrong decisions.
        in_range = {"labels": np.isin(scores, (0, 1)), "probabilities": abs(scores - 0.5) < 0.501}
        if len(invalid_scores := scores[~(is_missing | in_range.get(self.input_kind, True))]):
            raise ValueError(
                f"scores[{self.name!r}] must be in [0, 1], as the plan was fitted on "
                f"{self.input_kind}; got {invalid_scores[0]:g}. Use the scale that was compared."
            )
        return self.transformer(np.where(is_missing, -np.inf, scores))


@dataclass(frozen=True, eq=False)
class Step:
    """Applies `rule` to the combined score of the earlier members and the score of `member`."""

    member: Member
    rule: PairRule
    transformer: NormalScoreTransformer | None = None
    """Maps the combined score of the previous step back to a normal score."""


@dataclass(frozen=True, eq=False)
class Ensemble:
    first: Member
    steps: tuple[Step, ...] = ()
    threshold: float = 0.0
    """A combined score above it is a predicted positive. Unused in a multiclass ensemble."""
    constant_score: float | np.ndarray | None = None
    """The combined score of every row, in an ensemble that calls no member."""

    @property
    def members(self) -> tuple[Member, ...]:
        return (self.first, *(step.member for step in self.steps))

    def add_step(self, step: Step) -> Ensemble:
        """Return a copy with `step` appended and the default threshold."""
        return Ensemble(self.first, (*self.steps, step))

    def compute_scores(self, get_scores: ScoreProvider, row_indices: np.ndarray) -> np.ndarray:
        """Return shape (rows,) or (rows, classes), calling each member only where it is needed."""
        if self.constant_score is not None:
            return np.full((len(row_indices), *np.shape(self.constant_score)), self.constant_score)
        scores = get_scores(self.first, row_indices)
        for step in self.steps:
            scores = step.transformer(scores) if step.transformer else scores
            call_mask, second = step.rule.get_call_mask(scores), np.zeros_like(scores)
            if call_mask.any():
                second[call_mask] = get_scores(step.member, row_indices[call_mask])
            scores = step.rule.combine_scores(scores, second)
        return scores

    def decision_function(self, get_scores: ScoreProvider, row_indices: np.ndarray) -> np.ndarray:
        return self.compute_scores(get_scores, row_indices).astype(float) - self.threshold


def to_class_indices(decisions: np.ndarray) -> np.ndarray:
    """Convert decision values to class indices: 1 for a binary positive, else the argmax."""
    return decisions.argmax(axis=1) if decisions.ndim == 2 else (decisions > 0).astype(int)


def invert_scores(scores: np.ndarray, input_kind: str) -> np.ndarray:
    """Convert the scores of one of two classes to those of the other."""
    return 1 - scores if input_kind == "probabilities" else -scores
