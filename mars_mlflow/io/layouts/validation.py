"""Checks of the options against the tables, and of the rows once their roles are known."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd

from mars_mlflow.data.alignment import Alignment, align_classifiers
from mars_mlflow.data.id_lookup import IdLookup
from mars_mlflow.data.labels import quote_names
from mars_mlflow.data.multilabel.text import are_lists
from mars_mlflow.data.predictions import ClassifierPredictions
from mars_mlflow.data.sampling.label_coverage import validate_label_coverage
from mars_mlflow.data.sampling.population import Population
from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.io.formats.column_names import AMBIGUOUS_WEIGHT, CLASSIFIER, find_column_name
from mars_mlflow.io.layouts.prediction_columns import get_contents
from mars_mlflow.io.layouts.prediction_table import PredictionTable
from mars_mlflow.io.layouts.roles import ROW_ROLES
from mars_mlflow.io.layouts.source_table import SourceTable
from mars_mlflow.io.layouts.truth_table import TruthTable
from mars_mlflow.io.weight_roles import is_disabled
from mars_mlflow.option_fields import get_values
from mars_mlflow.options import ReadOptions, WeightOptions
from mars_mlflow.runtime.parsing.values import normalize_column_name

_MAX_FIXES = 3
_MAX_SPLITS = 6
_NO_LABEL = ("-100", "-1")
_TRAINING_SPLITS = {"train", "training", "trn"}
_HELD_OUT = ["test", "testing", "holdout", "eval", "val", "valid", "validation", "dev"]


def list_named_columns(options: ReadOptions) -> list[object]:
    """Return the columns that `options` give a role other than predictions."""
    return [*(getattr(options, x.option) for x in ROW_ROLES.values() if x.option), *options.where]


def validate_named_columns(tables: Sequence[SourceTable], options: ReadOptions) -> None:
    """Raise `MarsError` if an option names a column that no table has."""
    column = Placeholder("COLUMN")
    parameters = [*(x.option for x in ROW_ROLES.values()), "predicted_column", "score_column"]
    has_data = getattr(options, "data", None) is not None  # It is checked when it is joined.
    for parameter, value in get_values(options, WeightOptions).items():
        if has_data or is_disabled(value):
            parameters.remove(parameter)
    parameters += [] if has_data else ["time_column"]
    named = [(getattr(options, x, None), Fix(**{x: column})) for x in parameters if x]
    named += [(name, Fix(where={column: value})) for name, value in options.where.items()]
    for name, fix in named:
        if name is not None and not any(table.find(name) for table in tables):
            present = dict.fromkeys(x for table in tables for x in table.header)
            raise MarsError(
                f'No column "{name}" has values; those that do are {quote_names(present, 30)}. '
                + "".join(f"{note} " for note in tables[0].notes)
                + "To name one, ",
                fix,
                ".",
            )


def has_split_names(sample: pd.Series) -> bool:
    """Check whether `sample` names any split. The other splits may be too rare to be in it."""
    names = (str(x).strip().lower() for x in sample.unique())
    return sample.dtype.kind == "O" and not {*_TRAINING_SPLITS, *_HELD_OUT}.isdisjoint(names)


def validate_no_training_rows(
    table: PredictionTable | TruthTable, rows: np.ndarray | slice = slice(None)
) -> None:
    """Raise `MarsError` if an ignored column shows both training and held-out `rows`."""
    filtered = table.source.find_all(table.source.options.where)
    for name, column in table.ignored.items():
        if name in filtered or not has_split_names(column.sample):
            continue
        distinct = column.values.iloc[rows].dropna().unique()
        splits = {str(x).strip().lower(): str(x).strip() for x in distinct}
        held_out = [splits[x] for x in _HELD_OUT if x in splits]
        if held_out and _TRAINING_SPLITS & splits.keys() and len(splits) <= _MAX_SPLITS:
            raise MarsError(
                f'Column "{name}" marks both training and held-out rows. To score the '
                f"{held_out[0]} rows, ",
                Fix(where={name: held_out[0]}),
                "; to score them all, ",
                Fix(where={name: ",".join(splits.values())}),
                ".",
            )


def validate_no_ambiguous_weight(table: PredictionTable | TruthTable) -> None:
    """Raise `MarsError` for a numeric `weight`, unless an option or a role defines its use."""
    source, options = table.source, table.source.options
    if options.weight_column is not None or "sample_weight" in table.roles.columns:
        return
    features = source.find_metadata_columns()
    name = find_column_name((x for x in table.ignored if x not in features), AMBIGUOUS_WEIGHT)
    if name and table.ignored[name].has_numbers:
        raise MarsError(
            f'Column "{name}" is ambiguous. If it holds sample weights, ',
            Fix(weight_column=name),
            "; if it is a feature, ",
            Fix(weight_column="none"),
            ".",
        )


def validate_classifiers(
    tables: Sequence[PredictionTable], names: Sequence[str], *, needs_two: bool
) -> None:
    """Raise `MarsError` for an unknown classifier, or a single one where there could be more."""
    first = tables[0]
    if unknown := [
        name
        for name in first.source.options.classifiers
        if name not in names and not any(table.source.find(name) for table in tables)
    ]:
        present = dict.fromkeys([*names, *(x for table in tables for x in table.ignored)])
        raise MarsError(
            f"classifiers: there is no classifier {quote_names(unknown)}. "
            f"Choose among {quote_names(present, 30)}: ",
            Fix(classifiers=Placeholder("A,B")),
            ".",
        )
    if not needs_two or len(names) > 1:
        return
    ((wide_name, columns),) = first.roles.predictions.items()
    name = wide_name or columns.labels
    cause = f'MARS compares classifiers with each other, and there is only "{name}".'
    if wide_name and (name_column := find_column_name(first.ignored, CLASSIFIER)):
        fix = Fix(classifiers=[name_column], predicted_column=name)
        raise MarsError(cause, f' If "{name_column}" names each row\'s classifier, ', fix, ".")
    if name and not wide_name:
        contents = get_contents(first.ignored, first.roles.label_space)
        if others := [other for other, content in contents.items() if content == "labels"]:
            fix = Fix(classifiers=[name, *others])
            raise MarsError(cause, f" To read {quote_names(others)} as classifiers too, ", fix, ".")


def validate_partial_labels(parts: Sequence[ClassifierPredictions], options: ReadOptions) -> None:
    """Raise `MarsError` if only some rows have a true label, and the predictions selected them."""
    first = parts[0]
    if not first.is_labeled or not len(first.ids) or first.y_true.codes.min() >= 0:
        return
    if options.label_separator is not None or are_lists(first.y_true.categories):
        return
    unlabeled = [
        replace(x, y_true=x.y_true.take(np.full(len(x.ids), -1), allow_fill=True), scores={})
        for x in parts
    ]
    try:
        alignment = align_classifiers(
            [replace(x, is_labeled=False, may_abstain=True) for x in unlabeled], common_rows=True
        )
    except MarsError:  # The join of the labeled rows reports it.
        return
    is_labeled = first.y_true.codes[IdLookup(first.ids).locate(alignment.ids)] >= 0
    names = tuple(x.name for x in parts)
    population = Population(alignment.ids, alignment.classes, names, alignment.y_pred)
    validate_label_coverage(population, is_labeled)


def validate_row_counts(parts: Sequence[ClassifierPredictions]) -> None:
    """Without ids a missing row shifts all that follow, so there are no common rows to find."""
    first = parts[0]
    if others := [part for part in parts if len(part.ids) != len(first.ids)]:
        raise MarsError(
            f'"{first.name}" has {len(first.ids):,} rows and "{others[0].name}" has '
            f"{len(others[0].ids):,}, with no ids to match them by. If a column names the rows, ",
            Fix(id_column=Placeholder("COLUMN")),
            ".",
        )


def add_id_fixes(error: MarsError, tables: Sequence[PredictionTable]) -> MarsError:
    """Add to `error` the options under which no id is repeated, if any is."""
    by_table = (list(islice(table.suggest_unique_id_fixes(), _MAX_FIXES)) for table in tables)
    fixes = next(filter(None, by_table), [])
    if not fixes:
        return error
    alternatives = [part for fix in fixes for part in (", or ", fix)][1:]
    return MarsError(*error.args, " To make the ids unique, ", *alternatives, ".")


def validate_no_unlabeled_rows(
    alignment: Alignment, true_column: str | None, options: ReadOptions
) -> None:
    """Hugging Face and scikit-learn write -1, and PyTorch -100, where a row has no label."""
    classes = alignment.classes
    markers = [x for x in _NO_LABEL if x in classes and len(classes) > 2]
    markers = [x for x in markers if not (alignment.y_pred == classes.index(x)).any()]
    is_chosen = normalize_column_name(true_column) in map(normalize_column_name, options.where)
    if not markers or is_chosen or alignment.is_multilabel:
        return
    true = [classes[code] for code in np.unique(alignment.y_true)]
    others = [x for x in true if x not in markers]
    if len(others) > 1 and all(map(str.isdecimal, others)):
        raise MarsError(
            f"No classifier predicts the true label {quote_names(markers)}, which often marks rows "
            "without one. To leave them out, ",
            Fix(where={true_column: ",".join(others)}),
            "; if it is a class, ",
            Fix(where={true_column: ",".join(true)}),
            ".",
        )


def validate_no_summary_rows(alignment: Alignment) -> None:
    """Detect an unrecognized row of totals or units, by labels that no other row has."""
    y_true, y_pred = alignment.y_true, alignment.y_pred
    if len(alignment.classes) <= 2 or len(y_true) < 5 or alignment.is_multilabel:
        return
    if alignment.columns.counts is not None:  # One row may hold a whole class.
        return
    counts = np.bincount(y_true)
    singletons = np.flatnonzero(counts == 1)
    for code in singletons if len(singletons) <= 3 else ():
        row = (y_true == code).argmax()
        labels = np.setdiff1d([code, *y_pred[:, row]], [-1])
        in_use = np.isin(y_true, labels) | np.isin(y_pred, labels).any(axis=0)
        # One label throughout may be a rare class, unless it tops or ends a long binary table.
        is_boundary_row = row in (0, len(y_true) - 1) and np.count_nonzero(counts >= 10) == 2
        if in_use.sum() == 1 and (
            len(labels) > 1 or (is_boundary_row and np.count_nonzero(counts) == 3)
        ):
            raise MarsError(
                f"The row with id {alignment.ids[row]} has only labels that no other row has "
                f"({quote_names(alignment.classes[x] for x in labels)}), like a row of totals or "
                "units. Remove it."
            )
