"""The rows of each classifier in a table, and their ids."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from mars_mlflow.data.alignment import check_classifier_count
from mars_mlflow.data.id_lookup import IdLookup
from mars_mlflow.data.ids import encode_ids
from mars_mlflow.data.labels import quote_names, remap_codes
from mars_mlflow.errors import MarsError
from mars_mlflow.io.layouts.profiles import ColumnProfile
from mars_mlflow.io.layouts.source_table import unescape_names
from mars_mlflow.io.spreadsheet import unescape_formulas
from mars_mlflow.runtime.labels import normalize_label
from mars_mlflow.runtime.parsing.text_columns import combine_chunks
from mars_mlflow.threads import map_in_threads

type Rows = slice | np.ndarray

_MAX_SCANNED_CLASSIFIERS = 30


class RowBlock(NamedTuple):
    """The rows of one classifier, or of all classifiers in a wide table."""

    name: str
    rows: Rows
    ids: pd.Index


def group_by_classifier(names: ColumnProfile | None, selected: Sequence[str]) -> dict[str, Rows]:
    """Return the rows of each classifier in column `names`, or of those that are `selected`."""
    if names is None:
        return {"": slice(None)}
    groups = _group_rows(names.values)
    return {name: groups[name] for name in selected if name in groups} or groups


def get_family(classifier: str, values: pd.Series) -> str | None:
    families = list(dict.fromkeys(filter(None, _normalize_names(values.dropna().unique()))))
    if len(families) > 1:
        raise MarsError(
            f'"{classifier}" is in several families: {quote_names(families)}. Give it one.'
        )
    return families[0] if families else None


def read_ids(values: ExtensionArray) -> pd.Index:
    ids = encode_ids(values)
    return ids if ids.dtype == np.int64 else unescape_formulas(ids)


def build_row_blocks(id_column: pd.Series, named_rows: dict[str, Rows]) -> list[RowBlock]:
    """Add the ids to each classifier's rows.

    If all have the same ids, they get the order of the first, and only its ids are converted.
    """
    values, groups = id_column.array, list(named_rows.values())
    is_first = np.zeros(len(values), bool)  # To take by position, Arrow would copy all chunks.
    is_first[groups[0]] = True
    first_rows = groups[0] if isinstance(groups[0], slice) else is_first
    first = values[first_rows]
    is_aligned = all(isinstance(x, slice) and first.equals(values[x]) for x in groups[1:])
    if aligned := (groups if is_aligned else _align_to_first(values, groups, first_rows)):
        groups, ids = aligned, [read_ids(first)] * len(groups)
    else:
        all_ids = read_ids(values)
        all_ids = all_ids if all_ids.dtype == np.int64 else combine_chunks(all_ids)
        ids = map_in_threads(
            lambda rows: all_ids[rows], groups, row_count=len(values) // len(groups)
        )
    return list(map(RowBlock, named_rows, groups, ids, strict=True))


def _align_to_first(values: ExtensionArray, groups: list[Rows], first_rows: Rows) -> list[Rows]:
    """Return each group's rows in the id order of the first; none unless all have the same ids."""
    all_rows = range(len(values))
    if len({len(all_rows[x] if isinstance(x, slice) else x) for x in groups}) > 1:
        return []
    ids = pd.Index(values, copy=False) if values.dtype == "str" else read_ids(values)
    lookup = IdLookup(ids[first_rows])
    if not lookup.are_distinct:
        return []
    positions = lookup.locate(ids)

    def reorder(rows: Rows) -> np.ndarray | None:
        targets = positions[rows]
        ordered = np.full(len(targets), -1)
        ordered[targets] = (
            np.arange(*rows.indices(len(values))) if isinstance(rows, slice) else rows
        )
        return ordered if min(targets.min(), ordered.min()) >= 0 else None

    reordered = map_in_threads(reorder, groups[1:], row_count=len(values) // len(groups))
    others = [x for x in reordered if x is not None]
    return [groups[0], *others] if len(others) == len(groups) - 1 else []


def _group_rows(column: pd.Series) -> dict[str, Rows]:
    raw_names = column.astype("category").array
    check_classifier_count(len(raw_names.categories))
    normalized = _normalize_names(raw_names.categories)
    names = list(dict.fromkeys(filter(None, normalized)))
    code_of = {name: code for code, name in enumerate(names)}
    codes = remap_codes(raw_names.codes, [code_of.get(name, -1) for name in normalized])
    if codes.min() < 0:
        raise MarsError(
            f'Column "{column.name}" names no classifier in {(codes < 0).sum():,} rows (first: '
            f"data row {column.index[codes.argmin()] + 1:,}). Fill in the names or remove the rows."
        )
    changes = codes[1:] != codes[:-1]
    if np.count_nonzero(changes) < len(names):  # Perhaps one block each, which needs no copy.
        starts = [0, *np.flatnonzero(changes) + 1]
        blocks = zip(starts, [*starts[1:], len(codes)], strict=True)
        slices: dict[str, Rows] = {names[codes[a]]: slice(a, b) for a, b in blocks}
        if len(slices) == len(starts):
            return slices
    if len(names) <= _MAX_SCANNED_CLASSIFIERS:  # A scan for each takes a third of a sort's memory.
        groups = map_in_threads(
            lambda code: np.flatnonzero(codes == code), range(len(names)), row_count=len(codes)
        )
    else:
        groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return {names[codes[rows[0]]]: rows for rows in sorted(filter(len, groups), key=lambda x: x[0])}


def _normalize_names(values: Iterable[object]) -> list[str]:
    return unescape_names(
        " ".join(unicodedata.normalize("NFC", x).split())
        if isinstance(x, str)
        else normalize_label(x)
        for x in values
    )
