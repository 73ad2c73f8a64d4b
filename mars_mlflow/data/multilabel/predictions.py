"""The aligned predictions of a multilabel cohort."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from mars_mlflow.data.id_lookup import Indices
from mars_mlflow.data.multilabel.sets import LabelSets
from mars_mlflow.data.multilabel.text import to_json_lists
from mars_mlflow.data.predictions import ClassifierPredictions, Codes, Mask, Predictions
from mars_mlflow.data.weights import Weights, quantize_weights


@dataclass(frozen=True, eq=False, kw_only=True)
class MultilabelPredictions(Predictions):
    """Entries are the (row, label) pairs that are true or that some classifier predicts.

    `y_true` and `y_pred` hold an entry's label where it is true or predicted, and -1 elsewhere. All
    other pairs are true negatives of every classifier, so they are counted but not stored.
    """

    entry_rows: Indices
    """Shape (entries,), ascending."""
    abstention_mask: Mask
    """Shape (classifiers, rows)."""
    true_labels: tuple[str, ...]
    """The labels of y_true: all columns of an indicator matrix, or else those that occur."""

    is_multilabel = True

    @cached_property
    def entry_weights(self) -> Weights | None:
        weights = self.test_set.weights
        return None if weights is None else quantize_weights(weights[self.entry_rows])

    @property
    def true_classes(self) -> tuple[str, ...]:
        return self.true_labels

    def get_abstention_mask(self, classifier_index: int) -> Mask:
        return self.abstention_mask[classifier_index]

    def get_entry_rows(self, entries: Indices) -> Indices:
        return self.entry_rows[entries]

    def broadcast_to_entries(self, row_values: np.ndarray) -> np.ndarray:
        return row_values[self.entry_rows]

    def count_per_row(self, entries: Mask) -> np.ndarray:
        return np.bincount(self.entry_rows.compress(entries), minlength=len(self.ids))

    def decode_labels(self, codes: Codes, classifier_index: int | None = None) -> pd.Categorical:
        column = to_json_lists(self._build_label_sets(codes))
        if classifier_index is not None:
            column[self.get_abstention_mask(classifier_index)] = None
        return column

    def extract_classifier(self, name: str) -> ClassifierPredictions:
        rows, classifier_index = super().extract_classifier(name), self.names.index(name)
        true, predicted = map(self._build_label_sets, (self.y_true, self.y_pred[classifier_index]))
        true_labels = set(self.true_labels)
        known_labels = tuple(label if label in true_labels else "" for label in self.classes)
        true = _index_by_category(replace(true, labels=known_labels), rows.y_true)
        return replace(rows, label_sets=(true, _index_by_category(predicted, rows.y_pred)))

    def to_one_vs_rest(self, label: str) -> Predictions:
        code = self.classes.index(label)
        y_true, *y_pred = (
            self.count_per_row(codes == code).astype(np.int8)
            for codes in (self.y_true, *self.y_pred)
        )
        return Predictions(
            test_set=replace(self.test_set, y_true=y_true),
            classes=(f"not {label}", label),
            names=self.names,
            families=self.families,
            y_pred=np.where(self.abstention_mask, np.int8(-1), y_pred),
            scores={name: {label: x[label]} for name, x in self.scores.items() if label in x},
            provenance=self.provenance,
        )

    def _build_label_sets(self, codes: Codes) -> LabelSets:
        """Return one label set per row."""
        starts = np.append([0], self.count_per_row(codes >= 0).cumsum())
        return LabelSets(self.classes, starts, codes.compress(codes >= 0))


def _index_by_category(by_row: LabelSets, column: pd.Categorical) -> LabelSets:
    row_by_category = np.full(len(column.categories) + 1, -1)
    row_by_category[column.codes] = np.arange(len(column))
    return by_row.take(row_by_category[:-1])
