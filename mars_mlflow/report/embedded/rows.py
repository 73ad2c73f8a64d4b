"""The rows embedded in the page: all rows, or a stratified sample that fits the size limit."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from mars_mlflow.comparison.reasons.segments import require_metadata
from mars_mlflow.comparison.result import Comparison
from mars_mlflow.metrics.bitsets import Bits, compute_union, find_in_exactly, unpack_bits
from mars_mlflow.report.embedded.packing import pack_values
from mars_mlflow.report.embedded.slider import find_first_stops, locate_stops

MAX_ROWS = 100_000
MAX_PREDICTIONS = 4_000_000


def build_row_data(
    comparison: Comparison, stops: Sequence[float], sets: Sequence[np.ndarray], max_bytes: int
) -> dict[str, Any]:
    """Return at most `max_bytes` of row data. `sets` holds the row indices of extra subsets."""
    limit = min(MAX_ROWS, MAX_PREDICTIONS // len(comparison.names))
    comparison, weights = comparison.sample, comparison.listed_weights
    while True:
        rows = _sample_stratified_rows(comparison, limit)
        data = _pack_columns(comparison, rows, stops, sets)
        data["weights"] = None if weights is None else pack_values(weights[rows])
        size = len(json.dumps(data))
        if size <= max_bytes or not len(rows):
            return data
        limit = int(0.9 * len(rows) * max(max_bytes, 0) / size)


def _sample_stratified_rows(comparison: Comparison, limit: int) -> np.ndarray:
    """Sample equally from each outcome stratum, redistributing the quota of small strata."""
    sets, rows = comparison.found_sets, len(comparison.predictions.y_true)
    if rows <= limit:
        return np.arange(rows)
    by_any, by_one, by_two, is_false_positive = (
        unpack_bits(bits, rows)
        for bits in (
            sets.found_by_any,
            sets.found_by_one,
            find_in_exactly(2, sets.found),
            compute_union(sets.false_positive_bits),
        )
    )
    positive = sets.is_positive
    strata = [by_one, by_two, by_any & ~by_one & ~by_two, positive & ~by_any]
    strata += [~positive & is_false_positive, ~positive & ~is_false_positive]
    samples = []
    for index, stratum in enumerate(sorted(map(np.flatnonzero, strata), key=len)):
        sample_size = min(len(stratum), limit // (len(strata) - index))
        # Evenly spaced, since files are often sorted by class.
        samples.append(stratum[np.arange(sample_size) * len(stratum) // max(sample_size, 1)])
        limit -= sample_size
    return np.sort(np.concatenate(samples))


def _pack_columns(
    comparison: Comparison, rows: np.ndarray, stops: Sequence[float], sets: Sequence[np.ndarray]
) -> dict[str, Any]:
    """Pack the columns for `rows`, which index sample-label pairs in a multilabel task."""
    predictions, found_sets = comparison.predictions, comparison.found_sets
    sample_indices = predictions.get_entry_rows(rows)
    code_count = len(predictions.classes) + 1  # Maps -1 (no label) to the last code.

    def unpack_selected(by_classifier: Bits) -> np.ndarray:
        return np.stack(
            [unpack_bits(bits, len(predictions.y_true))[rows] for bits in by_classifier]
        )

    return {
        "length": len(rows),
        "ids": pack_values([str(row) for row in predictions.ids[sample_indices].tolist()]),
        "classes": pack_values(list(predictions.classes)),
        "truth": pack_values(predictions.y_true[rows] % code_count),
        "positive": pack_values(found_sets.is_positive[rows]),
        "answers": pack_values(predictions.y_pred[:, rows] % code_count),
        "found": pack_values(unpack_selected(found_sets.found)),
        "alarms": pack_values(unpack_selected(found_sets.false_positive_bits)),
        "firstStops": pack_values(_compute_first_stops(comparison, rows, stops)) if stops else None,
        "sets": pack_values(
            np.array(
                [np.isin(sample_indices, set_indices, kind="table") for set_indices in sets], bool
            )
        ),
        "shown": pack_values(
            [
                _format_metadata_column(comparison, column, sample_indices)
                for column in comparison.show
            ]
        ),
    }


def _format_metadata_column(
    comparison: Comparison, column: str, rows: np.ndarray
) -> tuple[str, list[str]]:
    """Format one `show` column. No other metadata values are embedded in the page."""
    values = require_metadata(comparison.predictions, for_folds=True)[column].iloc[rows]
    text = values.map("{:.15g}".format) if values.dtype.kind == "f" else values.astype("str")
    return column, text.where(values.notna(), "").tolist()


def _compute_first_stops(
    comparison: Comparison, rows: np.ndarray, stops: Sequence[float]
) -> np.ndarray:
    """Return shape (classifiers, rows), with `len(stops)` for a classifier without scores.

    A row with a count enters at the stop of its first copy.
    """
    rankings, _, cutoffs = locate_stops(comparison, stops)
    source_rows = comparison.expansion.rows[rankings.rows]
    stop_indices = np.full((len(comparison.names), len(rows)), len(stops), np.uint8)
    indices = np.full(comparison.instances, -1)
    indices[rows] = np.arange(len(rows))
    copies = np.flatnonzero(indices[source_rows] >= 0)
    for member, name in enumerate(rankings.names):
        first_stops = find_first_stops(rankings.get_ordinal_ranks(member)[copies], cutoffs[member])
        by_row = stop_indices[comparison.names.index(name)]
        np.minimum.at(by_row, indices[source_rows[copies]], first_stops)
    return stop_indices
