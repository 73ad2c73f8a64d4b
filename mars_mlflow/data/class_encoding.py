"""Validate the labels of a cohort, and encode them as indices into one list of classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mars_mlflow.data.abstentions import BLANK
from mars_mlflow.data.labels import (
    MAX_CLASSES,
    assign_class_codes,
    describe_merged_variants,
    find_used_codes,
    is_fraction,
    merge_label_variants,
    quote_names,
    remap_codes,
)
from mars_mlflow.data.multilabel.text import find_label_list, guess_separator
from mars_mlflow.data.predictions import ClassifierPredictions, Codes
from mars_mlflow.errors import Fix, MarsError
from mars_mlflow.runtime.labels import match_labels, sort_labels

_BINARY_CODINGS = [{"0", "1"}, {"-1", "1"}, {"1", "2"}]
_MAX_MISSING_FRACTION = 0.5
_MAX_FRACTIONAL_CLASSES = 20  # Half-star ratings are classes; more than this is a measurement.


@dataclass(frozen=True)
class EncodedLabels:
    classes: tuple[str, ...]
    true_classes: tuple[str, ...]
    y_true: Codes
    y_pred: Codes
    notes: list[str]


def validate_labels(classifiers: Sequence[ClassifierPredictions]) -> None:
    """Reject missing labels, label lists, and columns with more than `MAX_CLASSES` values."""
    is_single_label = classifiers[0].label_sets is None
    for role, columns in [
        ("true", [x.y_true for x in classifiers]),
        ("predicted", [x.y_pred for x in classifiers]),
    ]:
        if is_single_label and any(len(column.categories) > MAX_CLASSES for column in columns):
            # The classifiers of a long table share their categories, so count what each uses.
            label_counts = [np.count_nonzero(np.bincount(c.codes.astype(int) + 1)) for c in columns]
            max_index = int(np.argmax(label_counts))
            sample = columns[max_index][:100].remove_unused_categories()
            _validate_discrete_labels(classifiers[max_index], role, sample, list(sample.categories))
            raise MarsError(
                f'"{classifiers[max_index].name}" has {label_counts[max_index]:,} different '
                f"{role} labels, and the limit for a cohort is {MAX_CLASSES:,}. Check that the "
                "column holds classes, or for several labels per row, ",
                Fix(label_separator=guess_separator("".join(map(str, sample.categories)))),
                ".",
            )
        for classifier, column in zip(classifiers, columns, strict=True):
            is_optional = (
                classifier.may_abstain if role == "predicted" else not classifier.is_labeled
            )
            if not is_optional and column.codes.min() < 0:
                is_missing = column.codes < 0
                raise MarsError(
                    f'"{classifier.name}" has an empty {role} label in {is_missing.sum():,} of '
                    f"{len(is_missing):,} rows (first: id {classifier.ids[is_missing.argmax()]}). "
                    "Fill them in or remove the rows.",
                    *_suggest_missing_label_fix(role, column),
                )
    if is_single_label:
        _validate_single_label(classifiers)


def _suggest_missing_label_fix(role: str, column: pd.Categorical) -> list[str | Fix]:
    labels = [str(label) for label in column.categories[:MAX_CLASSES]]
    label_list = find_label_list(labels, set(labels), are_true=role == "true")
    if label_list or (role == "true" and column.isna().mean() > _MAX_MISSING_FRACTION):
        separator = guess_separator(label_list or "|")
        return [" If a row has any number of labels, ", Fix(label_separator=separator), "."]
    return [" If they are abstentions, ", Fix(abstain=BLANK), "."] if role == "predicted" else []


def _validate_single_label(classifiers: Sequence[ClassifierPredictions]) -> None:
    first_by_labels: dict[tuple[str, Any], tuple[ClassifierPredictions, pd.Categorical]] = {}
    # Most classifiers have the same labels.
    for classifier in classifiers:
        for role, column in ("true", classifier.y_true), ("predicted", classifier.y_pred):
            first_by_labels.setdefault(
                (role, tuple(column.categories.tolist())), (classifier, column)
            )
    known_labels = {label for _, labels in first_by_labels for label in labels}
    for (role, labels), (classifier, column) in first_by_labels.items():
        label = find_label_list(labels, known_labels, are_true=role == "true")
        if label is not None and (rows := column == label).any():
            raise MarsError(
                f'"{classifier.name}" has several {role} labels in a row (first: "{label[:60]}" '
                f"at id {classifier.ids[rows.argmax()]}). To compare several labels per row, ",
                Fix(label_separator=guess_separator(label)),
                "; or, if that is one class, rename it.",
            )


def encode_cohort_labels(classifiers: Sequence[ClassifierPredictions]) -> EncodedLabels:
    """Encode classifiers with aligned rows. The first one's true labels name the classes."""
    first = classifiers[0]
    true_labels = (
        _get_used_labels(first.y_true)
        if first.is_labeled
        else dict(enumerate(first.y_true.categories))
    )
    label_mapping = _build_true_label_mapping(first.y_true, true_labels)
    true_classes = sort_labels(set(label_mapping.values()))
    if sum(map(is_fraction, true_classes)) > min(_MAX_FRACTIONAL_CLASSES, len(first.ids) / 2):
        _validate_discrete_labels(first, "true", first.y_true, true_classes)

    predicted = [_get_used_labels(x.y_pred) for x in classifiers]
    other_y_true = {id(p.y_true): p for p in reversed(classifiers) if p.y_true is not first.y_true}
    raw_labels = {label for labels in predicted for label in labels.values()}
    raw_labels.update(
        x
        for classifier in other_y_true.values()
        for x in _get_used_labels(classifier.y_true).values()
    )
    label_mapping = match_labels(raw_labels, true_classes) | label_mapping
    notes = describe_merged_variants(label_mapping)
    for classifier, labels in zip(classifiers, predicted, strict=True):
        if unknown_labels := [label for label in labels.values() if label not in label_mapping]:
            if classifier.is_user_input:  # A trained model may predict a class with no test rows.
                known_labels = {
                    label_mapping[label] for label in labels.values() if label in label_mapping
                }
                _validate_label_coding(classifier, unknown_labels, known_labels, true_classes)
            notes.append(
                f'"{classifier.name}" predicts {quote_names(unknown_labels, 3)}, which is not '
                f"among the true labels, in {classifier.y_pred.isin(unknown_labels).sum():,} "
                "rows; these count as incorrect predictions."
            )

    classes, code_by_label = assign_class_codes(raw_labels, label_mapping)

    def encode_column(column: pd.Categorical) -> Codes:
        lookup = [code_by_label.get(x, -1) for x in column.categories.tolist()]
        return remap_codes(column.codes, lookup)

    y_true = encode_column(first.y_true)
    for classifier in reversed(other_y_true.values()):
        _validate_same_true_labels(first, classifier, encode_column(classifier.y_true) != y_true)
    dtype = np.int8 if len(classes) < 127 else np.int16
    y_pred = np.empty((len(classifiers), len(y_true)), dtype=dtype)
    for row, classifier in zip(y_pred, classifiers, strict=True):
        row[:] = encode_column(classifier.y_pred)
    return EncodedLabels(classes, true_classes, y_true.astype(dtype), y_pred, notes)


def _get_used_labels(column: pd.Categorical) -> dict[int, str]:
    labels = column.categories.tolist()
    return {code: labels[code] for code in find_used_codes(column.codes, len(labels))}


def _build_true_label_mapping(column: pd.Categorical, labels: dict[int, str]) -> dict[str, str]:
    label_mapping = merge_label_variants(dict.fromkeys(labels.values(), 0))
    if len(set(label_mapping.values())) == len(label_mapping):  # No variants to count.
        return label_mapping
    counts = np.bincount(column.codes)
    return merge_label_variants({label: int(counts[code]) for code, label in labels.items()})


def _validate_discrete_labels(
    classifier: ClassifierPredictions, role: str, column: pd.Categorical, labels: Sequence[object]
) -> None:
    if fractions := [x for x in labels if is_fraction(str(x).removesuffix(".0"))]:
        row = column.isin(fractions).argmax()
        raise MarsError(
            f'"{classifier.name}" has probabilities or scores where its {role} labels belong '
            f"(first: {column[row]} at id {classifier.ids[row]}). Give a class for each row, and "
            "the numbers as scores (a score_<class> column, or scores= in Python)."
        )


def _validate_label_coding(
    classifier: ClassifierPredictions,
    unknown_labels: list[str],
    known_labels: set[str],
    true_classes: tuple[str, ...],
) -> None:
    """Reject predictions in another label coding, but allow occasional unknown labels."""
    if not any(map(is_fraction, true_classes)):
        _validate_discrete_labels(classifier, "predicted", classifier.y_pred, unknown_labels)
    predicted_labels, true_labels = known_labels | set(unknown_labels), set(true_classes)
    if not known_labels and (len(true_labels) > 1 or len(predicted_labels) > 1):
        problem = "share nothing with"
    elif (predicted_labels in _BINARY_CODINGS and true_labels in _BINARY_CODINGS) or _is_off_by_one(
        predicted_labels, true_labels
    ):
        problem = "are numbered differently from"
    else:
        return
    raise MarsError(
        f'The labels that "{classifier.name}" predicts '
        f"({quote_names(sort_labels(predicted_labels))}) {problem} the true labels "
        f"({quote_names(true_classes)}); first: id "
        f"{classifier.ids[classifier.y_pred.isin(unknown_labels).argmax()]}. Write both with the "
        "same labels, or exclude it if it is not a classifier."
    )


def _is_off_by_one(predicted_labels: set[str], true_labels: set[str]) -> bool:
    from_zero, from_one = ({str(n + sample) for n in range(len(true_labels))} for sample in (0, 1))
    return len(true_labels) > 2 and (predicted_labels, true_labels) in [
        (from_zero, from_one),
        (from_one, from_zero),
    ]


def _validate_same_true_labels(
    first: ClassifierPredictions, classifier: ClassifierPredictions, differs: np.ndarray
) -> None:
    if differs.any():
        row = differs.argmax()
        raise MarsError(
            f'"{classifier.name}" and "{first.name}" disagree on the true label of '
            f"{differs.sum():,} of {len(differs):,} rows (first: id {first.ids[row]}, "
            f'"{classifier.y_true[row]}" against "{first.y_true[row]}"). Check that an id means '
            "the same row for every classifier."
        )
