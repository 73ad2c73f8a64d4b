"""Subgroup rules that describe exclusive true positives, or positives that all miss."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import chain

import numpy as np
import pandas as pd
from threadpoolctl import ThreadpoolController

from mars_mlflow.comparison.metrics import ComparisonMetrics
from mars_mlflow.comparison.reasons.bin_edges import MIN_ROWS, to_numeric
from mars_mlflow.comparison.reasons.conditions import (
    MAX_VALUES,
    Condition,
    build_conditions,
    refine_threshold,
)
from mars_mlflow.comparison.reasons.segments import has_features, require_metadata
from mars_mlflow.data.groups import Groups, find_candidate_groups
from mars_mlflow.data.labels import encode_labels, quote_names
from mars_mlflow.data.predictions import Mask, Predictions
from mars_mlflow.display_text import format_count
from mars_mlflow.metrics.bitsets import Counts, compute_union, unpack_bits
from mars_mlflow.metrics.cluster_adjustment import (
    compute_chernoff_exponent,
    estimate_variance_inflation,
)
from mars_mlflow.metrics.counting import RowCounter
from mars_mlflow.metrics.subgroup_discovery import (
    LogLikelihoodRatio,
    compute_log_ratio,
    find_best_rule,
    thin_weighted_rows,
)
from mars_mlflow.threads import map_in_threads

RULE_ALPHA = 0.03
"""The significance level of a search, with a margin below the documented 5%."""

_MAX_RULES = 3
_MAX_CONDITIONS = 800
_MAX_ROWS = 10_000
"""For hits and non-hits each. More rows would cost time and reveal only negligible effects."""
_MIN_HITS = 3
_MAX_COPIES = 20
_MIN_GROUPS_FOR_RULES = 30
_MIN_LOG_RATIO_GAIN = 2
"""The gain in log-likelihood that a threshold needs to replace a rounder one."""
_MAX_REPORTED_CLASSIFIERS = 5
_COLUMNS = ["rule", "columns", "rows", "hits", "rate_inside", "rate_outside"]

_get_thread_controller = cache(ThreadpoolController)


@dataclass(frozen=True, eq=False)
class SubgroupRule:
    """A subgroup of positives enriched in hits: the exclusive true positives of `members`."""

    members: tuple[str, ...]
    """Empty if the hits are the positives that all classifiers miss."""
    rule: str
    columns: tuple[str, ...]
    rows: float
    """The covered positives. With weights, `rows` and `hits` are sums of weights."""
    hits: float
    rate_outside: float
    positions: np.ndarray = field(repr=False)
    """Row indices of the covered positives."""

    @property
    def rate_inside(self) -> float:
        return self.hits / self.rows

    @property
    def sentence(self) -> str:
        subject = f"only {' or '.join(self.members)} finds" if self.members else "all miss"
        rate_outside = f"{self.rate_outside:.{0 if self.rate_outside >= 0.01 else 2}%}"
        return (
            f"Where {self.rule}, {subject} {format_count(self.hits)} of "
            f"{format_count(self.rows)} positives ({self.rate_inside:.0%}, against "
            f"{rate_outside.replace('0.00%', '0%')} elsewhere)."
        )


def build_rules_frame(result: ComparisonMetrics, names: Sequence[str]) -> pd.DataFrame:
    """Build the result of `Comparison.explain`."""
    result.require_estimable("A rule")
    members = result.group(*names).members if names else ()
    search = _SubgroupSearch(result)
    rules = search.find_rules(members, RULE_ALPHA)
    frame = pd.DataFrame([[getattr(x, name) for name in _COLUMNS] for x in rules], columns=_COLUMNS)
    count_type = float if search.counter.has_sample_weight else int
    return frame.astype(
        {"rows": count_type, "hits": count_type, "rate_inside": float, "rate_outside": float}
    )


def find_report_rules(result: ComparisonMetrics) -> tuple[SubgroupRule, ...]:
    """Compute `Comparison.reasons`."""
    if result.undefined_reason or result.selection_reason or not has_features(result.predictions):
        return ()
    sets = result.found_sets
    top_indices = sorted(sets.indices_by_name, key=lambda k: -sets.shinethrough[k])[
        :_MAX_REPORTED_CLASSIFIERS
    ]
    search = _SubgroupSearch(result)
    candidates: list[tuple[str, ...]] = [(), *((result.names[k],) for k in top_indices)]
    subjects = [x for x in candidates if search.find_hits(x).sum() >= _MIN_HITS]
    return search.find_all_rules(subjects) if subjects else ()


def describe_few_groups(result: ComparisonMetrics) -> Iterator[str]:
    """Yield a note if the positives have too few groups for rules on group-level columns."""
    if result.undefined_reason or not (
        result.task.is_exclusive and has_features(result.predictions)
    ):
        return
    positives = np.flatnonzero(result.found_sets.is_positive)
    rows = positives[:: len(positives) // _MAX_ROWS + 1]
    candidates = _find_groupings(result.predictions, require_metadata(result.predictions), rows)
    groupings = (x for x in candidates if x.shared_columns)
    finest = max(groupings, key=lambda grouping: grouping.count, default=None)
    if finest and finest.count < _MIN_GROUPS_FOR_RULES:
        yield (
            f'The positives come in only {finest.count} groups, by "{finest.column}". That is '
            "too few to detect most rules on columns that are constant within a group "
            f"({quote_names(finest.shared_columns)}), as groups may differ for any reason. "
            "Segments show how they differ."
        )


class _SubgroupSearch:
    """A cohort's positives and their candidate conditions, reused across searches."""

    def __init__(self, result: ComparisonMetrics) -> None:
        self.result = result
        predictions, source_rows, _ = result.expansion
        self.metadata = _drop_classifier_outputs(predictions)
        is_positive = result.found_sets.is_positive[source_rows]
        if (weights := predictions.test_set.weights) is not None:
            is_positive &= weights > 0
        self.positives = np.flatnonzero(is_positive)
        self.source_rows = source_rows[self.positives]
        self.counter = RowCounter.from_rows(predictions).take(self.positives)

    def find_all_rules(self, subjects: Sequence[tuple[str, ...]]) -> tuple[SubgroupRule, ...]:
        """Call `find_rules` with each of `subjects` in threads, at a shared significance level."""
        alpha = RULE_ALPHA / len(subjects)
        _ = self._distinct_rows, self._groupings  # Cache these before the threads read them.
        cell_count = len(self.positives) * len(self.metadata.columns)
        # BLAS's own threads would busy-wait between the permutations' small products.
        with _get_thread_controller().limit(limits=1, user_api="blas"):
            rules = map_in_threads(
                lambda members: list(self.find_rules(members, alpha)),
                subjects,
                row_count=cell_count,
            )
        return tuple(chain.from_iterable(rules))

    def find_rules(self, members: tuple[str, ...], alpha: float) -> Iterator[SubgroupRule]:
        """Yield significant rules by sequential covering: each on the rows that remain."""
        is_hit, count = self.find_hits(members), self.counter.count
        rows, weights = self._distinct_rows, self.counter.weights
        if weights is not None:
            rows, weights = thin_weighted_rows(rows, weights, is_hit)
        rows = _sample_stratified(rows, is_hit)
        for _ in range(_MAX_RULES):
            if not _MIN_HITS <= is_hit[rows].sum() < len(rows):
                return
            search = partial(self._find_best_conditions, rows=rows, is_hit=is_hit, weights=weights)
            conditions = search(self._conditions, alpha)
            if not conditions and self._within_group_conditions:  # Group effects may mask a rule.
                conditions = search(self._within_group_conditions, alpha / 3)
            if not conditions:
                return
            conditions = self._refine_thresholds(conditions, rows, is_hit[rows])
            is_covered = np.logical_and.reduce([condition.to_mask() for condition in conditions])
            # A rule is reported alone, so it must also hold with the rows of earlier rules.
            if compute_log_ratio(is_covered, is_hit, self.counter.weights) < _MIN_LOG_RATIO_GAIN:
                return
            yield SubgroupRule(
                members=members,
                rule=" and ".join(map(str, conditions)),
                columns=tuple(dict.fromkeys(condition.column for condition in conditions)),
                rows=count(is_covered),
                hits=count(is_hit & is_covered),
                rate_outside=count(is_hit & ~is_covered) / count(~is_covered),
                positions=np.unique(self.source_rows[is_covered]),
            )
            rows = rows[~is_covered[rows]]

    def _find_best_conditions(
        self,
        conditions: list[Condition],
        alpha: float,
        rows: np.ndarray,
        is_hit: Mask,
        weights: np.ndarray | None,
    ) -> list[Condition]:
        """Search `rows`, which index `is_hit` and `weights`."""
        if not conditions:
            return []
        is_hit = is_hit[rows]

        def adjust_log_ratio(indices: tuple[int, ...], log_ratio: float) -> float:
            rule = [conditions[x] for x in indices]
            adjusted = min([log_ratio, *self._adjust_for_groups(rule, log_ratio, rows, is_hit)])
            if weights is None:
                return adjusted
            is_covered = np.logical_and.reduce([condition.to_mask(rows) for condition in rule])
            weighted = compute_log_ratio(is_covered, is_hit, weights[rows])
            return adjusted * min(1, weighted / log_ratio)

        is_screened = len(conditions) > _MAX_CONDITIONS
        if is_screened:  # Search pairs only among the best single conditions.
            covered, hits = _count_coverage(
                (condition.to_mask(rows) for condition in conditions), is_hit
            )
            best = np.argsort(-LogLikelihoodRatio(is_hit)(covered, hits), kind="stable")[
                :_MAX_CONDITIONS
            ]
            conditions = [conditions[index] for index in np.sort(best)]
        rule = find_best_rule(
            np.ascontiguousarray(np.array([x.to_mask(rows) for x in conditions]).T),
            np.array([condition.weight for condition in conditions]),
            pd.factorize(np.array([condition.column for condition in conditions], object))[0],
            is_hit,
            alpha=alpha,
            min_rows=MIN_ROWS,
            is_screened=is_screened,
            adjust_log_ratio=adjust_log_ratio,
        )
        return [conditions[index] for index in rule]

    def _adjust_for_groups(
        self, rule: list[Condition], log_ratio: float, rows: np.ndarray, is_hit: Mask
    ) -> Iterator[float]:
        """Yield the rule's adjusted log-likelihood ratio under each candidate grouping."""
        is_covered = np.logical_and.reduce([condition.to_mask(rows) for condition in rule])
        categorical_columns = {condition.column for condition in rule if not condition.is_threshold}
        for grouping in self._groupings:
            if grouping.shared_columns:
                yield compute_chernoff_exponent(is_covered, is_hit, grouping.codes[rows])
            # A rule on a low-cardinality column is not adjusted for that same column.
            elif grouping.column not in categorical_columns or grouping.count > MAX_VALUES:
                yield log_ratio / estimate_variance_inflation(
                    is_covered, is_hit, grouping.codes[rows]
                )

    def _refine_thresholds(
        self, rule: list[Condition], rows: np.ndarray, is_hit: Mask
    ) -> list[Condition]:
        """Move each threshold of a significant rule if a finer one is clearly more likely."""
        rule, log_ratio = list(rule), LogLikelihoodRatio(is_hit)
        for index, condition in enumerate(rule):
            other_mask = rule[1 - index].to_mask(rows) if len(rule) == 2 else True
            choices = [condition, *refine_threshold(condition, self.metadata, self.positives)]
            covered, hits = _count_coverage((x.to_mask(rows) & other_mask for x in choices), is_hit)
            scores = np.where(covered >= MIN_ROWS, log_ratio(covered, hits), 0)
            if scores.max() > scores[0] + _MIN_LOG_RATIO_GAIN:
                rule[index] = choices[scores.argmax()]
        return rule

    def find_hits(self, members: tuple[str, ...]) -> Mask:
        """Return a mask of the positives that only `members` find, or without any, all miss."""
        result = self.result
        found = result.found_sets.found
        is_member = np.isin(result.names, members)
        hits = ~compute_union(found[~is_member])
        if members:
            hits &= result.found_sets.found_by_any
        return unpack_bits(hits, result.instances)[self.source_rows]

    @cached_property
    def _conditions(self) -> list[Condition]:
        return build_conditions(self.metadata, self.positives)

    @cached_property
    def _groupings(self) -> list[Groups]:
        return _find_groupings(self.result.predictions, self.metadata, self.positives)

    @cached_property
    def _within_group_conditions(self) -> list[Condition]:
        """Conditions on columns that vary within groups; [] if no column is constant in them."""
        shared = {column for grouping in self._groupings for column in grouping.shared_columns}
        return [x for x in self._conditions if x.column not in shared] if shared else []

    @cached_property
    def _distinct_rows(self) -> np.ndarray:
        """The positives without duplicates, whose identical outcomes would inflate significance."""
        rows = np.arange(len(self.positives))
        if not self._conditions:
            return rows
        values = pd.DataFrame({x.column: x.values for x in self._conditions}, copy=False)
        distinct = rows[~pd.util.hash_pandas_object(values, index=False).duplicated().to_numpy()]
        if len(distinct) == len(rows) or len(distinct) * _MAX_COPIES < len(rows):
            return rows
        # With few possible value combinations, equal rows are expected and are not duplicates.
        log_possible = np.log(values.nunique(dropna=False).to_numpy(float)).sum()
        return distinct if log_possible > 2.5 * math.log(len(distinct)) else rows


def _find_groupings(
    predictions: Predictions, metadata: pd.DataFrame, rows: np.ndarray
) -> list[Groups]:
    """Return the test set's groups and those that `metadata` implies, among `rows`."""
    test_set, metadata = predictions.test_set, metadata.iloc[rows]
    if (groups := test_set.groups) is None:
        is_disabled = test_set.has_explicit_groups
        return [] if is_disabled else list(find_candidate_groups(metadata, test_set.group_columns))
    if groups.column not in metadata:
        metadata = metadata.assign(**{groups.column: groups.codes[rows]})
    return list(find_candidate_groups(metadata, (*test_set.group_columns, groups.column)))


def _drop_classifier_outputs(predictions: Predictions) -> pd.DataFrame:
    """Return the metadata without copies of the classifiers' outputs, which would leak the hits."""
    metadata, classes = require_metadata(predictions), np.array(predictions.classes)

    def is_output_copy(values: pd.Series, name: str, y_pred: np.ndarray) -> bool:
        if values.dtype.kind == "f" and any(
            np.allclose(to_numeric(values), x) for x in predictions.scores.get(name, {}).values()
        ):
            return True
        is_labels = values.head(1000).nunique() <= len(classes)
        return is_labels and np.array_equal(np.asarray(encode_labels(values)), classes[y_pred])

    copies = {
        column
        for name, y_pred in zip(predictions.names, predictions.y_pred, strict=True)
        for column in metadata
        if name.casefold() in column.casefold() and is_output_copy(metadata[column], name, y_pred)
    }
    return metadata.drop(columns=list(copies)) if copies else metadata


def _sample_stratified(rows: np.ndarray, is_hit: Mask) -> np.ndarray:
    rng = np.random.default_rng(0)
    strata = rows[is_hit[rows]], rows[~is_hit[rows]]
    return np.sort(np.concatenate([rng.permutation(side)[:_MAX_ROWS] for side in strata]))


def _count_coverage(masks: Iterable[Mask], is_hit: Mask) -> Counts:
    """Count the rows and the hits in each mask, shape (2, masks)."""
    return np.array([(np.count_nonzero(x), np.count_nonzero(x & is_hit)) for x in masks]).T
