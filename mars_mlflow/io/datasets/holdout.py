"""Read a test set for externally trained models, with the dtypes that pandas would infer."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from mars_mlflow.data.id_lookup import select_rows
from mars_mlflow.data.labels import find_label
from mars_mlflow.data.multilabel.text import are_lists, flatten_labels
from mars_mlflow.data.task import Binary, Multiclass, Multilabel, Task, find_conventional_positive
from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.io.datasets.columns import ParsedColumn, read_columns, resolve_column_name
from mars_mlflow.io.datasets.feature_selection import choose_ids
from mars_mlflow.io.datasets.identifiers import find_identifiers
from mars_mlflow.io.datasets.target import (
    infer_target,
    infer_task,
    read_labeled_rows,
    read_multilabel_target,
)
from mars_mlflow.io.formats.column_formats import infer_decimal_mark
from mars_mlflow.io.formats.files import prefix_errors, read_table
from mars_mlflow.io.formats.table import Table
from mars_mlflow.io.metadata_types import convert_metadata_types
from mars_mlflow.runtime.labels import match_labels, normalize_label
from mars_mlflow.runtime.parsing.na_values import PANDAS_NA_VALUES
from mars_mlflow.runtime.parsing.text_columns import is_full_match
from mars_mlflow.runtime.parsing.values import find_unparsable_values

_SAMPLE_SIZE = 200


@dataclass(frozen=True, eq=False)
class Holdout:
    name: str
    path: Path | None
    targets: tuple[str, ...]
    """One column, or one for each label."""
    labels: pd.Categorical
    """Label lists, if the target is multilabel."""
    task: Task
    ids: pd.Index
    id_column: str | None
    parsed: pd.DataFrame
    """Every column but the target, with a row for each id."""
    written: pd.DataFrame
    """The raw text of the columns that parsing changed: a model may expect `01` or `NA`."""
    features: pd.DataFrame
    """The non-identifier columns, in table order, parsed as for training."""
    notes: tuple[str, ...]

    @property
    def target(self) -> str:
        return ",".join(self.targets)

    @cached_property
    def is_multilabel(self) -> bool:
        return are_lists(self.labels.categories)

    @cached_property
    def classes(self) -> list[str]:
        return list(self.targets) if len(self.targets) > 1 else _list_classes(self.labels)

    def resolve_label(self, label: object) -> str:
        """Return the class that `label` names. A single-class table lacks the other classes."""
        return _resolve_label(label, self.classes)

    def get_metadata(self, ids: pd.Index) -> pd.DataFrame:
        """Return the non-target columns for `ids`."""
        codes = {x: self.written[x] for x in self.written if self.parsed[x].dtype.kind in "bi"}
        frame = self.parsed.assign(**codes).drop(columns=self.id_column or [])
        return convert_metadata_types(select_rows(frame, self.ids, ids))


def read_holdout(
    source: str | Path | pd.DataFrame,
    *,
    target: str | None = None,
    positive: object = None,
    id_column: str | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    label_separator: str | None = None,
    time_column: str | None = None,
    is_labeled: bool = True,
) -> Holdout:
    """Read a test set. Every column is kept, since the models determine which are needed.

    Unless `is_labeled`, all labels are missing, and `target` only names a column to leave out.
    """
    path = None if isinstance(source, pd.DataFrame) else Path(source)
    title = path.name if path else "data"
    with prefix_errors(title):
        table = read_table(source, encoding=encoding, sheet=sheet)
        choices = list(table.notes)
        id_column = id_column and resolve_column_name(id_column, table, "id_column")
        time_column = time_column and resolve_column_name(time_column, table, "time_column")
        targets: tuple[str, ...] = ()
        if is_labeled or target not in (None, *table.empty_columns):
            targets = _resolve_targets(table, target, [id_column, time_column], choices)
        target, rows = ",".join(targets), table.frame
        if is_labeled:
            labels, rows = _read_labeled_rows(table, targets, label_separator, choices)
            task = _infer_task(labels, positive, target)
        else:
            labels, task = (
                pd.Categorical.from_codes(np.full(len(rows), -1), ["0", "1"]),
                Multiclass(),
            )
        inputs = rows.drop(columns=list(targets))
        if inputs.columns.empty:
            raise MarsError(f'There is no column but "{target}". Add the features of the models.')
        columns = read_columns(inputs, infer_decimal_mark(table), lenient=inputs.columns)
        identifiers = find_identifiers(columns, labels, rows.columns[0])
        id_candidates = [name for name in identifiers if name != time_column]
        id_column, ids = choose_ids(rows, id_column, id_candidates, [])
        choices.append(f"Row id: {id_column or 'the position in the file'}")

    parsed, raw_text = dict(inputs.items()), {}
    if isinstance(source, pd.DataFrame) and len(source) == len(table.frame):  # Keep its dtypes.
        originals = {" ".join(str(name).split()): x.iloc[rows.index] for name, x in source.items()}
        parsed = {name: originals.get(name, column) for name, column in parsed.items()}
    for name, column in columns.items() if table.separator else ():
        parsed[name], text = _emulate_read_csv(column)
        if text is not None:
            raw_text[name] = text
        if column.missing_count and (
            count := len(find_unparsable_values(column.raw, column.parsed))
        ):
            choices.append(f'Not a {column.format.kind} in "{name}", so missing: {count:,} cells')
    parsed |= {name: pd.Series(np.nan, rows.index) for name in table.empty_columns}
    candidates = {x: columns[x].parsed for x in columns if x not in (id_column, *identifiers)}
    index = pd.RangeIndex(len(rows))
    typed, written, features = (
        pd.DataFrame({x: kept[x].set_axis(index) for x in kept}, index, copy=False)
        for kept in (parsed, raw_text, candidates)
    )
    notes = tuple(f"{line.rstrip('.')}." for line in choices)
    return Holdout(
        title, path, targets, labels, task, ids, id_column, typed, written, features, notes
    )


def _resolve_targets(
    table: Table, requested_name: str | None, excluded: list[str | None], choices: list[str]
) -> tuple[str, ...]:
    if requested_name is None:
        target, reason = infer_target(table, filter(None, excluded))
        choices.append(f"Target: {target} ({reason})")
        return (target,)
    text = str(requested_name)
    names = [text] if text in table.frame else text.split(",")
    return tuple(dict.fromkeys(resolve_column_name(x.strip(), table, "target") for x in names))


def _list_classes(labels: pd.Categorical) -> list[str]:
    single_labels = flatten_labels(labels, None) if are_lists(labels.categories) else labels
    return list(single_labels.categories)


def _infer_task(labels: pd.Categorical, positive: object, target: str) -> Task:
    if not are_lists(labels.categories):
        if len(labels.categories) == 1:
            return _choose_single_class_task(labels.categories[0], positive, target)
        return infer_task(labels, positive, target, [])
    if positive is None:
        return Multilabel.from_labels(_list_classes(labels))
    return Binary(positive=find_label(positive, _list_classes(labels)))


def _choose_single_class_task(label: str, positive: object, target: str) -> Binary:
    if positive is not None:
        return Binary(positive=_resolve_label(positive, [label]))
    if conventional := find_conventional_positive([label], ["1"] if label in ("0", "-1") else []):
        return Binary(positive=conventional, reason="by convention")
    raise MarsError(
        f'The target "{target}" has only one class, "{label}". To name the positive class, ',
        Fix(positive=Placeholder("LABEL")),
        ".",
    )


def _resolve_label(label: object, classes: list[str]) -> str:
    text = normalize_label(label)
    if len(classes) == 1:
        return match_labels([text], classes).get(text, text)
    return find_label(label, classes)


def _read_labeled_rows(
    table: Table, targets: tuple[str, ...], separator: str | None, choices: list[str]
) -> tuple[pd.Categorical, pd.DataFrame]:
    lists = read_multilabel_target(table.frame, targets, separator)
    if lists is not None:
        if unlabeled_count := lists.isna().sum():
            choices.append(f"Rows with no label, left out: {unlabeled_count:,} of {len(lists):,}")
        return lists.dropna().remove_unused_categories(), table.frame[~lists.isna()]
    (target,) = targets
    try:
        return read_labeled_rows(table.frame, target, choices)
    except MarsError as error:
        if not any("na_is_class" in fix.options for fix in error.fixes):
            raise
    choices.append('Took "NA" for a class; a row without a label has an empty cell')
    return read_labeled_rows(table.frame, target, choices, na_is_class=True)


def _emulate_read_csv(column: ParsedColumn) -> tuple[pd.Series, pd.Series | None]:
    """Return the values as `pandas.read_csv` infers them, and the raw text if it differs."""
    is_coded = isinstance(column.raw.dtype, pd.CategoricalDtype)
    text = column.raw.astype(column.raw.cat.categories.dtype) if is_coded else column.raw
    if isinstance(text.dtype, pd.StringDtype):
        text = text.astype("str")
    if column.parsed.dtype.kind not in "fM":
        is_missing = text.isin(PANDAS_NA_VALUES)
        return text.mask(is_missing), text if is_missing.any() else None
    return _downcast_floats(column.parsed, text), text


def _downcast_floats(values: pd.Series, text: pd.Series) -> pd.Series:
    """Convert `values` to integers or booleans if `text` is formatted as such."""
    if values.dtype.kind != "f" or values.hasnans:
        return values
    head = text.head(_SAMPLE_SIZE).astype("str").str.strip()
    if is_full_match(head, "(?i:true|false)").all():
        return values.astype(bool)
    is_integer = is_full_match(head, r"[+-]?\d+").all() and (values == values.round()).all()
    return values.astype(np.int64) if is_integer and values.abs().max() < 2**53 else values
