"""Fit a stack of all classifiers: a logistic regression with non-negative coefficients."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import scipy

from mars_mlflow.comparison.metrics import ComparisonMetrics
from mars_mlflow.data.id_lookup import Indices
from mars_mlflow.ensemble.goals import Goal
from mars_mlflow.ensemble.search import EnsembleSearch
from mars_mlflow.ensemble.threshold_search import ThresholdSearch, build_member, fit_normal_scores
from mars_mlflow.ensemble.vote_search import SoftVoteSearch, collect_class_scores
from mars_mlflow.runtime.ensemble.fitted_ensemble import Member, ProbabilityTransformer
from mars_mlflow.runtime.ensemble.pair_rules import WeightedSum
from mars_mlflow.runtime.ensemble.stack import LogRatioTransformer, Stack

_WEIGHT_PENALTY, _INTERCEPT_PENALTY = 1.0, 0.1
"""The precisions of Gaussian priors, which keep a fit on few or separable rows finite."""


class StackSearch(EnsembleSearch):
    """Adds a stack of all members to a search, whose best single classifier is the baseline."""

    _log_ratios: dict[Member, np.ndarray]
    """Each member of the stack to its normalized scores, in the order of the search's rows."""

    def get_scores(self, member: Member, row_indices: Indices) -> np.ndarray:
        if member in self._log_ratios:
            return self._log_ratios[member][row_indices]
        return super().get_scores(member, row_indices)  # type: ignore[safe-super]

    def fit_stack(self, row_indices: Indices) -> Stack:
        """Fit the weights and, if the plan has one, the threshold on `row_indices`."""
        counter, y_true = self.counter.take(row_indices), self.y_true[row_indices]
        # The weights sum to the effective sample size, so that the penalties ignore their scale.
        all_rows = np.ones(len(row_indices), bool)
        sample_weight = counter.apply_weights(all_rows) / counter.estimate_unit_weight(all_rows)
        log_ratios = np.array([x[row_indices] for x in self._log_ratios.values()])
        weights, intercept = fit_logistic_pool(log_ratios, y_true, sample_weight)
        # By descending weight, without the members of weight 0. An ensemble needs one member.
        indices = np.argsort(-weights, kind="stable")[: max(1, np.count_nonzero(weights))]
        first, *others = map(list(self._log_ratios).__getitem__, indices)
        return Stack(first, others=tuple(others), weights=weights[indices], intercept=intercept)

    def _compute_priors(self) -> np.ndarray:
        return np.bincount(self.y_true, self.counter.weights) / self.total_weight


class _BinaryStackSearch(StackSearch, ThresholdSearch):
    def __init__(self, metrics: ComparisonMetrics, costs: Mapping[str, float], goal: Goal) -> None:
        super().__init__(metrics, costs, goal)
        masks = metrics.task.iterate_predicted_positives(metrics.predictions)
        y_pred = dict(zip(metrics.names, masks, strict=True))
        priors, self._log_ratios = self._compute_priors(), {}
        for member in self.members:
            scores = build_member(metrics, member.name, y_pred[member.name])[1].astype(float)
            scores, inner = scores[self.order], None
            if member.input_kind == "scores":  # They may have any scale, and outliers.
                is_present = (scores > -np.inf) | (not member.allows_abstention)
                inner = fit_normal_scores(scores[is_present], self.counter.take(is_present).weights)
            transformer = LogRatioTransformer(priors, inner, member.allows_abstention)
            self._log_ratios[replace(member, transformer=transformer)] = transformer(scores)

    def fit_stack(self, row_indices: Indices) -> Stack:
        stack = super().fit_stack(row_indices)
        all_rows = np.arange(len(self.y_true))
        scores = stack.compute_scores(self.get_scores, all_rows)
        evaluator = replace(
            self._create_evaluator(row_indices),
            normal_scores=[scores.astype(np.float32)],
            hit_values=self.hit_values,
            patterns=row_indices,  # Rows with equal normal scores may differ in their log ratios.
        )
        _, (top_k,) = evaluator.evaluate_candidates(np.zeros((1, 3), int), [WeightedSum(0)])
        return replace(stack, threshold=evaluator.compute_threshold(scores, top_k))


class _MulticlassStackSearch(StackSearch, SoftVoteSearch):
    def __init__(self, metrics: ComparisonMetrics, costs: Mapping[str, float]) -> None:
        self._log_ratios = {}
        super().__init__(metrics, costs, collect_class_scores(metrics, costs))
        priors, all_rows = self._compute_priors(), np.arange(len(self.y_true))
        for member in self.members:
            assert isinstance(member.transformer, ProbabilityTransformer)
            transformer = LogRatioTransformer(priors, member.transformer, member.allows_abstention)
            log_ratios = transformer.to_log_ratios(self.get_scores(member, all_rows))
            self._log_ratios[replace(member, transformer=transformer)] = log_ratios


def create_stack_search(
    metrics: ComparisonMetrics, call_costs: Mapping[str, float], goal: Goal
) -> StackSearch:
    """Return the search for a stack of the classifiers in `call_costs`, whose costs must be 0."""
    if metrics.task.pools_classes:
        return _MulticlassStackSearch(metrics, call_costs)
    return _BinaryStackSearch(metrics, call_costs, goal)


def fit_logistic_pool(
    log_ratios: np.ndarray, y_true: np.ndarray, sample_weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Minimize the log loss, with a ridge penalty towards equal weights that sum to 1.

    Args:
        log_ratios: Shape (members, rows, classes), or (members, rows) for a binary plan.
        y_true: Shape (rows,): class codes, or a mask of the positives.
        sample_weight: Shape (rows,).

    Returns:
        The non-negative weights of the members, and the intercept, as in `Stack`.
    """
    is_binary, member_count = log_ratios.ndim == 2, len(log_ratios)
    log_ratios = np.atleast_3d(log_ratios)
    class_count = log_ratios.shape[2]
    targets = y_true[:, None] == (1 if is_binary else np.arange(class_count))
    counts = [member_count, class_count]
    prior_mean = np.repeat([1 / member_count, 0], counts)
    penalties = np.repeat([_WEIGHT_PENALTY, _INTERCEPT_PENALTY], counts)

    def compute_loss(params: np.ndarray) -> tuple[float, np.ndarray]:
        logits = np.tensordot(params[:member_count], log_ratios, 1) + params[member_count:]
        log_totals = (
            np.logaddexp(0, logits)
            if is_binary
            else scipy.special.logsumexp(logits, axis=1, keepdims=True)
        )
        residuals = (np.exp(logits - log_totals) - targets) * sample_weight[:, None]
        loss = sample_weight @ (log_totals[:, 0] - (logits * targets).sum(axis=1))
        gradient = np.r_[np.tensordot(log_ratios, residuals, 2), residuals.sum(axis=0)]
        offsets = params - prior_mean
        return loss + penalties @ offsets**2 / 2, gradient + penalties * offsets

    bounds = scipy.optimize.Bounds(np.repeat([0, -np.inf], counts))
    params = scipy.optimize.minimize(
        compute_loss, prior_mean, method="L-BFGS-B", jac=True, bounds=bounds, tol=1e-12
    ).x
    return params[:member_count], params[member_count:]
