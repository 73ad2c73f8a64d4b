"""Predictions before and after they are joined into a cohort."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mars_mlflow.data.id_lookup import Indices
from mars_mlflow.data.multilabel.sets import LabelSets
from mars_mlflow.data.provenance import InputProvenance
from mars_mlflow.data.row_values import RowValues, get_row_values
from mars_mlflow.data.testset import TestSet
from mars_mlflow.data.weights import Weights

Codes = NDArray[np.signedinteger]
Mask = NDArray[np.bool_]
Scores = NDArray[np.floating]
ScoreKind = Literal["confidence", "logit", "decision"]


@dataclass(frozen=True, eq=False)
class ClassifierPredictions:
    """One classifier's input rows, in any order and not yet validated."""

    name: str
    ids: pd.Index
    """From `encode_ids`."""
    y_true: pd.Categorical
    """From `encode_labels`, like `y_pred`."""
    y_pred: pd.Categorical
    scores: Mapping[str | None, Scores] = field(default_factory=dict)
    """A column per class. The key `None` holds an unlabeled score, whose class is not stated."""
    family: str | None = None
    is_user_input: bool = False
    """From a user's file or arrays, where labels and score columns may be coded in any way."""
    score_kind: ScoreKind | None = None
    """The kind that the score columns' names declare. If None, it is inferred from the values."""
    may_abstain: bool = False
    """Whether a missing prediction is an abstention, rather than an error."""
    label_sets: tuple[LabelSets, LabelSets] | None = None
    """If multilabel, the label set of each category of `y_true` and `y_pred`."""
    row_values: RowValues = field(default_factory=dict)
    """Weights, counts, groups and costs, in the order of `ids`."""
    is_labeled: bool = True
    """If false, every value of `y_true` is missing, and its categories are the classes."""


@dataclass(frozen=True, eq=False)
class Predictions:
    """Validated predictions of one or more classifiers on one test set. See `alignment`.

    The unit of counting is an *entry*: here a row, in `MultilabelPredictions` a (row, label) pair.
    """

    test_set: TestSet
    classes: tuple[str, ...]
    """Every label that is true or predicted for some row, sorted."""
    names: tuple[str, ...]
    families: tuple[str, ...]
    """One per name. A classifier without siblings is its own family."""
    y_pred: Codes
    """Shape (classifiers, entries): indices into `classes`, or -1 for an abstention."""
    scores: Mapping[str, Mapping[str, Scores]]
    """Name to class to shape (rows,); higher is more likely. Any may be absent or hold NaN."""
    provenance: InputProvenance = field(default_factory=InputProvenance)

    is_multilabel: ClassVar[bool] = False
    has_segment_metadata: ClassVar[bool] = False
    """Whether each metadata column is a categorical of segment conditions, such as `<30`."""

    @property
    def ids(self) -> pd.Index:
        return self.test_set.ids

    @property
    def y_true(self) -> Codes:
        return self.test_set.y_true

    @property
    def notes(self) -> tuple[str, ...]:
        return self.provenance.notes + self.provenance.metadata_notes

    @property
    def undefined_reason(self) -> str | None:
        """Why the metrics that depend on all rows are undefined, if the rows are such a sample."""
        return design.undefined_reason if (design := self.test_set.design) else None

    @cached_property
    def undersampled_classes(self) -> tuple[str, ...]:
        """The classes without per-class rates. If there is one, macro averages are undefined."""
        if (design := self.test_set.design) is None:
            return ()
        mask = design.find_undersampled_classes(self.y_true, len(self.classes))
        return tuple(
            x for x, is_undersampled in zip(self.classes, mask, strict=True) if is_undersampled
        )

    @cached_property
    def entry_weights(self) -> Weights | None:
        """Shape (entries,): the weight of each entry's row; None if unweighted."""
        return self.test_set.weights

    @cached_property
    def class_sizes(self) -> dict[str, float]:
        """The row count or total weight of each true class; 0 if it is only predicted."""
        counts: np.ndarray
        if self.is_multilabel or self.entry_weights is not None:
            weights = self.entry_weights
            counts = np.bincount(self.y_true + np.intp(1), weights, len(self.classes) + 1)[1:]
            counts = counts if weights is None else counts.astype(weights.dtype)
        elif len(self.classes) == 2:  # Many times faster than bincount.
            second = np.count_nonzero(self.y_true)
            counts = np.array([len(self.y_true) - second, second])
        else:
            counts = np.bincount(self.y_true, minlength=len(self.classes))
        return dict(zip(self.classes, counts.tolist(), strict=True))

    @property
    def true_classes(self) -> tuple[str, ...]:
        """The classes that a macro average includes."""
        return tuple(label for label, size in self.class_sizes.items() if size)

    @cached_property
    def abstentions(self) -> NDArray[np.int64]:
        """Shape (classifiers,): the number of rows on which each abstains."""
        return np.array(
            [np.count_nonzero(self.get_abstention_mask(x)) for x in range(len(self.names))]
        )

    @cached_property
    def abstention_weights(self) -> np.ndarray:
        """Shape (classifiers,): like `abstentions`, but summing the rows' weights."""
        if (weights := self.test_set.weights) is None or not self.abstentions.any():
            return self.abstentions
        masks = map(self.get_abstention_mask, range(len(self.names)))
        return np.array([weights.sum(where=mask) for mask in masks])

    def get_abstention_mask(self, classifier_index: int) -> Mask:
        """Return the rows on which one classifier abstains, shape (rows,)."""
        return self.y_pred[classifier_index] < 0

    def get_entry_rows(self, entries: Indices) -> Indices:
        """Return the row index of each of `entries`."""
        return entries

    def broadcast_to_entries(self, row_values: np.ndarray) -> np.ndarray:
        """Expand shape (rows,) to shape (entries,)."""
        return row_values

    def count_per_row(self, entries: Mask) -> np.ndarray:
        """Count the selected `entries` of each row, shape (rows,)."""
        return entries.view(np.int8)

    def select_ids(self, entries: Mask) -> pd.Index:
        """Return the ids of the rows that have any of `entries`."""
        ids = self.ids[self.count_per_row(entries) > 0]
        return ids if self.test_set.count_column is None else ids.unique()

    def decode_labels(self, codes: Codes, classifier_index: int | None = None) -> pd.Categorical:
        """Convert `y_true` or one `y_pred` to a string per row; NaN for abstentions."""
        return pd.Categorical.from_codes(codes, pd.Index(self.classes))

    def to_one_vs_rest(self, label: str) -> Predictions:
        """Return single-label predictions for the one-vs-rest comparison of `label`."""
        return self

    def extract_classifier(self, name: str) -> ClassifierPredictions:
        """Return one classifier's rows in their input form."""
        classifier_index = self.names.index(name)
        return ClassifierPredictions(
            name=name,
            ids=self.ids,
            y_true=self.decode_labels(self.y_true),
            y_pred=self.decode_labels(self.y_pred[classifier_index], classifier_index),
            scores=dict(self.scores.get(name, {}).items()),
            family=self.families[classifier_index],
            may_abstain=bool(self.abstentions[classifier_index]),
            row_values=get_row_values(self.test_set),
        )
