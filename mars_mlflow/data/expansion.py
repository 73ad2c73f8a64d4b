"""Repeat each row by its count, for procedures that permute or split single rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mars_mlflow.data.id_lookup import Indices
from mars_mlflow.data.predictions import Predictions

MAX_EXPANDED_ROWS = 1_000_000


class Expansion(NamedTuple):
    predictions: Predictions
    """Without counts. The copies of a row share its id."""
    rows: Indices
    """The source row of each copy."""
    note: str | None
    """Set if there are fewer copies than the counts specify."""


def expand_counts(predictions: Predictions, max_rows: int = MAX_EXPANDED_ROWS) -> Expansion:
    """Return single-label `predictions` with each row repeated by its count.

    If the counts sum to more than `max_rows`, the largest classes get fewer copies, of a larger
    sample weight. Every row keeps at least one copy, so sums of weights do not change.
    """
    test_set = predictions.test_set
    counts, copies = test_set.counts, count_copies(predictions, max_rows)
    rows, note = np.arange(len(copies)).repeat(copies), None
    if counts is None:
        return Expansion(predictions, rows, note)
    expanded = replace(test_set.take(rows), counts=None)
    if len(rows) < counts.sum():
        weights = counts[rows] / copies[rows]
        if expanded.sample_weight is not None:
            weights *= expanded.sample_weight
        expanded = replace(expanded, sample_weight=weights)
        note = (
            f"The counts sum to {counts.sum():,}. Top-k metrics, the verdict, plans and rules use "
            f"a weighted sample of {len(rows):,} rows, so their tests are conservative."
        )
    scores = {
        name: {label: column[rows] for label, column in columns.items()}
        for name, columns in predictions.scores.items()
    }
    y_pred = predictions.y_pred.take(rows, axis=1)
    predictions = replace(predictions, test_set=expanded, y_pred=y_pred, scores=scores)
    return Expansion(predictions, rows, note)


def count_copies(predictions: Predictions, max_rows: int = MAX_EXPANDED_ROWS) -> np.ndarray:
    """Return the number of copies of each row in `expand_counts`, shape (rows,)."""
    if (counts := predictions.test_set.counts) is None:
        return np.ones(len(predictions.ids), np.int64)
    strata = np.zeros_like(counts) if predictions.is_multilabel else predictions.y_true
    rates = allocate_sampling_rates(np.bincount(strata, counts), max_rows)
    return np.ceil(counts * rates[strata]).astype(np.int64)


def allocate_sampling_rates(class_sizes: np.ndarray, max_rows: int) -> np.ndarray:
    """Return each class's rate under the largest common size limit that fits `max_rows`.

    >>> allocate_sampling_rates(np.array([900, 10]), 100).tolist()
    [0.1, 1.0]
    """
    sizes = np.sort(class_sizes)
    size_limit = ((max_rows - (sizes.cumsum() - sizes)) / np.arange(len(sizes), 0, -1)).max()
    return size_limit / np.maximum(class_sizes, size_limit)
