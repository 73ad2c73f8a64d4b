"""The comparison's tables: a row per classifier, per pair, per class or per segment."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby

import numpy as np
import pandas as pd

from mars_mlflow.comparison.reasons.segments import Segment
from mars_mlflow.data.id_lookup import Indices
from mars_mlflow.metrics.binomial import safe_divide
from mars_mlflow.metrics.bitsets import Bits, Counts, pack_bits
from mars_mlflow.metrics.found_sets import FoundSets
from mars_mlflow.metrics.performance import compute_metric_columns, compute_rates, get_curve_areas
from mars_mlflow.metrics.sample_intervals import (
    Bounds,
    estimate_score_intervals,
    estimate_segment_intervals,
    estimate_union_intervals,
)
from mars_mlflow.metrics.score_cache import ScoreCache

_CLASS_RATES = ["shinethrough", "occlusion", "precision", "recall", "f1"]
_CLASS_RATES += ["roc_auc", "average_precision"]


def build_summary_frame(sets: FoundSets, score_cache: ScoreCache) -> pd.DataFrame:
    """Build `Comparison.summary` without its intervals."""
    predictions = sets.predictions
    columns = {
        "family": pd.array(predictions.families, dtype="str"),
        **_build_mars_columns(
            sets.shinethrough,
            sets.true_positives,
            sets.false_positives,
            sets.total_found,
        ),
        **compute_metric_columns(sets, score_cache),
    }
    if sets.task.pools_classes:
        exclusive, found, found_by_any = _count_by_class(sets)
        is_defined = found_by_any > 0
        is_estimable = not (predictions.undefined_reason or predictions.undersampled_classes)
        for score, counts in ("shinethrough", exclusive), ("occlusion", found_by_any - found):
            total = (counts[:, is_defined] / found_by_any[is_defined]).sum(axis=1)
            columns[f"{score}_macro"] = safe_divide(total, is_defined.sum() * is_estimable)
    if max(Counter(predictions.families).values()) > 1:
        counts = sets.count_family_shinethrough()
        columns["shinethrough_vs_families"] = safe_divide(counts, sets.total_found)
        columns["shinethrough_vs_families_count"] = counts
    return pd.DataFrame(columns, index=sets.names.rename("classifier"), copy=False)


def build_pairs_frame(sets: FoundSets) -> pd.DataFrame:
    """Build `Comparison.pairs`."""
    names = sets.names.array
    upper_triangle = np.triu_indices(len(names), 1)
    tp, fp = sets.pair_true_positives[upper_triangle], sets.pair_false_positives[upper_triangle]
    pairs = pd.DataFrame(
        {
            "first": names.take(upper_triangle[0]),
            "second": names.take(upper_triangle[1]),
            **_build_mars_columns(sets.pair_shinethrough[upper_triangle], tp, fp, sets.total_found),
            "precision": safe_divide(tp, tp + fp),
            "recall": safe_divide(tp, sets.positives),
        },
        copy=False,
    )
    if design := sets.predictions.test_set.design:
        insert_bounds(pairs, estimate_union_intervals(sets, design, *upper_triangle))
    return add_intervals(pairs, sets, *upper_triangle)


def add_intervals(frame: pd.DataFrame, sets: FoundSets, *members: Indices) -> pd.DataFrame:
    """Return `frame` with the bounds of each score's interval inserted after its count.

    `members` are the indices of each row's two classifiers, unless it has a row per classifier.
    """
    frame, design = frame.copy(deep=False), sets.predictions.test_set.design
    members = members or (np.arange(len(frame)),) * 2
    if design:
        return insert_bounds(frame, estimate_score_intervals(sets, design, *members))
    scores = "shinethrough", "occlusion"
    bounds = {x: sets.estimate_intervals(frame[f"{x}_count"].to_numpy()) for x in scores}
    return insert_bounds(frame, bounds)


def insert_bounds(frame: pd.DataFrame, bounds: Mapping[str, Bounds]) -> pd.DataFrame:
    """Insert `*_low` and `*_high` into `frame` after each metric or its count, and return it."""
    for name, (low, high) in bounds.items():
        index = list(frame).index(f"{name}_count" if f"{name}_count" in frame else name) + 1
        frame.insert(index, f"{name}_low", low)
        frame.insert(index + 1, f"{name}_high", high)
    return frame


def build_per_class_frame(pooled: FoundSets, score_cache: ScoreCache) -> pd.DataFrame:
    """Build `Comparison.per_class`."""
    names, labels = pooled.predictions.names, list(score_cache.class_sizes)
    codes = pd.Index(pooled.predictions.classes).get_indexer(pd.Index(labels))
    *by_classifier, found_by_any = _count_by_class(pooled)
    exclusive, tp, predicted = (
        counts[:, codes].T.ravel() for counts in (*by_classifier, pooled.predicted_by_class)
    )
    found = found_by_any[codes].repeat(len(names))
    positives = np.repeat(list(score_cache.class_sizes.values()), len(names))
    if pooled.predictions.undefined_reason:
        positives = np.full(len(positives), np.nan)
    frame = pd.DataFrame(
        {
            "class": pd.array(labels, dtype="str").repeat(len(names)),
            "classifier": pd.array(names * len(labels), dtype="str"),
            **_build_subset_columns(positives, found, exclusive, tp, predicted - tp),
            **get_curve_areas(score_cache.get_class_curves()),
        }
    )
    if undersampled := pooled.predictions.undersampled_classes:
        frame.loc[frame["class"].isin(undersampled), _CLASS_RATES] = np.nan
    if (design := pooled.predictions.test_set.design) and not design.covers_unflagged_rows:
        return frame[frame["class"] == design.positive].reset_index(drop=True)
    return frame


def build_segment_frame(sets: FoundSets, segments: Sequence[Segment]) -> pd.DataFrame:
    """Build the result of `Comparison.by`."""
    predictions, names = sets.predictions, sets.predictions.names
    partitions = []  # The segments of one column are disjoint, so one pass counts them all.
    for _, group in groupby(segments, lambda segment: segment.column):
        members = list(group)
        codes = np.full(len(predictions.ids), len(members))
        for code, segment in enumerate(members):
            codes[segment.rows] = code
        partitions.append((predictions.broadcast_to_entries(codes), len(members)))

    def count_by_segment(bits: Bits) -> Counts:
        """Count per segment and classifier. `bits` is one set, or one per classifier."""
        counts = np.zeros((len(segments), len(np.atleast_2d(bits))), sets.true_positives.dtype)
        for index, mask in enumerate(map(sets.to_mask, np.atleast_2d(bits)) if segments else ()):
            parts = [sets.counter.count_by_code(x, mask, size + 1)[:-1] for x, size in partitions]
            counts[:, index] = np.concatenate(parts)
        return np.broadcast_to(counts, (len(segments), len(names))).flatten()

    positives, found = (
        count_by_segment(pack_bits(sets.is_positive)),
        count_by_segment(sets.found_by_any),
    )
    exclusive, tp = count_by_segment(sets.found & sets.found_by_one), count_by_segment(sets.found)
    fp = count_by_segment(sets.false_positive_bits)
    weights = predictions.test_set.weights
    sizes = [len(x.rows) if weights is None else weights[x.rows].sum() for x in segments]
    if predictions.undefined_reason:
        positives, sizes = positives * np.nan, [np.nan if x else 0 for x in sizes]
    rows = np.array(sizes, sets.true_positives.dtype).repeat(len(names))
    frame = format_segment_counts(names, segments, rows, positives, found, exclusive, tp, fp)
    if design := predictions.test_set.design:
        insert_bounds(frame, estimate_segment_intervals(sets, design, [x.rows for x in segments]))
    return frame


def format_segment_counts(
    names: tuple[str, ...], segments: Sequence[Segment], rows: Counts, *counts: Counts
) -> pd.DataFrame:
    """Label `rows` and the `counts` of `_build_subset_columns`, by segment and then classifier."""
    return pd.DataFrame(
        {
            "column": pd.array([segment.column for segment in segments], dtype="str").repeat(
                len(names)
            ),
            "segment": pd.array([segment.name for segment in segments], dtype="str").repeat(
                len(names)
            ),
            "classifier": pd.array(names * len(segments), dtype="str"),
            "rows": rows,
            **_build_subset_columns(*counts),
        }
    )


def _build_subset_columns(
    positives: Counts, found: Counts, exclusive: Counts, tp: Counts, fp: Counts
) -> dict[str, np.ndarray]:
    """Build the columns of row subsets, such as classes, each with its denominator `found`."""
    return {
        "positives": positives,
        "found": found,
        "missed_by_all": positives - found,
        **_build_mars_columns(exclusive, tp, fp, found),
        **compute_rates(tp, fp, positives),
    }


def _build_mars_columns(
    exclusive: Counts, tp: Counts, fp: Counts, found: Counts | float
) -> dict[str, np.ndarray]:
    return {
        "shinethrough": safe_divide(exclusive, found),
        "shinethrough_count": exclusive,
        "occlusion": safe_divide(found - tp, found),
        "occlusion_count": found - tp,
        "true_positives": tp,
        "false_positives": fp,
    }


def _count_by_class(pooled: FoundSets) -> tuple[Counts, Counts, Counts]:
    """Count exclusive and all true positives, shape (classifiers, classes), and their union's."""
    return pooled.exclusive_by_class, pooled.found_by_class, pooled.found_by_any_by_class
