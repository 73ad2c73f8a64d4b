"""Join classifiers' rows by id into one validated cohort."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from mars_mlflow.data.abstentions import mask_abstained_scores
from mars_mlflow.data.class_encoding import encode_cohort_labels, validate_labels
from mars_mlflow.data.id_lookup import Indices, are_distinct, factorize_ids
from mars_mlflow.data.ids import encode_ids
from mars_mlflow.data.labels import quote_names
from mars_mlflow.data.multilabel.alignment import encode_multilabel, parse_label_sets
from mars_mlflow.data.multilabel.predictions import MultilabelPredictions
from mars_mlflow.data.predictions import ClassifierPredictions, Codes, Predictions
from mars_mlflow.data.provenance import InputProvenance
from mars_mlflow.data.row_values import DESIGN_ROLE, STORED_ROLES, merge_row_values, take_row_values
from mars_mlflow.data.scores.assignment import assign_scores
from mars_mlflow.data.testset import RowColumns, TestSet
from mars_mlflow.errors import Fix, MarsError

MAX_CLASSIFIERS = 5_000
MAX_PREDICTIONS = 2_000_000_000
"""Classifiers times rows."""


@dataclass(eq=False)
class Alignment:
    """Classifiers joined by id. Other per-row data is matched to `ids` and passed to `build`."""

    ids: pd.Index
    classes: tuple[str, ...]
    y_true: Codes
    y_pred: Codes
    is_multilabel: bool
    provenance: InputProvenance
    _other_fields: dict[str, Any]
    columns: RowColumns = field(default_factory=RowColumns)
    """Per-row data that was read together with the predictions."""

    @property
    def is_labeled(self) -> bool:
        """False for predictions that were read without true labels."""
        return self.is_multilabel or bool(self.y_true[0] >= 0)

    def build(self, *sources: RowColumns) -> Predictions:
        """Build the test set and the predictions on it. A later source takes precedence."""
        columns = reduce(RowColumns.merge, sources, self.columns)
        return (MultilabelPredictions if self.is_multilabel else Predictions)(
            test_set=TestSet.build(self.ids, self.y_true, columns),
            classes=self.classes,
            y_pred=self.y_pred,
            provenance=replace(self.provenance, metadata_notes=columns.notes),
            **self._other_fields,
        )


def align(classifiers: Sequence[ClassifierPredictions], **options: Any) -> Predictions:
    """Build predictions with no other per-row data. See `align_classifiers` for `options`."""
    return align_classifiers(classifiers, **options).build()


def align_classifiers(
    classifiers: Sequence[ClassifierPredictions],
    *,
    common_rows: bool = False,
    notes: Sequence[str] = (),
    abstain: Sequence[str] = (),
    label_separator: str | None = None,
) -> Alignment:
    """Join one or more classifiers by id, in the row order of the first.

    Raises a `MarsError` that names the classifier and the first invalid row, unless all have the
    same rows (or `common_rows` selects the intersection), the same true labels and valid
    predictions.
    """
    _validate_shapes(classifiers)
    classifiers = parse_label_sets(classifiers, label_separator, abstain)
    validate_labels(classifiers)
    if len({DESIGN_ROLE in x.row_values for x in classifiers}) > 1:
        sampled = [x.name for x in classifiers if DESIGN_ROLE in x.row_values]
        raise MarsError(
            f"Only {quote_names(sampled)} come with a sample's design, which holds for the "
            "classifiers that it was drawn for. Leave out the others, or draw a sample for all."
        )
    notes = list(notes)
    has_ids = not all(_is_default_index(x.ids) for x in classifiers)
    classifiers, unshared_row_count = _join_by_id(classifiers, common_rows, notes)
    classifiers = list(map(mask_abstained_scores, classifiers))
    is_multilabel = classifiers[0].label_sets is not None
    fields, encoding_notes = (
        encode_multilabel(classifiers) if is_multilabel else _encode_single_label(classifiers)
    )
    provenance = InputProvenance(
        notes=tuple(dict.fromkeys([*notes, *encoding_notes])),  # Stored runs repeat notes.
        has_ids=has_ids,
        unshared_row_count=unshared_row_count,
    )
    classes, y_true, y_pred = map(fields.pop, ("classes", "y_true", "y_pred"))
    fields["names"] = tuple(x.name for x in classifiers)
    fields["families"] = tuple(x.family or x.name for x in classifiers)
    ids = classifiers[0].ids
    columns = merge_row_values({f'"{x.name}"': x.row_values for x in classifiers}, ids)
    return Alignment(ids, classes, y_true, y_pred, is_multilabel, provenance, fields, columns)


def _encode_single_label(
    classifiers: Sequence[ClassifierPredictions],
) -> tuple[dict[str, Any], list[str]]:
    labels = encode_cohort_labels(classifiers)
    scores, notes = assign_scores(classifiers, labels)
    fields = {"classes": labels.classes, "y_true": labels.y_true, "y_pred": labels.y_pred}
    return {**fields, "scores": scores}, [*labels.notes, *notes]


def check_classifier_count(count: int) -> None:
    """Raise `MarsError` if `count` exceeds `MAX_CLASSIFIERS`. Call before per-classifier work."""
    if count > MAX_CLASSIFIERS:
        raise MarsError(
            f"There are {count:,} classifiers, and the limit is {MAX_CLASSIFIERS:,}. "
            "Compare fewer at a time."
        )


def _is_default_index(ids: pd.Index) -> bool:
    """Check for row indices. Explicit ids are never a `RangeIndex`, even if they start at 0."""
    return isinstance(ids, pd.RangeIndex) and (ids.start, ids.step) == (0, 1)


def _validate_shapes(classifiers: Sequence[ClassifierPredictions]) -> None:
    if not classifiers:
        raise MarsError("There are no predictions. Give those of at least one classifier.")
    check_classifier_count(len(classifiers))
    if (total := sum(len(x.ids) for x in classifiers)) > MAX_PREDICTIONS:
        raise MarsError(
            f"There are {total:,} predictions, and the limit is {MAX_PREDICTIONS:,}. "
            "Compare fewer classifiers or rows at a time."
        )
    if duplicate_names := [
        name for name, count in Counter(p.name for p in classifiers).items() if count > 1
    ]:
        raise MarsError(
            f"Several classifiers are named {quote_names(duplicate_names)}. Give each a unique "
            "name."
        )
    for classifier in classifiers:
        if not classifier.name.strip():
            raise MarsError(
                f"A classifier has an empty name: {classifier.name!r}. Give each a unique name."
            )
        columns = [("true labels", classifier.y_true), ("predictions", classifier.y_pred)]
        for role, column in [
            *columns,
            *(("scores", column) for column in classifier.scores.values()),
        ]:
            if len(column) != len(classifier.ids):
                raise MarsError(
                    f'"{classifier.name}" has {len(column):,} {role} for {len(classifier.ids):,} '
                    "rows. Give one for each row."
                )
        if not len(classifier.ids):
            raise MarsError(
                f'"{classifier.name}" has no rows. Give its predictions, or leave it out.'
            )
        if classifier.ids.dtype != np.int64 and classifier.ids.hasnans:
            is_missing = classifier.ids.isna()
            raise MarsError(
                f'"{classifier.name}" has no id in {is_missing.sum():,} of {len(is_missing):,} '
                f"rows (first: its row {is_missing.argmax() + 1:,}). Give every row an id, or "
                "remove those rows."
            )


def _join_by_id(
    classifiers: Sequence[ClassifierPredictions], common_rows: bool, notes: list[str]
) -> tuple[Sequence[ClassifierPredictions], int]:
    """Return the classifiers on the same unique, ordered ids, and the number of dropped ids."""
    if len({x.ids.dtype.kind for x in classifiers}) > 1:
        classifiers = [replace(x, ids=x.ids.astype("str")) for x in classifiers]
    first = classifiers[0].ids
    same = [x.ids is first or x.ids.equals(first) for x in classifiers]
    others = [x.ids for x, is_same in zip(classifiers, same, strict=True) if not is_same]
    if not others and are_distinct(first):
        return classifiers, 0

    # Factorize the ids once; the rest is integer indexing.
    (first_keys, *other_keys), ids = factorize_ids([first, *others])
    remaining_keys = iter(other_keys)
    keys = [first_keys if is_same else next(remaining_keys) for is_same in same]

    classifier_counts = np.zeros(len(ids), dtype=np.int16)
    for id_codes in keys:
        classifier_counts[id_codes] += 1  # A repeated index increments only once.
    shared = np.flatnonzero(classifier_counts == len(classifiers))
    if len(shared) < len(ids):
        if not common_rows or not len(shared):
            raise _build_row_mismatch_error(classifiers, keys, ids, classifier_counts)
        notes.append(
            f"Compared on the {len(shared):,} rows that all classifiers share; "
            f"left out {len(ids) - len(shared):,} that only some have."
        )
    shared_ids = encode_ids(ids[shared])
    joined = []
    row_by_code = np.empty(len(ids), dtype=np.intp)
    for classifier, id_codes in zip(classifiers, keys, strict=True):
        rows = np.arange(len(id_codes))
        row_by_code[id_codes] = rows
        if duplicates := _count_duplicates(classifier, row_by_code[id_codes], rows):
            notes.append(f'Dropped duplicate rows of "{classifier.name}": {duplicates:,}.')
        joined.append(take_rows(classifier, row_by_code[shared], shared_ids))
    return joined, len(ids) - len(shared)


def take_rows(
    classifier: ClassifierPredictions, rows: Indices, ids: pd.Index
) -> ClassifierPredictions:
    """Return these `rows` of `classifier`, under `ids`."""
    if len(rows) == len(classifier.ids) and (rows[1:] > rows[:-1]).all():
        return replace(classifier, ids=ids)
    scores = {label: column[rows] for label, column in classifier.scores.items()}
    return replace(
        classifier,
        ids=ids,
        y_true=classifier.y_true[rows],
        y_pred=classifier.y_pred[rows],
        scores=scores,
        row_values=take_row_values(classifier.row_values, rows),
    )


def _count_duplicates(classifier: ClassifierPredictions, kept_rows: Indices, rows: Indices) -> int:
    """Count the rows with a duplicate id. Raise `MarsError` if their values conflict."""
    duplicates = np.flatnonzero(kept_rows != rows)
    columns = [("predictions", classifier.y_pred.codes), ("true labels", classifier.y_true.codes)]
    for role, values in classifier.row_values.items() if len(duplicates) else ():
        columns.append(
            (STORED_ROLES[role].description.removeprefix("the "), pd.factorize(values)[0])
        )
    for role, column in [*columns, *(("scores", column) for column in classifier.scores.values())]:
        one, other = column[duplicates], column[kept_rows[duplicates]]
        differs = (one != other) & ~(np.isnan(one) & np.isnan(other))
        if differs.any():
            raise MarsError(
                f'"{classifier.name}" has conflicting {role} for the same id (first: id '
                f"{classifier.ids[duplicates[differs.argmax()]]}). Keep one row for each id: make "
                "ids unique across folds, and identify classifiers in a classifier column."
            )
    return len(duplicates)


def _build_row_mismatch_error(
    classifiers: Sequence[ClassifierPredictions],
    keys: list[Indices],
    ids: pd.Index,
    classifier_counts: np.ndarray,
) -> MarsError:
    shared = np.count_nonzero(classifier_counts == len(classifiers))
    fix: list[str | Fix] = [
        Fix(common_rows=True),
        f" to compare on the {shared:,} rows that all classifiers share.",
    ]
    if not shared:
        fix = ["check that all use the same ids, as no row is shared by all (007 is not 7)."]
    # Report the classifier that lacks the majority's rows, or else the one that has extra rows.
    is_majority = classifier_counts * 2 >= len(classifiers)
    for classifier, id_codes in zip(classifiers, keys, strict=True):
        is_absent = is_majority.copy()
        is_absent[id_codes] = False
        if is_absent.any():
            return MarsError(
                f'"{classifier.name}" has no prediction for {is_absent.sum():,} of {len(ids):,} '
                f"rows (first: id {ids[is_absent.argmax()]}). Add them, or ",
                *fix,
            )
    classifier, extra = next(
        (x, ~is_majority[id_codes])
        for x, id_codes in zip(classifiers, keys, strict=True)
        if not is_majority[id_codes].all()
    )
    return MarsError(
        f'"{classifier.name}" has {extra.sum():,} rows that most classifiers lack '
        f"(first: id {classifier.ids[extra.argmax()]}). Remove them, or ",
        *fix,
    )
