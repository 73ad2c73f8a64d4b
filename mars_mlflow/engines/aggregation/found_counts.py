"""The MARS counts of a log, from its patterns or, if those are too many, from sums by pair."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations

import narwhals as nw
import numpy as np

from mars_mlflow.comparison.classifier_sets import Group, build_group
from mars_mlflow.data.predictions import Predictions
from mars_mlflow.data.task import Task
from mars_mlflow.engines.aggregation.log_queries import LogQueries
from mars_mlflow.engines.aggregation.outcomes import FINDERS, OutcomeMasks, build_union
from mars_mlflow.engines.backends.engine import Frame
from mars_mlflow.engines.prediction_log import TRUE
from mars_mlflow.metrics.binomial import Floats, safe_divide
from mars_mlflow.metrics.bitsets import Counts
from mars_mlflow.metrics.found_sets import FoundSets


class PatternCounts(FoundSets):
    """`FoundSets` of cells. The cells have no groups, so the engine computes their effect."""

    def __init__(self, cells: Predictions, task: Task, queries: LogQueries) -> None:
        super().__init__(cells, task)
        self._queries, self._outcomes = queries, OutcomeMasks(queries.log, task)

    @cached_property
    def design_effect(self) -> float:
        return estimate_design_effects(self._queries, self._outcomes, self._outcomes.frame).item()


class PairCounts(PatternCounts):
    """Takes single classifiers' counts from `couple_marginals`, and queries all joint counts."""

    def __init__(self, marginals: Predictions, task: Task, queries: LogQueries) -> None:
        super().__init__(marginals, task, queries)
        self.found_by_class = self.count_by_class(self.found)
        del self.found, self.found_by_any, self.false_positive_bits  # They are not the log's.
        outcomes = self._outcomes
        totals = queries.sum_masks(
            [outcomes.is_found, *outcomes.exclusive],
            nw.col(TRUE),
            len(marginals.classes),
            outcomes.frame,
        ).T
        self.found_by_any_by_class, self.exclusive_by_class = totals[0], totals[1:]
        self.total_found, self.shinethrough = totals[0].sum().item(), totals[1:].sum(axis=1)

    @cached_property
    def pair_shinethrough(self) -> Counts:
        counts = self._overlaps[0] + np.add.outer(self.shinethrough, self.shinethrough)
        np.fill_diagonal(counts, self.shinethrough)
        return counts

    @cached_property
    def pair_true_positives(self) -> Counts:
        return _count_unions(self.true_positives, self._overlaps[1])

    @cached_property
    def pair_false_positives(self) -> Counts:
        return _count_unions(self.false_positives, self._overlaps[2])

    def count_added_false_positives(self, members: Sequence[int]) -> Counts:
        outcomes = self._outcomes
        masks = [
            outcomes.false_positives[member]
            & ~build_union(outcomes.get_shared_false_positives(member, x) for x in members[:index])
            for index, member in enumerate(members)
        ]
        return self._queries.sum_masks(masks)[0]

    def count_family_shinethrough(self) -> Counts:
        found, families = self._outcomes.found, np.array(self.predictions.families)
        masks = [
            mask & (nw.col(FINDERS) == nw.sum_horizontal(found[x].cast(nw.Int32) for x in siblings))
            for mask, family in zip(found, families, strict=True)
            for siblings in [np.flatnonzero(families == family)]
        ]
        return self._queries.sum_masks(masks, frame=self._outcomes.frame)[0]

    @cached_property
    def _overlaps(self) -> Counts:
        """Shape (3, classifiers, classifiers): exclusive, true and false positives of both."""
        outcomes, count = self._outcomes, len(self.names)
        pairs = list(combinations(range(count), 2))
        true = self._queries.sum_masks(
            [outcomes.found[x] & outcomes.found[y] for x, y in pairs],
            (nw.col(FINDERS) == 2).cast(nw.Int32),
            2,
            outcomes.frame.filter(outcomes.is_found),
        )
        false = self._queries.sum_masks(
            [outcomes.get_shared_false_positives(*pair) for pair in pairs],
            frame=outcomes.frame.filter(build_union(outcomes.false_positives)),
        )
        overlaps = np.zeros((3, count, count), true.dtype)
        overlaps[:, *np.triu_indices(count, 1)] = true[1], true.sum(axis=0), false[0]
        return overlaps + overlaps.transpose(0, 2, 1)


def estimate_design_effects(
    queries: LogQueries, outcomes: OutcomeMasks, frame: Frame, key: str = "", key_count: int = 1
) -> Floats:
    """Compute `FoundSets.design_effect` for each code in the column `key` of `frame`."""
    effects = np.ones(key_count)
    if not (queries.has_groups or queries.has_sample_weight):
        return effects
    masks = {f"hits_{x}": mask for x, mask in enumerate([*outcomes.exclusive, *outcomes.found])}
    weight = nw.col("sample_weight") if queries.has_sample_weight else nw.lit(1.0)
    unit_weight = weight * queries.count if queries.has_groups else weight
    units = frame.filter(outcomes.is_found).with_columns(
        key=nw.col(key) if key else nw.col(TRUE) * 0,
        trials=unit_weight,
        squares=queries.count * weight * weight,
        **{name: mask.cast(nw.Int32) * unit_weight for name, mask in masks.items()},
    )
    if queries.has_groups:
        units, group_keys = queries.add_group_keys(units)
        units = units.group_by("key", *group_keys).agg(nw.col("trials", "squares", *masks).sum())
    multiplicity, trials = nw.lit(1) if queries.has_groups else queries.count, nw.col("trials")
    sums = {"squares": nw.col("squares").sum()}
    for name in ("trials", *masks):
        total = nw.col(name) * multiplicity
        terms = {"total": total, "square": total * nw.col(name), "product": total * trials}
        sums |= {f"{name}_{kind}": x.sum() for kind, x in terms.items()}
    table = queries.collect(units.group_by("key").agg(**sums), key_count)
    table = table[table["trials_total"] > 0]
    moments = table.iloc[:, 2:].to_numpy(float).reshape(len(table), len(masks) + 1, 3)
    hits, square, product = moments.transpose(2, 1, 0)
    rates = hits / hits[0]
    variances = square - 2 * rates * product + rates**2 * square[0]
    ratios = safe_divide(variances, hits * (1 - rates) * (rates < 1 - 1e-12))
    kish_effects = table["squares"].to_numpy(float) / hits[0]
    effects[table["key"].to_numpy(np.intp)] = np.fmax(kish_effects, np.fmax.reduce(ratios))
    return effects


def query_group(queries: LogQueries, sets: FoundSets, members: Sequence[int]) -> Group:
    """Score the union of `members`, like `compute_group_metrics`."""
    outcomes = OutcomeMasks(queries.log, sets.task)
    inside = build_union(outcomes.found[x] for x in members)
    outside = build_union(mask for x, mask in enumerate(outcomes.found) if x not in members)
    masks = [inside, inside & ~outside, outside & ~inside]
    masks.append(build_union(outcomes.false_positives[x] for x in members))
    ids = [queries.collect_ids(mask) for mask in masks]
    return build_group(sets, members, queries.sum_masks(masks[:3])[0], ids)


def _count_unions(singles: Counts, overlaps: Counts) -> Counts:
    return np.add.outer(singles, singles) - overlaps - np.diag(singles)
