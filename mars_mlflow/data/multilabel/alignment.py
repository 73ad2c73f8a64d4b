"""Encode classifiers' label sets on one vocabulary and one list of (row, label) entries."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from mars_mlflow.data.abstentions import mark_abstentions, mark_multilabel_abstentions
from mars_mlflow.data.id_lookup import Indices
from mars_mlflow.data.labels import (
    assign_class_codes,
    describe_merged_variants,
    merge_label_variants,
    quote_names,
)
from mars_mlflow.data.multilabel.sets import LabelSets
from mars_mlflow.data.multilabel.text import are_lists, find_joined_label, parse_sets
from mars_mlflow.data.predictions import ClassifierPredictions, Codes, Scores
from mars_mlflow.errors import MarsError
from mars_mlflow.runtime.labels import match_labels, normalize_label, sort_labels

_NO_LABELS = "[]"
MAX_ENTRIES = 500_000_000
"""Columns times entries."""

_SORT_BATCH_SIZE = 1 << 17
"""Labels to sort at a time: few enough for the CPU cache."""


def parse_label_sets(
    classifiers: Sequence[ClassifierPredictions], separator: str | None, abstain: Sequence[str]
) -> list[ClassifierPredictions]:
    """Mark abstentions, and parse all labels as sets if any column is multilabel."""
    if separator is not None:  # In delimited text, an empty value is the empty set.
        classifiers = [_fill_missing_labels(x, "" not in abstain) for x in classifiers]
    classifiers = [mark_abstentions(x, abstain) for x in classifiers]
    if separator is None and not any(map(_has_lists, classifiers)):
        return classifiers
    y_true_by_id = {id(x.y_true): x.y_true for x in classifiers if not x.label_sets}
    true_sets = {key: parse_sets(column, separator) for key, column in y_true_by_id.items()}

    def parse_classifier(classifier: ClassifierPredictions) -> ClassifierPredictions:
        true = true_sets[id(classifier.y_true)]
        is_positional = true.has_positional_labels
        predicted = parse_sets(classifier.y_pred, separator, prefer_indicators=is_positional)
        return replace(classifier, label_sets=(true, predicted))

    return [
        mark_multilabel_abstentions(x if x.label_sets else parse_classifier(x), abstain)
        for x in classifiers
    ]


def encode_multilabel(
    classifiers: Sequence[ClassifierPredictions],
) -> tuple[dict[str, Any], list[str]]:
    """Return the fields of `MultilabelPredictions` for aligned classifiers, and notes."""
    first, vocabulary = classifiers[0], _Vocabulary(classifiers)
    true_sets = vocabulary.encode_sets(first.y_true, _get_label_sets(first)[0])
    for classifier in classifiers[1:]:
        if classifier.y_true is not first.y_true:
            other_sets = vocabulary.encode_sets(classifier.y_true, _get_label_sets(classifier)[0])
            _validate_same_true_labels(first, classifier, true_sets, other_sets)
    predicted_sets = [vocabulary.encode_sets(x.y_pred, _get_label_sets(x)[1]) for x in classifiers]
    entry_rows, codes = merge_entries([true_sets, *predicted_sets])
    notes = [
        note
        for classifier, sets in zip(classifiers, predicted_sets, strict=True)
        for note in vocabulary.check_unknown_labels(classifier, sets.members)
    ]
    scores = {x.name: vocabulary.match_scores(x, notes) for x in classifiers}
    return {
        "classes": vocabulary.classes,
        "true_labels": vocabulary.true_labels,
        "y_true": codes[0],
        "y_pred": codes[1:],
        "entry_rows": entry_rows,
        "abstention_mask": np.stack([x.y_pred.codes < 0 for x in classifiers]),
        "scores": {name: columns for name, columns in scores.items() if columns},
    }, [*vocabulary.notes, *notes]


class _Vocabulary:
    """All labels of a cohort, normalized to the variants in the first classifier's y_true."""

    def __init__(self, classifiers: Sequence[ClassifierPredictions]) -> None:
        true = _get_label_sets(classifiers[0])[0]
        counts = np.bincount(true.members, minlength=len(true.labels)).tolist()
        label_counts = {x: n for x, n in zip(true.labels, counts, strict=True) if x}
        label_mapping = merge_label_variants(label_counts)
        self.true_labels = sort_labels(set(label_mapping.values()))
        if not self.true_labels:
            raise MarsError("No row has a true label. Check that the right column holds them.")
        all_sets = (sets for x in classifiers for sets in _get_label_sets(x))
        raw_labels = {label for sets in all_sets for label in sets.labels} - {""}
        label_mapping = match_labels(raw_labels, self.true_labels) | label_mapping
        self.notes = describe_merged_variants(label_mapping)
        self.classes, self._codes = assign_class_codes(raw_labels, label_mapping)
        self._is_known = np.isin(self.classes, self.true_labels)

    def encode_sets(self, column: pd.Categorical, sets: LabelSets) -> LabelSets:
        """Return one set per row, of indices into `classes`."""
        sets = sets.take(column.codes)
        codes = np.array([self._codes.get(x, -1) for x in sets.labels], np.int16).take(sets.members)
        empty_indices = np.flatnonzero(codes < 0)
        starts = sets.starts - empty_indices.searchsorted(sets.starts)
        members = np.delete(codes, empty_indices) if len(empty_indices) else codes
        return LabelSets(self.classes, starts, members)

    def check_unknown_labels(self, classifier: ClassifierPredictions, codes: Codes) -> list[str]:
        """Return a note on labels absent from y_true. Raise `MarsError` for another coding."""
        unknown_codes = codes[:0] if self._is_known.all() else codes[~self._is_known[codes]]
        if not len(unknown_codes):
            return []
        labels = [self.classes[code] for code in np.unique(unknown_codes)]
        quoted_labels = quote_names(labels, 3)
        if classifier.is_user_input and (joined := find_joined_label(labels, self.true_labels)):
            raise MarsError(
                f'"{classifier.name}" predicts "{joined}", which is several labels taken as one. '
                "Write the labels of all classifiers and the true labels with the same separator."
            )
        if classifier.is_user_input and len(unknown_codes) == len(codes):
            raise MarsError(
                f'The labels that "{classifier.name}" predicts ({quoted_labels}) share nothing '
                f"with the true labels ({quote_names(self.true_labels)}). Write both with the "
                "same labels, and name the columns of an indicator matrix."
            )
        return [
            f'"{classifier.name}" predicts {quoted_labels}, which is not among the true labels, '
            f"in {len(unknown_codes):,} cases; these count as false positives."
        ]

    def match_scores(
        self, classifier: ClassifierPredictions, notes: list[str]
    ) -> dict[str, Scores]:
        """Key the scores by label. Labels are independent, so the values are not converted."""
        raw_scores = {normalize_label(label): x for label, x in classifier.scores.items() if label}
        matched = match_labels(raw_scores, self.classes)
        if len(matched) < len(classifier.scores):
            notes.append(f'Left out scores of "{classifier.name}" that name none of the labels.')
        return {label: raw_scores[raw_label] for raw_label, label in matched.items()}


def _get_label_sets(classifier: ClassifierPredictions) -> tuple[LabelSets, LabelSets]:
    assert classifier.label_sets
    return classifier.label_sets


def _has_lists(classifier: ClassifierPredictions) -> bool:
    if classifier.label_sets:
        return True
    y_pred = classifier.y_pred
    y_pred = y_pred.remove_unused_categories() if classifier.may_abstain else y_pred
    return are_lists(classifier.y_true.categories) or are_lists(y_pred.categories)


def _fill_missing_labels(rows: ClassifierPredictions, fill_y_pred: bool) -> ClassifierPredictions:
    def fill_column(column: pd.Categorical) -> pd.Categorical:
        if rows.label_sets or not column.isna().any():
            return column
        new_categories = [] if _NO_LABELS in column.categories else [_NO_LABELS]
        return column.add_categories(new_categories).fillna(_NO_LABELS)

    y_pred = fill_column(rows.y_pred) if fill_y_pred else rows.y_pred
    return replace(rows, y_true=fill_column(rows.y_true), y_pred=y_pred)


def _validate_same_true_labels(
    first: ClassifierPredictions,
    classifier: ClassifierPredictions,
    true_sets: LabelSets,
    other: LabelSets,
) -> None:
    entry_rows, codes = merge_entries([true_sets, other])
    rows = entry_rows[codes[0] != codes[1]]
    if len(rows):
        raise MarsError(
            f'"{classifier.name}" and "{first.name}" disagree on the true labels of '
            f"{len(np.unique(rows)):,} of {len(first.ids):,} rows (first: id {first.ids[rows[0]]})."
            " Check that an id means the same row for every classifier."
        )


def merge_entries(columns: Sequence[LabelSets]) -> tuple[Indices, Codes]:
    """Return the row of each entry, and its label code or -1 in shape (columns, entries).

    The columns have the same `labels`, and one set per row.
    """
    row_count = len(columns[0])
    batch_size = max(_SORT_BATCH_SIZE, 500 * len(columns))
    block_count = sum(len(column.members) for column in columns) // batch_size
    edges = np.linspace(0, row_count, min(block_count + 2, row_count + 1)).astype(int).tolist()
    merged, entry_count = [], 0
    for start, stop in pairwise(edges):
        merged.append(_merge_block(columns, start, stop))
        entry_count += merged[-1][1].size
        if entry_count > MAX_ENTRIES:
            raise MarsError(
                "The number of classifiers times true or predicted labels is at least "
                f"{entry_count:,}, which exceeds the limit of {MAX_ENTRIES:,}. Compare fewer "
                "classifiers or rows at a time."
            )
    entry_rows, codes = zip(*merged, strict=True)
    return np.concatenate(entry_rows), np.hstack(codes)


def _merge_block(columns: Sequence[LabelSets], start: int, stop: int) -> tuple[Indices, Codes]:
    """Merge by sorting one packed integer per label: row, then label code, then column."""
    label_bits, column_bits = len(columns[0].labels).bit_length(), len(columns).bit_length()
    fits = (stop - start).bit_length() + label_bits + column_bits < 32
    word: Any = np.int32 if fits else np.int64
    rows = np.arange(stop - start, dtype=word) << (label_bits + column_bits)
    chunks = []
    for column_index, column in enumerate(columns):
        starts = column.starts[start : stop + 1]
        labels = column.members[starts[0] : starts[-1]].astype(word) << column_bits
        chunks.append((rows + column_index).repeat(starts[1:] - starts[:-1]) | labels)
    words = np.concatenate(chunks)
    words.sort()

    keys = words >> column_bits
    is_new = np.ones(len(keys), bool)
    is_new[1:] = keys[1:] != keys[:-1]
    entries = keys.compress(is_new)
    codes = np.full((len(columns), len(entries)), -1, np.int16)
    column_indices = (words & (1 << column_bits) - 1).astype(np.intp)
    flat_indices = column_indices * len(entries) + is_new.cumsum() - 1
    codes.reshape(-1)[flat_indices] = (keys & (1 << label_bits) - 1).astype(np.int16)
    return (entries >> label_bits).astype(np.intp) + start, codes
