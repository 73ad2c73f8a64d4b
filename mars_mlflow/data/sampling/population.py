"""Predictions without true labels, and what identifies them whatever their order and names."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mars_mlflow.data.id_lookup import Indices
from mars_mlflow.data.predictions import Codes, Predictions, Scores
from mars_mlflow.data.sampling.hashing import compute_checksum_terms, to_id_numbers
from mars_mlflow.data.weights import Weights

UNFLAGGED, FLAGGED, ABSTAINED = 0, 1, 2


@dataclass(frozen=True, eq=False)
class Population:
    """The rows that a sample is drawn from. Fields are as in a single-label `Predictions`.

    A query engine aggregates most rows: the first `len(ids)` entries of `y_pred` and `weights` are
    single rows, and each further entry is the total of the other rows with its predictions.
    """

    ids: pd.Index
    classes: tuple[str, ...]
    names: tuple[str, ...]
    y_pred: Codes
    scores: Mapping[str, Mapping[Any, Scores]] = field(default_factory=dict)
    """They may increase or decrease with the positive class."""
    weights: Weights | None = None
    row_counts: Indices | None = None
    """The number of rows in each entry; None if no entry is aggregated."""

    @classmethod
    def from_predictions(cls, predictions: Predictions) -> Self:
        """Discard the true labels of `predictions`."""
        x = predictions
        return cls(x.ids, x.classes, x.names, x.y_pred, x.scores, x.test_set.weights)

    def count_rows(self, mask: np.ndarray | None = None) -> int:
        """Count the rows in the entries that `mask` selects, by default in all."""
        if self.row_counts is None:
            return len(self.ids) if mask is None else int(np.count_nonzero(mask))
        return int(self.row_counts.sum(where=True if mask is None else mask))

    def count_predictions(self) -> list[int]:
        """Return how often each class is predicted, by all classifiers together."""
        codes = range(len(self.classes))
        return [sum(self.count_rows(x == code) for x in self.y_pred) for code in codes]

    def sum_squared_weights(self, entries: Indices) -> float:
        assert self.weights is not None
        return np.square(self.weights[entries], dtype=float).sum()

    def sum_checksum_terms(self) -> np.ndarray:
        """Return the sum of the ids' terms in each entry. Every query engine computes the same."""
        return compute_checksum_terms(to_id_numbers(self.ids)).astype(float)

    def load_rows(self, strata: Any, counts: Indices, seed: int) -> Self:
        """Return a population that has `counts` or more random single rows in each of `strata`."""
        return self

    @cached_property
    def checksums(self) -> NDArray[np.int64]:
        """Shape (classifiers, classes + 1): a checksum of the ids of each class; abstentions last.

        It is 0 only if there is no such row.
        """
        terms = self.sum_checksum_terms()
        sums = [np.bincount(x + np.intp(1), terms, len(self.classes) + 1) for x in self.y_pred]
        return np.roll(sums, -1, axis=1).astype(np.int64)

    def map_codes_to_states(self, positive: str) -> NDArray[np.int8]:
        """Shape (classes + 1,): `UNFLAGGED`, `FLAGGED` or `ABSTAINED` for each code.

        A label that only some classifiers predict, such as "ERROR", counts as an abstention,
        because a gate may count it as an error.
        """
        positive_code = self.classes.index(positive)
        is_negative = self.checksums.all(axis=0)
        is_negative[[positive_code, -1]] = False
        if not is_negative.any():  # Each classifier has its own label for negatives.
            is_negative[:-1] = True
        states = np.where(is_negative, UNFLAGGED, ABSTAINED).astype(np.int8)
        states[positive_code] = FLAGGED
        return states

    def compute_signatures(self, positive: str | None) -> list[tuple[int, ...]]:
        """Return checksums per classifier that depend on no name, label spelling or row order."""
        checksums = self.checksums
        if positive is None:
            totals = checksums[:, :-1].sum(axis=0)
            table = checksums[:, [*totals.argsort()[np.count_nonzero(totals == 0) :], -1]]
        else:
            table = checksums @ np.eye(3, dtype=np.int64)[self.map_codes_to_states(positive)]
        return list(map(tuple, table.tolist()))

    def get_scores(self, name: str, positive: str) -> Scores | None:
        """Return the column that ranks `positive`, in either direction, if there is one."""
        columns = self.scores.get(name, {})
        if positive in columns:
            return columns[positive]
        return next(iter(columns.values()), None) if len(columns) == 1 else None
