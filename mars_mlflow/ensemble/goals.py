"""The objectives of a plan. Utility is in units of one false positive, as call costs are."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Self

import numpy as np

from mars_mlflow.comparison.equal_alerts import resolve_alert_count
from mars_mlflow.comparison.metrics import ComparisonMetrics
from mars_mlflow.data.miss_cost import resolve_miss_costs
from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.metrics.counting import RowCounter

PRECISION_Z_SCORES = (1.645, 2.326, 3.09)
"""One-sided margins from 95% up: the lowest threshold that passes would often fail on new rows."""
_SHORTFALL_PENALTY = 3
_MAX_COST = 1e100
"""Its square must be finite."""


class Goal(ABC):
    """Scores a prediction by `top_k`, its predicted positives, and `hits`, its true positives.

    Both are sums of weights, as is `row_count`. `hits` sums `compute_hit_values`.
    """

    miss_cost: float = 1
    false_positive_cost = 0

    def compute_hit_values(self, is_positive: np.ndarray, relative_costs: np.ndarray) -> np.ndarray:
        """Return each row's term of `hits`, given its miss cost as a multiple of `miss_cost`."""
        return is_positive * (self.miss_cost * relative_costs + 1) / (self.miss_cost + 1)

    def compute_utility(self, hits: np.ndarray, top_k: np.ndarray, row_count: float) -> np.ndarray:
        """Return the objective to maximize over thresholds; -inf marks an infeasible one."""
        return hits

    def compute_realized_utility(self, hits: float, top_k: float) -> float:
        """Return the utility of out-of-fold predictions."""
        return hits

    def compute_row_utilities(self, hit_values: np.ndarray, counter: RowCounter) -> np.ndarray:
        """Return the utility of a positive prediction on each discordant row of two ensembles."""
        return hit_values.astype(float)

    def get_max_top_k(self, row_count: float) -> float:
        return math.inf

    @abstractmethod
    def __str__(self) -> str: ...


@dataclass(frozen=True)
class BudgetGoal(Goal):
    fraction: float

    def compute_utility(self, hits: np.ndarray, top_k: np.ndarray, row_count: float) -> np.ndarray:
        return hits + top_k / (2 * row_count)  # Ties go to the larger k.

    def compute_row_utilities(self, hit_values: np.ndarray, counter: RowCounter) -> np.ndarray:
        # Each predicted positive displaces another.
        return hit_values - counter.count(hit_values) / max(1, counter.count(hit_values >= 0))

    def get_max_top_k(self, row_count: float) -> float:
        return round(self.fraction * row_count)

    def round_to_rows(self, row_count: float) -> Self:
        """Round the budget to a multiple of the smallest weight, whatever the weights' scale."""
        return replace(
            self, fraction=max(1, round(round(self.fraction * row_count, 4))) / row_count
        )

    def __str__(self) -> str:
        return f"maximum recall with at most {100 * self.fraction:.3g}% of rows predicted positive"


@dataclass(frozen=True)
class CostGoal(Goal):
    miss_cost: float
    """With `row_costs`, their weighted mean over the positives."""
    row_costs: np.ndarray | None = field(default=None, compare=False)
    """Shape (rows,): the cost of a false negative on each row of the test set."""
    false_positive_cost = 1

    def compute_utility(self, hits: np.ndarray, top_k: np.ndarray, row_count: float) -> np.ndarray:
        return (self.miss_cost + 1.0) * hits - top_k

    def compute_realized_utility(self, hits: float, top_k: float) -> float:
        return (self.miss_cost + 1) * hits - top_k

    def compute_row_utilities(self, hit_values: np.ndarray, counter: RowCounter) -> np.ndarray:
        return (self.miss_cost + 1.0) * hit_values - 1

    def __str__(self) -> str:
        cost = f"{self.miss_cost:g}"
        if self.row_costs is not None:
            cost = f"the row's own cost (mean {cost})"
        return f"minimum cost, at {cost} per false negative and 1 per false positive"


@dataclass(frozen=True)
class PrecisionGoal(Goal):
    precision: float
    z_score: float = PRECISION_Z_SCORES[0]

    def compute_utility(self, hits: np.ndarray, top_k: np.ndarray, row_count: float) -> np.ndarray:
        margin = self.z_score * np.sqrt(self.precision * (1 - self.precision) * top_k)
        return np.where(hits >= self.precision * top_k + margin, hits, -np.inf)

    def compute_realized_utility(self, hits: float, top_k: float) -> float:
        return hits - _SHORTFALL_PENALTY * max(0, self.precision * top_k - hits)

    def __str__(self) -> str:
        return f"maximum recall at a precision of at least {self.precision:g}"


class AccuracyGoal(Goal):
    def __str__(self) -> str:
        return "maximum accuracy"


def resolve_goal(
    metrics: ComparisonMetrics,
    budget: float | None,
    miss_cost: Any,
    min_precision: float | None,
) -> Goal:
    """Return the goal of the one option that is set, or else the verdict's budget."""
    options = {"budget": budget, "miss_cost": miss_cost, "min_precision": min_precision}
    arguments = [
        f"{name}={value!r}" if np.isscalar(value) else name
        for name, value in options.items()
        if value is not None
    ]
    if metrics.task.pools_classes:
        if arguments:
            reason = f"{arguments[0]} needs a positive class; the multiclass goal is accuracy."
            raise MarsError(
                f"{reason} To select a class, ", Fix(positive=Placeholder("LABEL")), "."
            )
        return AccuracyGoal()
    if len(arguments) > 1:
        raise MarsError(f"A plan has one goal; got {' and '.join(arguments)}. Keep one of them.")
    if (costs := resolve_miss_costs(metrics.predictions.test_set, miss_cost)) is not None:
        return _build_cost_goal(metrics, costs)
    if min_precision is not None:
        if not (is_finite_number(min_precision) and 0 < min_precision < 1):
            raise MarsError(
                f"min_precision must be a fraction in (0, 1), such as 0.9; got {min_precision!r}. "
                "No finite sample can establish a precision of 1."
            )
        return PrecisionGoal(float(min_precision))
    total_weight = metrics.predictions.test_set.total_weight
    top_k = metrics.alerts if budget is None else resolve_alert_count(budget, total_weight)
    return BudgetGoal(top_k / total_weight)


def _build_cost_goal(metrics: ComparisonMetrics, costs: np.ndarray | float) -> CostGoal:
    if isinstance(costs, float):
        return CostGoal(costs)
    counter = RowCounter.from_rows(metrics.predictions)
    total_cost = float(counter.count(costs * metrics.found_sets.is_positive))
    if not total_cost:
        raise MarsError("miss_cost is 0 on every positive row. At least one must be above 0.")
    # Rounding keeps the scale of the weights from breaking ties between thresholds.
    return CostGoal(float(f"{total_cost / metrics.positives:.7g}"), costs)


def is_finite_number(value: Any) -> bool:
    is_real = isinstance(value, Real) and not isinstance(value, bool)
    return is_real and bool(abs(value) < _MAX_COST)
