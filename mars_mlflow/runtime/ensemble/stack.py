"""A stack: a logarithmic opinion pool of its members, which gives calibrated probabilities."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .fitted_ensemble import (
    Ensemble,
    Member,
    NormalScoreTransformer,
    ProbabilityTransformer,
    ScoreProvider,
)
from .pair_rules import MAX_SCORE, to_probabilities

_SMOOTHING = 0.01
"""The multiple of a class's prior that is added to its probability, which may be 0."""


@dataclass(frozen=True, eq=False)
class LogRatioTransformer:
    """Maps scores to log likelihood ratios, up to a factor. An abstention favours no class."""

    priors: np.ndarray
    """The fraction of each class; for a binary plan, of the negatives and the positives."""
    inner: NormalScoreTransformer | ProbabilityTransformer | None
    """None for the probabilities or labels of a binary plan."""
    has_abstentions: bool
    """Whether -inf denotes an abstention, and not the lowest score."""

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        values = self.inner(scores) if self.inner else scores.clip(0, 1)
        if scores.ndim == 2:
            return self.to_log_ratios(values)
        if not self.inner:
            negative, positive = self.to_log_ratios(np.column_stack([1 - values, values])).T
            values = positive - negative
        return np.where((scores == -np.inf) & self.has_abstentions, 0, values).astype(float)

    def to_log_ratios(self, probabilities: np.ndarray) -> np.ndarray:
        """Convert `probabilities` of shape (rows, classes)."""
        return np.log(probabilities / self.priors + _SMOOTHING)


@dataclass(frozen=True, eq=False, kw_only=True)
class Stack(Ensemble):
    """Its logits are a weighted sum of its members' log ratios. It has no `steps`."""

    others: tuple[Member, ...]
    weights: np.ndarray
    """Shape (members,), non-negative."""
    intercept: np.ndarray
    """Shape (classes,), or (1,) for a binary plan."""

    @property
    def members(self) -> tuple[Member, ...]:
        return (self.first, *self.others)

    def compute_scores(self, get_scores: ScoreProvider, row_indices: np.ndarray) -> np.ndarray:
        """Return the log odds of the positive class or, if multiclass, the probabilities."""
        logits = self.intercept
        for weight, member in zip(self.weights, self.members, strict=True):
            logits = logits + weight * get_scores(member, row_indices)
        if logits.ndim == 2:
            return to_probabilities(logits, are_logits=True)
        return logits.clip(-MAX_SCORE / 2, MAX_SCORE / 2)

    def to_probabilities(self, decisions: np.ndarray) -> np.ndarray:
        """Convert decision values to shape (rows, classes); if binary, negative and positive."""
        if decisions.ndim == 2:
            return decisions
        log_odds = decisions + self.threshold
        return to_probabilities(np.column_stack([0 * log_odds, log_odds]), are_logits=True)
