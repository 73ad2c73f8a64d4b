"""Confidence intervals of the change in a metric between two classifiers on the same rows.

Each variance is a sandwich estimate from per-row influence values, plus that of one pseudo-row that
flips in each direction. For recall on independent rows, this is Bonett and Price's interval.
For a labeled sample, that is the variance of the whole table, to which the sample's error is added.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import scipy

from mars_mlflow.metrics.binomial import Floats, safe_divide
from mars_mlflow.metrics.counting import RowCounter
from mars_mlflow.metrics.delong import compute_placements
from mars_mlflow.metrics.sampling_error import SamplingError


class Errors(NamedTuple):
    """One classifier's counts per row. A multilabel row can have several of each."""

    true_positives: np.ndarray
    false_positives: np.ndarray


type Alternatives = Sequence[tuple[np.ndarray, Errors, Errors]]
"""For a sample: the positives and both classifiers' errors under each other true label."""


@dataclass(frozen=True)
class Change:
    """A metric of the baseline and of the candidate. The change is NaN if it is undefined."""

    baseline: float
    candidate: float
    value: float = math.nan
    center: float = math.nan
    """The midpoint of the intervals: `value`, which the pseudo-rows shrink for recall."""
    variance: float = math.nan
    prior_variance: float = math.nan
    """The variance that the pseudo-rows add."""
    unit_count: int = 0
    """The number of independent rows or groups."""
    sampling_error: SamplingError = field(default_factory=SamplingError)

    def compute_quantile(self, probability: float) -> float:
        """Return the confidence bound that the true change is below with this `probability`."""
        t_score = scipy.special.stdtrit(max(1, self.unit_count - 1), probability)
        bound = self.center + self.sampling_error.compute_margin(
            t_score, self.variance + self.prior_variance
        )
        return float((np.maximum if probability > 0.5 else np.minimum)(bound, self.value))

    def compute_p_value(self) -> float:
        """Return the one-sided p-value of a decrease."""
        t_score = self.center / math.sqrt(self.variance + self.prior_variance)
        return float(scipy.special.stdtr(max(1, self.unit_count - 1), t_score))

    def estimate_size_factor(self, distance: float, z_score: float) -> float:
        """Return the multiple of the sample at which `z_score` standard errors are `distance`."""
        if not distance > 0:
            return math.inf
        target = (distance / z_score) ** 2  # Equals variance / k + prior_variance / k ** 2.
        root = math.sqrt(self.variance**2 + 4 * target * self.prior_variance)
        return (self.variance + root) / (2 * target)


def estimate_recall_change(
    counter: RowCounter,
    positives: np.ndarray,
    old: Errors,
    new: Errors,
    alternatives: Alternatives = (),
) -> Change:
    """Estimate the difference in recall, which is accuracy if every row is a positive."""
    if not (total := counter.count(positives)):
        return Change(math.nan, math.nan)
    before, after = old.true_positives, new.true_positives
    census = counter.to_census()
    unit = _estimate_flip_weight(census, positives, before, after)
    old_count, new_count = counter.count(before), counter.count(after)
    padded_total = total + 2 * unit
    center = (new_count - old_count) / padded_total

    def compute_influence(positives: np.ndarray, old: Errors, new: Errors) -> Floats:
        return (new.true_positives - old.true_positives - center * positives) / padded_total

    variance, error = _estimate_errors(
        counter, compute_influence, (positives, old, new), alternatives
    )
    return Change(
        old_count / total,
        new_count / total,
        (new_count - old_count) / total,
        center,
        variance,
        2 * (1 + center**2) * (unit / padded_total) ** 2,
        census.count_units(positives > 0),
        error,
    )


def estimate_precision_change(
    counter: RowCounter,
    positives: np.ndarray,
    negatives: np.ndarray,
    old: Errors,
    new: Errors,
    alternatives: Alternatives = (),
) -> Change:
    """Estimate the difference in precision, by the delta method."""
    census = counter.to_census()
    true_unit = _estimate_flip_weight(census, positives, old.true_positives, new.true_positives)
    false_unit = _estimate_flip_weight(census, negatives, old.false_positives, new.false_positives)
    values, ratios, prior_variance = [], [], 0.0
    for true, false in (old, new):
        true_count, total = counter.count(true), counter.count(true + false)
        values.append(float(safe_divide(true_count, total)))
        padded_total = float(total + true_unit + false_unit)
        center = (true_count + true_unit) / padded_total
        ratios.append((center, padded_total))
        prior_variance += (
            math.hypot((1 - center) * true_unit, center * false_unit) / padded_total
        ) ** 2

    def compute_influence(_: np.ndarray, *errors: Errors) -> Floats:
        before, after = (
            ((1 - center) * true - center * false) / total
            for (true, false), (center, total) in zip(errors, ratios, strict=True)
        )
        return after - before

    variance, error = _estimate_errors(
        counter, compute_influence, (positives, old, new), alternatives
    )
    return Change(
        values[0],
        values[1],
        values[1] - values[0],
        values[1] - values[0],
        variance,
        prior_variance,
        census.count_units(np.any((*old, *new), axis=0)),
        error,
    )


def estimate_cost_change(
    counter: RowCounter,
    is_positive: np.ndarray,
    error_costs: Floats,
    old: Floats,
    new: Floats,
    alternatives: Sequence[tuple[Floats, Floats]] = (),
) -> Change:
    """Estimate the change in total cost, as a fraction of the baseline's.

    `error_costs` is each row's cost if it is misclassified; `old` and `new` are the costs incurred.
    For a sample, `alternatives` are those two under each other true label.
    """
    old_total, new_total = float(counter.count(old)), float(counter.count(new))
    if not old_total:
        return Change(old_total, new_total)
    prior_variance, census = 0.0, counter.to_census()
    for is_class in (is_positive, ~is_positive):
        if total := counter.count(is_class):
            errors = (((x > 0) & is_class).view(np.int8) for x in (old, new))
            unit = _estimate_flip_weight(census, is_class, *errors)
            prior_variance += 2 * unit**2 * counter.count(is_class * error_costs**2) / total
    ratio = new_total / old_total
    variance, error = _estimate_errors(
        counter, lambda old, new: (new - ratio * old) / old_total, (old, new), alternatives
    )
    return Change(
        old_total,
        new_total,
        ratio - 1,
        ratio - 1,
        variance,
        prior_variance / old_total**2,
        census.count_units(old + new > 0),
        error,
    )


def estimate_auc_change(
    counter: RowCounter, classes: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]]
) -> Change:
    """Estimate the difference in the mean ROC AUC of `classes`, by DeLong's method.

    Each class is its mask, the baseline's scores and the candidate's. One that has no positives or
    no negatives is skipped.
    """
    areas, prior_variance, unit_count = [], 0.0, 0
    influence: Floats | float = 0.0
    for is_positive, *scores in classes:
        masks = is_positive, ~is_positive
        totals = [counter.count(x) for x in masks]
        if not all(totals):
            continue
        old, new = (_compute_concordance(counter, is_positive, x) for x in scores)
        old_area, new_area = (counter.count(x * is_positive) / totals[0] for x in (old, new))
        areas.append((old_area, new_area))
        influence += (new - old - (new_area - old_area)) / np.where(is_positive, *totals)
        for mask, total in zip(masks, totals, strict=True):  # A pseudo-row moves by half the ranks.
            # In a labeled sample, any row could have been of this class.
            unit = counter.estimate_unit_weight(mask | (counter.design is not None))
            prior_variance += 2 * (unit / 2 / total) ** 2
        unit_count += min(map(counter.count_units, masks))
    if not areas:
        return Change(math.nan, math.nan)
    before, after = np.mean(areas, axis=0).tolist()
    variance = _compute_variance(counter, np.asarray(influence)) / len(areas) ** 2
    prior_variance /= len(areas) ** 2
    return Change(
        before, after, after - before, after - before, variance, prior_variance, unit_count
    )


def _compute_concordance(
    counter: RowCounter, is_positive: np.ndarray, scores: np.ndarray
) -> Floats:
    """Return the fraction of the other class that each row is ranked correctly against."""
    ranks, fractions = np.unique(-1.0 * scores, return_inverse=True)[1][None], np.empty(len(scores))
    for is_class in is_positive, ~is_positive:
        placements = compute_placements(ranks, is_class, counter)[0]
        fractions[is_class] = placements / (2.0 * counter.count(~is_class))
    return np.where(is_positive, 1 - fractions, fractions)


def _estimate_errors(
    counter: RowCounter,
    compute_influence: Callable[..., Floats],
    observed: tuple,
    alternatives: Sequence[tuple],
) -> tuple[float, SamplingError]:
    """Return the variance in a fully labeled table, and the error of a sample of it."""
    influence, others = compute_influence(*observed), [compute_influence(*x) for x in alternatives]
    variance = _compute_variance(counter.to_census(), influence)
    return variance, counter.estimate_sampling_error(influence, others)


def _compute_variance(counter: RowCounter, influence: np.ndarray) -> float:
    return counter.estimate_difference(influence).null_variance


def _estimate_flip_weight(
    counter: RowCounter, trials: np.ndarray, old: np.ndarray, new: np.ndarray
) -> float:
    """Return the weight of a pseudo-row: the design effect of the two classifiers' outcomes.

    If their errors cluster in groups, a flip that the sample lacks would be a cluster too.
    """
    total = counter.count(trials)
    weight = counter.estimate_unit_weight(trials > 0 if total else np.ones(len(trials), bool))
    for successes in (old, new) if counter.has_groups else ():
        if 0 < (count := counter.count(successes)) < total:
            variance = _compute_variance(counter, successes - count / total * trials)
            weight = max(weight, variance / (count * (1 - count / total)))
    return weight
