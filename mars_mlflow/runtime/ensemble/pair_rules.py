"""The rules that combine the scores of two classifiers, for the verdict and for plans.

A binary rule maps two normal scores to one combined score per row, which is then thresholded. A
normal score is the standard normal quantile of a row's rank: 0 at the median, 1.28 at the top 10%.
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

MAX_SCORE, MIN_SCORE = 100.0, -100.0
"""Beyond any normal score, for rows that a rule decides regardless of the threshold."""


def compute_upper_quantile(tail_fraction: float) -> float:
    """Return the normal score that `tail_fraction` of the rows exceed.

    >>> round(compute_upper_quantile(0.1), 2)
    1.28
    """
    if 0 < tail_fraction < 1:
        return -NormalDist().inv_cdf(tail_fraction)
    return MAX_SCORE if tail_fraction <= 0 else MIN_SCORE


class PairRule:
    """Combines the scores `first` and `second`, which may have any common shape."""

    def combine_scores(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def get_call_mask(self, first: np.ndarray) -> np.ndarray:
        """Return a mask of the rows on which the second classifier must be called."""
        return np.ones(len(first), bool)

    @property
    def is_symmetric(self) -> bool:
        return False


@dataclass(frozen=True)
class MaxRule(PairRule):
    """Interleaves the two rankings. A positive `offset` takes fewer rows from the second."""

    offset: float

    def combine_scores(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.maximum(first, second - self.offset)

    @property
    def is_symmetric(self) -> bool:
        return self.offset == 0


@dataclass(frozen=True)
class WeightedSum(PairRule):
    """`weight` is that of the second classifier. A negative one cancels correlated errors."""

    weight: float

    def combine_scores(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return (1 - abs(self.weight)) * first + self.weight * second

    @property
    def is_symmetric(self) -> bool:
        return self.weight == 0.5

    def describe(self, first: str, second: str) -> str:
        """Format the sum for two classifier names.

        >>> WeightedSum(0.25).describe("rf", "nb")
        '75% rf plus 25% nb'
        """
        sign, magnitude = "plus" if self.weight > 0 else "minus", abs(self.weight)
        return f"{1 - magnitude:.0%} {first} {sign} {magnitude:.0%} {second}"


@dataclass(frozen=True)
class Veto(PairRule):
    """Ranks by the first classifier, and excludes the `fraction` that the second ranks lowest."""

    fraction: float

    def combine_scores(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return _fill_where(second < compute_upper_quantile(1 - self.fraction), first, MIN_SCORE)


@dataclass(frozen=True)
class LogicalRule(PairRule):
    """Union (OR) or intersection (AND) of two label-only classifiers. A positive scores above 0."""

    is_intersection: bool

    def combine_scores(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        scores = np.minimum(first, second) if self.is_intersection else np.maximum(first, second)
        return np.where(scores > 0, MAX_SCORE, MIN_SCORE)

    def get_call_mask(self, first: np.ndarray) -> np.ndarray:
        return (first > 0) == self.is_intersection


@dataclass(frozen=True)
class Cascade(PairRule):
    """Applies `inner_rule` where `low <= first < high`. Elsewhere the first classifier decides."""

    inner_rule: PairRule
    low: float
    high: float

    def combine_scores(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        scores = self.inner_rule.combine_scores(first, second)
        scores = _fill_where(first < self.low, scores, MIN_SCORE)
        return _fill_where(first >= self.high, scores, MAX_SCORE)

    def get_call_mask(self, first: np.ndarray) -> np.ndarray:
        return (first >= self.low) & (first < self.high)


@dataclass(frozen=True)
class ConfidenceCascade(PairRule):
    """A multiclass cascade, on probabilities of shape (rows, classes)."""

    inner_rule: PairRule
    min_confidence: float
    """The first classifier decides alone where its highest probability is at least this."""

    def combine_scores(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        inner_scores = self.inner_rule.combine_scores(first, second)
        return np.where(self.get_call_mask(first)[:, None], inner_scores, first)

    def get_call_mask(self, first: np.ndarray) -> np.ndarray:
        return first.max(axis=1) < self.min_confidence


def _fill_where(mask: np.ndarray, scores: np.ndarray, fill_value: float) -> np.ndarray:
    return scores * ~mask + mask * scores.dtype.type(fill_value)  # Faster than np.where.


COARSE_RULES = (
    *map(WeightedSum, (0.5, 0.25)),
    *map(MaxRule, (0, 0.5)),
    Veto(0.15),
    WeightedSum(-0.3),
)
"""The grid for testing whether there is a gain. Simpler rules come first, and win ties."""

FINE_RULES = (
    *COARSE_RULES,
    *map(WeightedSum, (0.4, 0.33, 0.15, -0.15, -0.4)),
    *map(MaxRule, (0.15, 0.3, 0.4, 0.6, 0.75, 0.9, 1.2)),
    *map(Veto, (0.03, 0.07, 0.11, 0.2, 0.3, 0.5, 0.7)),
)
"""The grid for fitting a plan."""

CASCADE_INNER_RULES = (*map(WeightedSum, (1, 0.7, 0.5, 0.3)), MaxRule(0), Veto(0.15), Veto(0.5))
SOFT_VOTE_RULES = (WeightedSum(0.5), WeightedSum(0.3))


def to_probabilities(scores: np.ndarray, are_logits: bool) -> np.ndarray:
    """Normalize `scores` of shape (rows, classes) to sum to 1. Decision values count as logits.

    >>> to_probabilities(np.array([[20, 60, 0]]), are_logits=False).tolist()
    [[0.25, 0.75, 0.0]]
    """
    scores = np.clip(scores, -1e30, 1e30)
    if are_logits:
        scores = np.exp(scores - scores.max(axis=1, keepdims=True))
    totals = np.asfortranarray(scores).sum(axis=1, keepdims=True)  # Same rounding in any layout.
    return np.ascontiguousarray(scores / np.maximum(totals, 1e-30))
