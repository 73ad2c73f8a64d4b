"""Counts, proportions and paired differences that allow for weights, counts and groups.

Callers pass masks or per-row values to a `RowCounter`, and never handle group ids themselves.
Variances are sandwich estimates over independent *units*: groups, or else the copies of each row.

For a labeled sample, they treat the design's weights as any others, which is conservative. The
exact route is the sum of two parts: `to_census` and `estimate_sampling_error`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mars_mlflow.data.id_lookup import Indices
from mars_mlflow.data.predictions import Mask, Predictions
from mars_mlflow.data.sampling.design import SampleDesign
from mars_mlflow.data.weights import Weights
from mars_mlflow.metrics.binomial import Floats, compute_clopper_pearson, safe_divide
from mars_mlflow.metrics.bitsets import Bits, Counts, count_bits, count_overlaps
from mars_mlflow.metrics.sampling_error import SamplingError, estimate_sampling_error

_BUDGET_TOLERANCE = 1e-9
"""Relative. It keeps the rounding of rescaled weights from changing a top k."""


class Proportions(NamedTuple):
    """Point estimates and the bounds of their 95% intervals; NaN without any trial."""

    values: Floats
    low: Floats
    high: Floats


@dataclass(frozen=True, eq=False)
class PairedDifference:
    """A weighted sum of per-row differences between two classifiers, over independent units."""

    _unit_totals: np.ndarray
    _multiplicities: Counts | None = None
    """How many units have each total. None means one."""
    _excess_variance: float = 0
    """What sampling the rows of a group adds to the square of its total, on average."""

    @property
    def total(self) -> float:
        return self._sum(self._unit_totals)

    @property
    def variance(self) -> float:
        mean = np.average(self._unit_totals, weights=self._multiplicities)
        return self._sum(np.square(self._unit_totals - mean))

    @property
    def null_variance(self) -> float:
        """The variance if each unit's expected difference is 0, as in McNemar's test."""
        return max(
            0.0, self._sum(np.square(self._unit_totals, dtype=float)) - self._excess_variance
        )

    @property
    def positive_part(self) -> float:
        """The sum over the units with a positive difference."""
        return self._sum(self._unit_totals.clip(min=0))

    @property
    def negative_part(self) -> float:
        """The magnitude of the sum over the units with a negative difference."""
        return -self._sum(self._unit_totals.clip(max=0))

    @property
    def max_magnitude(self) -> float:
        """The largest contribution of one unit."""
        return float(np.abs(self._unit_totals).max())

    def _sum(self, values: np.ndarray) -> float:
        multiplicities = self._multiplicities
        return float(values.sum() if multiplicities is None else values @ multiplicities)


@dataclass(frozen=True, eq=False)
class RowCounter:
    """Counts rows, or sums their weights. Sums are integers unless there are sample weights.

    Masks and values have one entry per row, along their last axis.

    >>> counter = RowCounter(np.array([0, 0, 1, 1]), 2)
    >>> is_correct = np.array([True, True, False, False])
    >>> counter.count(is_correct), counter.sum_by_group(is_correct).tolist()
    (2, [2, 0])
    >>> counter.estimate_design_effect([is_correct], np.ones(4, bool))
    2.0
    """

    _group_codes: Indices | None = None
    _group_count: int = 0
    weights: Weights | None = None
    """Sample weights times `counts`; see `TestSet.weights`."""
    counts: Counts | None = None
    _group_multiplicities: Counts | None = None
    """Shape (groups,): `Groups.multiplicities`, or the count of each multilabel row."""
    design: SampleDesign | None = None
    _strata: Indices | None = None
    _expansion_factors: Floats | None = None
    """Set by `to_census`."""

    @classmethod
    def from_rows(cls, predictions: Predictions) -> Self:
        """Create a counter of the test set's rows."""
        test_set = predictions.test_set
        codes, group_count = (None, 0) if (x := test_set.groups) is None else (x.codes, x.count)
        strata = None if (design := test_set.design) is None else design.strata
        multiplicities = None if x is None else x.multiplicities
        return cls(
            codes, group_count, test_set.weights, test_set.counts, multiplicities, design, strata
        )

    @classmethod
    def from_entries(cls, predictions: Predictions) -> Self:
        """Create a counter of entries. The labels of one multilabel row are in one group."""
        counter, row_count = cls.from_rows(predictions), len(predictions.ids)
        if not predictions.is_multilabel:
            return counter
        if not counter.has_groups:
            counts = counter.counts
            counter = cls(np.arange(row_count), row_count, counter.weights, counts, counts)
        counter = counter.take(predictions.get_entry_rows(np.arange(len(predictions.y_true))))
        return replace(counter, weights=predictions.entry_weights)

    @property
    def has_groups(self) -> bool:
        return self._group_codes is not None

    @property
    def has_sample_weight(self) -> bool:
        return self.weights is not None and self.weights.dtype.kind == "f"

    @property
    def is_binomial(self) -> bool:
        """Whether sums count independent rows, so that exact tests apply to them."""
        return not (self.has_groups or self.has_sample_weight)

    def take(self, rows: slice | Mask | Indices) -> Self:
        """Return the counter of these rows, in this order."""
        names = "_group_codes", "weights", "counts", "_strata", "_expansion_factors"
        arrays = {x: getattr(self, x) for x in names}
        return replace(self, **{name: x[rows] for name, x in arrays.items() if x is not None})

    def drop_groups(self) -> Self:
        """Return a counter that treats the same rows as independent."""
        no_groups: dict[str, Any] = dict.fromkeys(["_group_codes", "_group_multiplicities"])
        return replace(self, _group_count=0, **no_groups)

    def to_census(self) -> Self:
        """Return a counter whose variances estimate those of a sample's fully labeled table."""
        if (design := self.design) is None or self._strata is None:
            return self
        sizes, counts = np.take(design.stratum_sizes, self._strata), design.labeled_counts
        factors: Any = sizes / counts[self._strata]
        return replace(self, counts=factors, design=None, _expansion_factors=factors)

    def apply_weights(self, values: np.ndarray) -> np.ndarray:
        """Multiply per-row values by the weights."""
        return values if self.weights is None else values * self.weights

    def count(self, values: np.ndarray) -> Any:
        """Sum a mask or per-row values along the last axis."""
        if self.weights is not None:
            total = np.einsum("...i,i", values, self.weights)
            return total if total.ndim else total.item()
        if values.dtype == bool and values.ndim == 1:
            return int(np.count_nonzero(values))
        return values.sum(axis=-1)

    def count_by_code(self, codes: np.ndarray, mask: Mask, code_count: int) -> Counts:
        """Shape (code_count,): count the rows in `mask` for each value of `codes`."""
        if self.weights is None:
            return np.bincount(codes.compress(mask), minlength=code_count)
        totals = np.bincount(codes.compress(mask), self.weights.compress(mask), code_count)
        return totals.astype(self.weights.dtype, copy=False)

    def count_bits(self, sets: Bits) -> Counts:
        """Count the rows in each bitset."""
        return count_bits(sets, self.weights)

    def count_overlaps(self, sets: Bits, within: Bits | None = None) -> Counts:
        """Shape (sets, sets): count the rows in each intersection, optionally only `within`."""
        if within is None:
            return count_overlaps(sets, self.weights)
        if self.weights is not None:
            return count_overlaps(sets & within, self.weights)
        words = np.flatnonzero(within)
        return count_overlaps(sets.take(words, axis=1) & within[words])

    def count_units(self, mask: Mask) -> int:
        """Count the independent units that have a row of nonzero weight in `mask`."""
        totals, multiplicities = self._sum_by_unit(mask)
        return int(
            np.count_nonzero(totals) if multiplicities is None else multiplicities[totals > 0].sum()
        )

    def select_top(self, ordinal_ranks: np.ndarray, budget: float) -> Mask:
        """Select rows by ascending rank, from 0, while their total weight is within `budget`."""
        return ordinal_ranks < self.count_top_rows(ordinal_ranks, budget).item()

    def count_top_rows(self, ordinal_ranks: np.ndarray, budgets: ArrayLike) -> np.ndarray:
        """Return the number of rows that `select_top` selects for each of `budgets`."""
        if self.weights is None:
            return np.asarray(budgets)
        sorted_weights = np.empty_like(self.weights)
        sorted_weights[ordinal_ranks] = self.weights
        return count_within_budget(sorted_weights, budgets)

    def sum_by_group(self, values: np.ndarray) -> np.ndarray:
        """Shape (groups,), from shape (rows,). Groups that `take` emptied have a total of 0."""
        if self._group_codes is None:
            return self.apply_weights(values)
        if values.dtype == bool:
            return self.count_by_code(self._group_codes, values, self._group_count)
        return np.bincount(self._group_codes, self.apply_weights(values), self._group_count)

    def sort_by_group(self, rows: Indices) -> Indices:
        """Reorder `rows` so that those of one group are adjacent."""
        codes = self._group_codes
        return rows if codes is None else rows[codes[rows].argsort(kind="stable")]

    def sum_by_sorted_group(self, values: np.ndarray) -> np.ndarray:
        """Shape (..., nonempty groups), from shape (..., rows) in the order of `sort_by_group`."""
        if self._group_codes is None:
            return self.apply_weights(values)
        starts = np.flatnonzero(np.diff(self._group_codes, prepend=-1))
        return np.add.reduceat(self.apply_weights(values), starts, axis=-1)

    def estimate_unit_weight(self, mask: Mask) -> float:
        """Return the total weight in `mask` over Kish's effective sample size: sum(w²) / sum(w).

        It is 1 without sample weights. If `mask` has no weight, all rows are used.
        """
        if not self.has_sample_weight:
            return 1.0
        if not (total := self.count(mask)):
            mask = np.ones_like(mask)
            total = self.count(mask)
        return self.drop_groups().estimate_difference(mask).null_variance / total if total else 1.0

    def estimate_design_effect(self, successes: Iterable[Mask], trials: Mask) -> float:
        """Return the weight that equals one independent trial: the maximum over `successes`.

        It is at least `estimate_unit_weight`, as few successes underestimate their variance.
        """
        effects = [self.estimate_unit_weight(trials)]
        if not self.is_binomial:
            rows = np.flatnonzero(trials)
            counter, total = self.take(rows), self.count(trials)
            for mask in (x[rows] for x in successes):
                if 0 < (count := counter.count(mask)) < total:
                    rate = count / total
                    variance = counter.estimate_difference(mask - rate).null_variance
                    effects.append(variance / (count * (1 - rate)))
        return max(effects)

    def estimate_proportions(
        self, successes: Mask, trials: Mask, possible_failures: Mask | None = None
    ) -> Proportions:
        """Estimate the fraction of `trials` in each mask of `successes`, shape (masks, rows).

        `possible_failures` are the rows that would be failures if they were trials: for precision,
        the negatives. Their weights then widen the interval even if `trials` has few of them.
        """
        counts, total = self.count(successes & trials), self.count(trials)
        rates, effect = safe_divide(counts, total), self.estimate_design_effect(successes, trials)
        if possible_failures is not None and total:
            effect = max(effect, rates.max() * self.estimate_unit_weight(possible_failures))
        return Proportions(rates, *compute_clopper_pearson(counts, total, effect))

    def estimate_difference(self, differences: np.ndarray) -> PairedDifference:
        """Aggregate the unweighted per-row differences between two classifiers."""
        excess = 0.0
        if self.has_groups and (factors := self._expansion_factors) is not None:
            excess = float(np.square(self.apply_weights(differences)) @ (1 - 1 / factors))
        return PairedDifference(*self._sum_by_unit(differences), excess)

    def estimate_sampling_error(
        self, values: np.ndarray, alternatives: Sequence[np.ndarray]
    ) -> SamplingError:
        """Estimate the error of `count(values)` that is due to labeling only a sample.

        `alternatives` are what `values` would be with other true labels.
        """
        if self.design is None or self._strata is None:
            return SamplingError()
        return estimate_sampling_error(
            self.design,
            self._strata,
            self.apply_weights(values),
            list(map(self.apply_weights, alternatives)),
        )

    def assign_folds(self, y_true: np.ndarray, fold_count: int) -> Indices:
        """Return the fold of each row, stratified by `y_true`, with each group in one fold."""
        codes = self._group_codes
        codes = np.arange(len(y_true)) if codes is None else pd.factorize(codes)[0]
        mean_labels = np.bincount(codes, y_true) / np.bincount(codes)
        return (mean_labels.argsort(kind="stable").argsort() % fold_count)[codes]

    def _sum_by_unit(self, values: np.ndarray) -> tuple[np.ndarray, Counts | None]:
        """Return the arguments of `PairedDifference`."""
        totals = self.sum_by_group(values)
        counts = self._group_multiplicities if self.has_groups else self.counts
        return (totals, None) if counts is None else (totals / np.maximum(counts, 1), counts)


def count_within_budget(sorted_weights: Weights, budgets: ArrayLike) -> np.ndarray:
    """Return the number of leading rows whose total weight is within each of `budgets`."""
    limits: np.ndarray = np.asarray(budgets) * (1 + _BUDGET_TOLERANCE)
    return sorted_weights.cumsum().searchsorted(limits, "right")
