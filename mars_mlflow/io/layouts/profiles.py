"""Column profiles: what a sample of each column's values shows, computed at most once."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from mars_mlflow.data.abstentions import find_matching_labels, normalize_abstain_values
from mars_mlflow.data.labels import MAX_CLASSES, is_fraction
from mars_mlflow.data.multilabel.text import are_lists, flatten_labels
from mars_mlflow.data.predictions import Scores
from mars_mlflow.data.scores.conversion import are_probabilities
from mars_mlflow.data.task import find_conventional_positive
from mars_mlflow.io.formats.column_formats import read_numbers
from mars_mlflow.io.formats.header import is_number
from mars_mlflow.io.formats.label_column import read_labels
from mars_mlflow.io.formats.table import Table
from mars_mlflow.options import ReadOptions
from mars_mlflow.runtime.labels import match_labels, to_label_key

type Content = Literal["labels", "other labels", "probabilities", "numbers", "other"]
type Profiles = dict[str, ColumnProfile]

SAMPLE_SIZE = 2_000


@dataclass(frozen=True, eq=False)
class LabelSpace:
    """The true classes, or the true labels of a multilabel problem."""

    classes: tuple[str, ...]
    is_multilabel: bool


def infer_label_space(y_true: pd.Categorical, separator: str | None) -> LabelSpace:
    is_multilabel = separator is not None or are_lists(y_true.categories)
    labels = flatten_labels(y_true, separator) if is_multilabel else y_true
    return LabelSpace(tuple(map(str, labels.categories[:MAX_CLASSES])), is_multilabel)


def get_sample_rows(row_count: int) -> slice:
    return slice(None, None, row_count // SAMPLE_SIZE + 1)


class ColumnProfile:
    """Lazy statistics of an evenly spaced sample of `values`."""

    def __init__(self, values: pd.Series, table: Table, options: ReadOptions) -> None:
        self.values, self._table, self._options = values, table, options
        self._contents: dict[LabelSpace, Content] = {}

    @cached_property
    def sample(self) -> pd.Series:
        values, rows = self.values, get_sample_rows(len(self.values))
        if not isinstance(values.dtype, pd.StringDtype):
            return values.iloc[rows]
        # To take rows by position, Arrow would first concatenate all chunks.
        mask = np.zeros(len(values), bool)
        mask[rows] = True
        return pd.Series(values.array[mask], values.index[rows], name=values.name)

    @cached_property
    def labels(self) -> pd.Categorical:
        return read_labels(self.sample)

    @cached_property
    def numbers(self) -> Scores:
        return read_numbers(self.sample, self._table).to_numpy(dtype=float)

    @property
    def has_numbers(self) -> bool:
        """False for words or lists. One unparsable value is an error of the conversion."""
        if self.values.dtype.kind in "biuf" or self.sample.isna().all():
            return True
        return not np.isnan(self.numbers).all()

    @property
    def is_integer(self) -> bool:
        return not (self.numbers % 1 > 0).any()

    @property
    def is_categorical(self) -> bool:
        """Whether the values repeat as classes do."""
        categories = self.labels.categories
        is_few = 0 < len(categories) <= max(2, 0.8 * len(self.labels))
        return is_few and not any(map(is_fraction, categories))

    def get_content(self, space: LabelSpace) -> Content:
        """Return what the column holds, as a candidate for predictions of `space`."""
        if space not in self._contents:
            self._contents[space] = self._infer_content(space)
        return self._contents[space]

    def _infer_content(self, space: LabelSpace) -> Content:
        sample, classes, separator = self.sample, space.classes, self._options.label_separator
        if sample.dtype.kind == "f" and (sample % 1 > 0).mean() > 0.5 and sample.nunique() > 100:
            return self._infer_numeric_content()  # Encoding each number as a label is slow.
        labels = read_labels(sample, separator, classes)
        has_values = len(labels.categories) > 0
        abstentions = find_matching_labels(
            labels.categories, normalize_abstain_values(self._options.abstain)
        )
        labels = labels.remove_categories(abstentions)
        labels = flatten_labels(labels, separator) if space.is_multilabel else labels
        if has_values and labels.categories.empty:
            return "labels"  # Of a classifier that always abstains, or predicts no label.
        sizes = np.bincount(labels.codes[labels.codes >= 0], minlength=len(labels.categories))
        counts = dict(zip(labels.categories, sizes, strict=True))
        matched = match_labels(counts, classes)
        unmatched = [label for label in counts if label not in matched]
        unmatched_fraction = sum(counts[x] for x in unmatched) / max(1, int(sizes.sum()))
        if any(map(is_fraction, unmatched)):
            # A few fractions among labels are an error of the conversion.
            return "labels" if unmatched_fraction < 0.1 else self._infer_numeric_content()
        is_few = len(unmatched) <= max(2, len(classes))
        is_numeric = bool(unmatched) and all(map(is_number, unmatched))
        # Some classes, and perhaps a language model's free text.
        if matched and (is_few or (not is_numeric and unmatched_fraction < 0.9)):
            return "labels"
        if len(unmatched) == 1 and set(map(to_label_key, (*unmatched, *classes))) <= {
            "-1",
            "0",
            "1",
        }:
            return "labels"  # A constant negative prediction, where every row is a positive.
        is_coding = (
            is_numeric or find_conventional_positive(unmatched) or unmatched in (["no"], ["No"])
        )
        if is_coding and is_few and (len(unmatched) > len(classes) / 2 or not is_numeric):
            return "other labels"
        return "numbers" if is_numeric else "other"

    def _infer_numeric_content(self) -> Content:
        return "probabilities" if are_probabilities(self.numbers) else "numbers"
