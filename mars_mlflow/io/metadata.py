"""Join a table of per-row metadata, such as features or text, to a cohort."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mars_mlflow.data.alignment import Alignment
from mars_mlflow.data.id_lookup import IdLookup
from mars_mlflow.data.ids import encode_ids
from mars_mlflow.data.labels import encode_labels, quote_names, remap_codes
from mars_mlflow.data.predictions import Mask
from mars_mlflow.data.python_input.array_likes import to_frame
from mars_mlflow.data.testset import RowColumns
from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.io.contact_details import CONTACT_IDS_KEY, compute_id_digest, has_contact_details
from mars_mlflow.io.formats import column_names
from mars_mlflow.io.formats.column_formats import infer_decimal_mark
from mars_mlflow.io.formats.files import prefix_errors, read_table
from mars_mlflow.io.formats.row_keys import is_key_like
from mars_mlflow.io.formats.table import Table
from mars_mlflow.io.metadata_types import convert_metadata_types
from mars_mlflow.options import ReadOptions
from mars_mlflow.runtime.labels import match_labels
from mars_mlflow.runtime.parsing.text_columns import is_full_match
from mars_mlflow.runtime.parsing.values import normalize_column_name

_SAMPLE_SIZE = 200
_MIN_CONFIRMING_ROWS = 20
_MIN_KAPPA = 0.25
"""The minimum absolute Cohen's kappa. Corrected or noisy labels agree far better."""


@dataclass(frozen=True, eq=False)
class Join:
    rows: np.ndarray
    """The table's row index for each row of the cohort."""
    column: str | None
    """The key column; None if the cohort's ids are used as row indices."""
    is_unambiguous: bool
    """Whether the join is valid without confirmation by the true labels."""


def has_id_column(frame: pd.DataFrame, ids: pd.Index, id_column: str | None) -> bool:
    """Return whether a column of `frame` contains most of `ids`."""
    frame = frame.rename(columns=str)
    if not frame.columns.is_unique:
        return False
    lookups = (
        IdLookup(encode_ids(frame[key].array)) for key in _find_key_columns(frame, id_column)
    )
    return any((lookup.locate(ids) >= 0).mean() > 0.5 for lookup in lookups)


def _choose_join(alignment: Alignment, frame: pd.DataFrame, id_column: str | None) -> Join:
    if digest := alignment.provenance.text_digests.get(CONTACT_IDS_KEY):
        return _join_by_digest(alignment.ids, frame, digest)
    keys = _find_key_columns(frame, id_column, alignment.provenance.id_column)
    joins = list(_iter_candidate_joins(alignment, frame, keys))
    label_columns = dict(_iter_label_columns(alignment, frame))

    def find_mismatches(join: Join, name: str) -> Mask:
        return label_columns[name][join.rows] != alignment.y_true

    if len(alignment.ids) >= _MIN_CONFIRMING_ROWS:
        for join in joins:
            if any(not find_mismatches(join, name).any() for name in label_columns):
                return join
    unambiguous = [join for join in joins if join.is_unambiguous]
    if not unambiguous:
        raise _build_join_error(alignment, frame, keys)
    _validate_unambiguous_key(alignment, unambiguous)
    if name := column_names.find_column_name(label_columns, column_names.TRUE):
        _validate_labels(
            unambiguous[0], name, label_columns[name][unambiguous[0].rows], alignment.y_true
        )
    return unambiguous[0]


def _join_by_digest(row_indices: pd.Index, frame: pd.DataFrame, digest: str) -> Join:
    """Join by order if a column has the ids, known only by `digest`, that the indices replaced."""
    for name in frame:
        values = frame[name]
        if values.is_unique and compute_id_digest(encode_ids(values.array)) == digest:
            return Join(row_indices.to_numpy(), name, is_unambiguous=True)
    raise MarsError(
        "The runs store row indices instead of their ids, which are contact details, and no column "
        "has exactly those ids in the imported order. Reorder the rows; or to store the ids, "
        "run both import and this command again, and ",
        Fix(id_column=Placeholder("COLUMN")),
        ".",
    )


def _validate_unambiguous_key(alignment: Alignment, joins: list[Join]) -> None:
    first, *others = joins
    if normalize_column_name(first.column or "") == normalize_column_name(
        alignment.provenance.id_column or ""
    ):
        return
    for other in others:
        if other.column and not np.array_equal(first.rows, other.rows):
            raise MarsError(
                f'Columns "{first.column}" and "{other.column}" both hold the predictions\' ids, '
                "in different rows. To choose, ",
                _suggest_id_column_fix(alignment),
                ".",
            )


def _validate_labels(join: Join, name: str, labels: np.ndarray, y_true: np.ndarray) -> None:
    """Raise `MarsError` if the table's true labels contradict `join`."""
    mismatch_count = np.count_nonzero(labels != y_true)
    cause = f'Column "{name}" differs from the true labels in {mismatch_count:,} rows'
    if mismatch_count and join.column is None:
        raise MarsError(
            f"{cause}, so the rows are in another order. Give this table and the predictions an "
            "id column."
        )
    frequencies = [pd.Series(codes).value_counts(normalize=True) for codes in (labels, y_true)]
    expected_count = len(y_true) * (1 - (frequencies[0] * frequencies[1]).sum())
    if (
        len(y_true) >= _MIN_CONFIRMING_ROWS
        and abs(mismatch_count - expected_count) < _MIN_KAPPA * expected_count
    ):
        raise MarsError(
            f'{cause}, as if by chance, so the ids in "{join.column}" stand for other rows. Give '
            f'both tables the same ids; if "{name}" is no true label, rename it.'
        )


def _find_key_columns(
    frame: pd.DataFrame, id_column: str | None, prediction_key: str | None = None
) -> list[str]:
    """Return the candidate key columns, the most likely first."""
    if id_column and (
        named := column_names.find_column_name(frame, [normalize_column_name(id_column)])
    ):
        return [named]
    preferred = [normalize_column_name(prediction_key)] if prediction_key else []
    unambiguous = column_names.find_column_name(frame, [*preferred, *column_names.UNAMBIGUOUS_ID])
    likely = [x for x in frame if column_names.is_id_name(x) or x == column_names.ROW_NAME]
    codes = [x for x in frame if _has_codes(frame[x])]
    return list(dict.fromkeys([*filter(None, [unambiguous]), *likely, *codes]))


def _has_codes(values: pd.Series) -> bool:
    """Detect unique strings such as file names. Unique numbers may match ids by chance."""
    head = values.head(_SAMPLE_SIZE).astype("str")
    return is_key_like(head) and bool(is_full_match(head, r"\S*[A-Za-z_/]\S*").all())


def _iter_candidate_joins(
    alignment: Alignment, frame: pd.DataFrame, keys: list[str]
) -> Iterator[Join]:
    ids = alignment.ids
    for key in keys:
        rows = _locate_ids(ids, frame, key)
        if rows is not None and rows.min() >= 0:
            yield Join(rows, key, is_unambiguous=alignment.provenance.has_ids)
    if ids.dtype == np.int64 and ids.min() >= 0 and ids.max() < len(frame):
        has_unique_ids = any(
            (column_names.is_id_name(key) or has_contact_details(key, frame[key]))
            and frame[key].is_unique
            for key in keys
        )
        is_complete = ids.equals(pd.RangeIndex(len(frame)))
        yield Join(ids.to_numpy(), None, is_unambiguous=is_complete and not has_unique_ids)


def _locate_ids(ids: pd.Index, frame: pd.DataFrame, key: str) -> np.ndarray | None:
    """Return each id's row index, or -1 if absent; None if an id has conflicting rows."""
    frame_ids = encode_ids(frame[key].array)
    lookup = IdLookup(frame_ids)
    rows = lookup.locate(ids)
    if lookup.are_distinct:
        return rows
    matched = rows[rows >= 0]
    distinct_rows = frame[np.isin(lookup.locate(frame_ids), matched)].drop_duplicates()
    return rows if len(distinct_rows) == len(matched) else None


def _iter_label_columns(
    alignment: Alignment, frame: pd.DataFrame
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the columns that contain only the cohort's classes, encoded like `y_true`."""
    classes = alignment.classes
    for name in frame if alignment.is_labeled and not alignment.is_multilabel else ():
        if frame[name].head(_SAMPLE_SIZE).nunique() > len(classes):
            continue
        labels = encode_labels(frame[name])
        raw_labels = labels.categories.tolist()
        label_mapping = (
            match_labels(raw_labels, classes) if len(raw_labels) <= 2 * len(classes) else {}
        )
        if len(label_mapping) == len(raw_labels) > 1:
            class_codes = {label: code for code, label in enumerate(classes)}
            yield (
                name,
                remap_codes(labels.codes, [class_codes[label_mapping[x]] for x in raw_labels]),
            )


def _build_join_error(alignment: Alignment, frame: pd.DataFrame, keys: list[str]) -> MarsError:
    ids = alignment.ids
    if not alignment.provenance.has_ids:
        cause = f"It has {len(frame):,} rows for {len(ids):,} predictions"
        if len(frame) == len(ids):
            cause = f'It has ids, in "{keys[0]}", and may be in any order'
        return MarsError(
            f"{cause}, and the predictions have no ids. Give both an id column; or give neither, "
            "and the same rows in the same order."
        )
    fix = _suggest_id_column_fix(alignment)
    if not keys:
        return MarsError(
            f"No column holds the predictions' ids (first: {ids[0]}). Add one, or ", fix, "."
        )
    rows = _locate_ids(ids, frame, keys[0])
    if rows is None:
        cause = "has the same id for rows that differ. Keep one row for each id"
    else:
        absent = ids[rows < 0]
        cause = f"lacks {len(absent):,} of the {len(ids):,} ids (first: {absent[0]}). Add the rows"
    return MarsError(f'Column "{keys[0]}" {cause}; if the ids are elsewhere, ', fix, ".")


def _suggest_id_column_fix(alignment: Alignment) -> str | Fix:
    """Suggest renaming if the predictions have an id column, since `id_column` applies to both."""
    if alignment.provenance.id_column:
        return f'call their column "{alignment.provenance.id_column}", as the predictions do'
    return Fix(id_column=Placeholder("COLUMN"))


def join_metadata(
    alignment: Alignment,
    data: Any,
    *,
    id_column: str | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
) -> RowColumns:
    """Join a file or frame by id, or by order if neither side has ids. It may have further rows.

    A column that repeats the true labels resolves an ambiguous join, and exposes a wrong one.
    With `data=None`, the result is empty.
    """
    if data is None:
        return RowColumns()
    is_file = isinstance(data, str | Path)
    title, data = (Path(data).name, data) if is_file else ("data", to_frame(data, "data"))
    with prefix_errors(title):
        table = read_table(data, encoding=encoding, sheet=sheet)
        parse_notes = RowColumns(notes=tuple(f"{title}: {note}" for note in table.redacted_notes))
        join = _choose_join(alignment, table.frame, id_column)
        return parse_notes.merge(_join_table(table, title, join))


def read_metadata(
    alignment: Alignment,
    sources: Sequence[str | Path | pd.DataFrame],
    options: ReadOptions,
    data: Any,
    names: Sequence[str],
) -> RowColumns:
    """Join `data`, or else the columns `names` of the first of the tables that has them all."""
    if data is not None:
        sheet = options.get_sheet(data)
        return join_metadata(
            alignment, data, id_column=options.id_column, encoding=options.encoding, sheet=sheet
        )
    if not names:
        return RowColumns()
    requested_names = {name.casefold() for name in names}
    has_truth = options.truth is not None and alignment.is_labeled  # A sample lacks most rows.
    for source in [options.truth, *sources] if has_truth else sources:
        table = read_table(source, encoding=options.encoding, sheet=options.get_sheet(source))
        matched_names = [name for name in table.frame if name.casefold() in requested_names]
        if len(matched_names) >= len(requested_names):
            keys = _find_key_columns(table.frame, options.id_column, alignment.provenance.id_column)
            keys = keys if alignment.provenance.has_ids else []
            # Only these are the same for every classifier of a long table.
            frame = table.frame[list(dict.fromkeys([*keys[:1], *matched_names]))]
            title = "the table" if isinstance(source, pd.DataFrame) else Path(source).name
            join = None
            if _has_filtered_indices(alignment, options) and len(sources) == 1:
                join = Join(alignment.ids.to_numpy(), None, is_unambiguous=True)
            with prefix_errors(title):
                join = join or _choose_join(alignment, frame, options.id_column)
            return _join_table(replace(table, frame=frame), title, join)
    raise MarsError(
        f"No table has {quote_names(names)} among its columns. Check the spelling, or ",
        Fix(data=Placeholder("TABLE")),
        " for a table that does.",
    )


def _has_filtered_indices(alignment: Alignment, options: ReadOptions) -> bool:
    """Check whether the ids are the indices of the rows that `where` kept in a wide table."""
    provenance = alignment.provenance
    is_filtered = bool(options.where) and options.truth is None
    return is_filtered and provenance.has_ids and provenance.id_column is None


def _join_table(table: Table, title: str, join: Join) -> RowColumns:
    frame = table.frame.drop(columns=join.column or []).iloc[join.rows]
    method = f'by its column "{join.column}"' if join.column else "by the order of its rows"
    return RowColumns(
        metadata=convert_metadata_types(frame, infer_decimal_mark(table)),
        notes=(f"Joined the metadata in {title} {method}.",),
    )
