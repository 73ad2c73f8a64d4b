"""The status of each row of a gate's table: its significance tests and explicit limits."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy

from mars_mlflow.comparison.gates.flips import RowValues
from mars_mlflow.display_text import format_count, format_p_value
from mars_mlflow.metrics.binomial import compute_mcnemar_p_values
from mars_mlflow.metrics.counting import RowCounter
from mars_mlflow.metrics.paired_intervals import Change

ERROR_RATE = 0.04
"""The family-wise error rate: the probability that a candidate equal to the baseline fails."""
PASS, FAIL, INCONCLUSIVE, TOO_FEW = "pass", "fail", "inconclusive", "too few"
_MIN_ROWS_FOR_LIMIT = 10
_MAX_LOSS_RATIO = 3
_ROW_LEVEL_ALPHA = 0.001
_MAX_DISCORDANT_COUNT = 100_000
"""The exact tests enumerate their outcomes, so a larger count is scaled down at the same z."""


@dataclass(frozen=True)
class FlipKind:
    """One kind of regression, as columns of the table."""

    worse: str
    better: str
    denominator: str
    weight: float
    """Its part of the error rate. Positives are scarce, so their tests get most of it."""
    template: str
    denominator_noun: str


LOST = FlipKind(
    "lost",
    "gained",
    "baseline_found",
    4,
    "has {worse} negative flips among the baseline's {denominator} {noun} ({share:.1%}) and "
    "{better} positive flips",
    "true positives",
)
NEW_FALSE = FlipKind(
    "new_false",
    "cleared_false",
    "baseline_left_alone",
    1,
    "has {worse} new false positives among the baseline's {denominator} {noun} ({share:.1%}) and "
    "fixes {better}",
    "true negatives",
)
COST = FlipKind(
    "added_cost",
    "saved_cost",
    "baseline_cost",
    1,
    "adds {worse} to the baseline's cost of {denominator} and saves {better}",
    "cost",
)


class Scope(NamedTuple):
    """The rows behind one row of the table: all rows, a segment, or the positives of a class."""

    name: str
    rows: slice | np.ndarray
    counter: RowCounter
    values: RowValues
    reference_values: Sequence[RowValues]
    label: str | None = None
    alternatives: Sequence[RowValues] = ()
    """For a sample: `values` under each other true label."""


class _EffectiveCounts(NamedTuple):
    """A scope's flips, divided by their design effect."""

    worse: int
    better: int
    unit_count: int
    is_concentrated_loss: bool
    """Significant by rows, but in so few groups that no test by groups can be, however large."""


def apply_flip_tests(
    table: pd.DataFrame, scopes: Sequence[Scope], kinds: Sequence[FlipKind], error_rate: float
) -> Iterator[tuple[FlipKind, np.ndarray]]:
    """Run exact McNemar tests, add their p-values to `table`, and yield each kind's statuses."""
    if not kinds:
        return
    counts = np.array([[_compute_effective_counts(kind, x) for x in scopes] for kind in kinds])
    weights = np.repeat([float(kind.weight) for kind in kinds], len(table))
    p_values = compute_mcnemar_p_values(counts[..., 0].ravel(), counts[..., 1].ravel(), weights)
    for kind, kind_counts, kind_p_values in zip(
        kinds, counts, p_values.reshape(len(kinds), -1), strict=True
    ):
        table[f"{kind.worse}_p_value"] = kind_p_values
        *_, unit_counts, is_concentrated_loss = kind_counts.T
        is_worse = (table[kind.worse] > table[kind.better]).to_numpy()
        # Not even the worst candidate would fail. Overall, that matters only if this one is worse.
        is_underpowered = 0.5**unit_counts > error_rate * kind.weight / weights.sum()
        is_underpowered &= (table.index > 0) | is_worse
        is_underpowered |= (is_concentrated_loss > 0) | (unit_counts == 0)
        yield kind, _select_status(is_worse & (kind_p_values <= error_rate), is_underpowered)


def apply_limit(
    table: pd.DataFrame, scopes: Sequence[Scope], kind: FlipKind, limit: float
) -> np.ndarray:
    """Return the statuses under `limit`, which applies to the excess over the references."""
    limits = limit + np.nan_to_num(table.get(f"reference_{kind.worse}_share", 0))
    units = [x.counter.estimate_unit_weight(x.values[kind.denominator] > 0) for x in scopes]
    worse, eligible = (np.rint(table[x].to_numpy() / units) for x in (kind.worse, kind.denominator))
    is_small = (table.index > 0) & (eligible < _MIN_ROWS_FOR_LIMIT)
    p_values = scipy.special.betainc(worse, eligible - worse + 1, np.minimum(limits, 1))
    is_over = table[f"{kind.worse}_share"].to_numpy() > limits + 1e-12
    is_failure = is_over & (~is_small | ((worse > 0) & (p_values <= ERROR_RATE / len(table))))
    return _select_status(is_failure, is_small | (table[kind.denominator].to_numpy() == 0))


def apply_limit_to_sample(
    table: pd.DataFrame, scopes: Sequence[Scope], kind: FlipKind, limit: float, alpha: float
) -> np.ndarray:
    """Like `apply_limit`, but decide only if the sample shows the whole table's side of `limit`."""
    limits = limit + np.nan_to_num(table.get(f"reference_{kind.worse}_share", np.zeros(len(table))))
    bounds = []
    for scope, rate in zip(scopes, limits, strict=True):
        worse, *others = (
            x[kind.worse] - rate * x[kind.denominator] for x in (scope.values, *scope.alternatives)
        )
        error = scope.counter.estimate_sampling_error(worse, others)
        z_scores = scipy.special.ndtri([alpha / len(table), 1 - alpha])
        bounds.append([scope.counter.count(worse) + error.compute_margin(z) for z in z_scores])
    low, high = np.transpose(bounds)
    return _select_status(low > 1e-9, (high > 1e-9) | (table[kind.denominator].to_numpy() == 0))


def apply_auc_tests(
    table: pd.DataFrame, changes: Sequence[Change], error_rate: float
) -> np.ndarray:
    """Add each scope's change in AUC and its Bonferroni p-value to `table`; return the statuses."""
    p_values = np.array([x.compute_p_value() for x in changes])
    p_values = np.minimum(1, p_values * np.isfinite(p_values).sum())
    table["roc_auc_change"], table["roc_auc_p_value"] = [x.value for x in changes], p_values
    return _select_status(p_values <= error_rate, np.isnan(p_values))


def describe_failure(row: dict[Any, Any], kind: FlipKind | None, limit: float | None) -> str:
    """Return the sentence for a failed row of the table. `kind` is None for the AUC test."""
    if kind is None:
        change, p_value = f"has a ROC AUC {-row['roc_auc_change']:.4f} lower", "roc_auc_p_value"
    else:
        change, p_value = describe_flips(row, kind), f"{kind.worse}_p_value"
    where = "Overall" if row["segment"] == "all" else f"In {row['segment']}"
    if kind is None or limit is None:
        return f"{where}, the candidate {change} ({format_p_value(row[p_value])})."
    share = row.get(f"reference_{kind.worse}_share")
    excess = "" if share is None else f" above the references' {share:.1%}"
    return f"{where}, the candidate {change}; the limit is {format_limit(limit)}{excess}."


def describe_flips(row: dict[Any, Any], kind: FlipKind) -> str:
    counts = {x: format_count(row[getattr(kind, x)]) for x in ("worse", "better", "denominator")}
    share = row.get(f"{kind.worse}_share")
    template = kind.template
    if math.isnan(row[kind.denominator]):
        template = re.sub(r" among .*\)| of {denominator}", "", template)
    return template.format(**counts, noun=kind.denominator_noun, share=share)


def format_limit(limit: float) -> str:
    return f"{100 * limit:g}%"


def _select_status(is_failure: np.ndarray, is_underpowered: np.ndarray) -> np.ndarray:
    return np.select([is_failure, is_underpowered], [FAIL, TOO_FEW], PASS)


def _compute_effective_counts(kind: FlipKind, scope: Scope) -> _EffectiveCounts:
    counter, worse, better = scope.counter, scope.values[kind.worse], scope.values[kind.better]
    is_eligible = scope.values["rows" if kind is COST else kind.denominator] > 0
    unit_count = counter.count_units(is_eligible)
    if kind is NEW_FALSE and counter.design:  # Nearly all true negatives are unflagged.
        unit_count += counter.design.stratum_sizes[-1]
    worse_total, better_total = counter.count(worse), counter.count(better)
    if not (total := worse_total + better_total):
        return _EffectiveCounts(0, 0, unit_count, False)

    def scale_counts(variance: float) -> tuple[int, int]:
        if total / variance * total <= _MAX_DISCORDANT_COUNT:
            return round(worse_total / variance * total), round(better_total / variance * total)
        excess = (worse_total - better_total) * math.sqrt(_MAX_DISCORDANT_COUNT / variance)
        count = round(np.clip((_MAX_DISCORDANT_COUNT + excess) / 2, 0, _MAX_DISCORDANT_COUNT))
        return count, _MAX_DISCORDANT_COUNT - count

    # If all flips were independent, k flips in one multilabel row would add a variance of k.
    deviations = worse + better if kind is COST else np.sqrt(worse + better, dtype=float)
    independent_variance = counter.drop_groups().estimate_difference(deviations).null_variance
    difference = counter.estimate_difference(worse - better)
    row_worse, row_better = scale_counts(independent_variance)
    return _EffectiveCounts(
        *scale_counts(max(independent_variance, difference.null_variance)),
        unit_count,
        counter.has_groups
        and difference.positive_part > _MAX_LOSS_RATIO * difference.negative_part
        and scipy.special.bdtrc(row_worse - 1, row_worse + row_better, 0.5) <= _ROW_LEVEL_ALPHA,
    )
