"""A separate table of true labels, joined to predictions by id or by order."""

from collections.abc import Collection
from functools import reduce

import numpy as np
import pandas as pd

from mars_mlflow.data.alignment import take_rows
from mars_mlflow.data.id_lookup import IdLookup
from mars_mlflow.data.labels import remap_codes
from mars_mlflow.data.predictions import ClassifierPredictions
from mars_mlflow.data.row_values import STORED_ROLES, VALUE_ROLES, merge_row_values, take_row_values
from mars_mlflow.data.testset import RowColumns
from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.io.formats.column_names import UNAMBIGUOUS_TRUE, find_column_name
from mars_mlflow.io.formats.row_keys import is_consecutive, is_possible_counter
from mars_mlflow.io.layouts.classifier_rows import RowBlock, read_ids
from mars_mlflow.io.layouts.roles import Roles
from mars_mlflow.io.layouts.row_ids import CandidateKey, find_candidate_keys
from mars_mlflow.io.layouts.source_table import SourceTable
from mars_mlflow.runtime.labels import match_labels

_MAX_CORRECTED_FRACTION = 0.1
_ID_COLUMN_FIX = Fix(id_column=Placeholder("COLUMN"))


class TruthTable:
    def __init__(self, source: SourceTable, roles: Roles, *, applies_where: bool = True) -> None:
        self.source, self.roles, self.title = source, roles, source.name
        self.column, self.ignored = roles.columns["true"], source.exclude(roles.assigned_names)
        source.notes = [f"{self.title}: {note}" for note in source.notes]
        mask = source.match_rows(source.options.where) if applies_where else None
        self.is_kept = np.ones(len(source.rows), bool) if mask is None else mask
        self.is_used = np.zeros(len(source.rows), bool)
        self.labels = source.read_true_labels(self.column)
        self._row_values = source.read_row_values(roles.columns)
        source.notes += [
            f'Took {STORED_ROLES[role].description} from "{values.name}" in {self.title}.'
            for role, values in self._row_values.items()
        ]
        self.candidate_keys: list[CandidateKey] = []
        self._first_block: RowBlock | None = None
        self._absent_ids: dict[str, pd.Index] = {}
        """The predicted ids that this table lacks, by the sentence that reports them."""
        self._lookups: dict[str, IdLookup] = {}

    def join(
        self, table: SourceTable, roles: Roles, block: RowBlock, block_count: int
    ) -> tuple[RowBlock, pd.Categorical]:
        """Return the rows of `block` that are to be used, and their true labels.

        A row that this table lacks gets a missing label, until `drop_absent_rows`.
        """
        name, rows, ids = block
        id_values = table.columns[roles.columns["id"]].values if "id" in roles.columns else None
        key = None if id_values is None else self._choose_key(ids, id_values)
        is_as_long = block_count == 1 and len(table.table.frame) == len(self.labels)
        positions = table.rows if is_as_long else None
        found = self._locate(ids, key) if key else self._match_order(block, id_values, positions)
        method = f'by its column "{key}"' if key else "by the order of its rows"
        column = "" if self.source.hidden_columns else f'"{self.column}" in '
        note = f"Took the true labels from {column}{self.title}, joined {method}."
        self.source.notes += [note] * (note not in self.source.notes)
        self._record_absent_rows(block, found < 0)
        if key is None and not self.candidate_keys:
            columns, truth_block = (
                self.source.exclude([self.column]),
                RowBlock(self.title, found, ids),
            )
            self.candidate_keys += find_candidate_keys(columns, None, truth_block)
        if not (mask := (found < 0) | self.is_kept[found]).all():
            block = RowBlock(name, np.arange(len(table.rows))[rows][mask], ids[mask])
            found = found[mask]
        rows = found >= 0
        self.is_used[found[rows]] = True
        self._first_block = self._first_block or RowBlock(self.title, found[rows], block.ids[rows])
        y_true = self.labels.take(found, allow_fill=True)
        self._validate_copy(table, table.exclude(roles.assigned_names), block, y_true)
        return block, y_true

    def select_by_id(self, name: str) -> pd.Series:
        """Return column `name` for the first classifier that was joined, indexed by its ids."""
        assert self._first_block
        _, rows, ids = self._first_block
        return self.source.columns[name].values.iloc[rows].set_axis(ids)

    def merge_into(self, columns: RowColumns, ids: pd.Index) -> RowColumns:
        """Add the weights, counts, groups and costs of `ids`. Those in `columns` must agree."""
        if not self._row_values:
            return columns
        assert self._first_block
        _, rows, joined_ids = self._first_block
        rows = np.asarray(rows)  # `join` stores indices, never a slice.
        sources = {
            "The predictions": {
                x: y for x in VALUE_ROLES if (y := getattr(columns, x)) is not None
            },
            self.title: take_row_values(self._row_values, rows[IdLookup(joined_ids).locate(ids)]),
        }
        return columns.merge(merge_row_values(sources, ids))

    def drop_absent_rows(self, parts: list[ClassifierPredictions]) -> list[ClassifierPredictions]:
        """Remove the rows that this table lacks. Without `common_rows`, raise `MarsError`."""
        if not self._absent_ids:
            return parts
        if not self.source.options.common_rows:
            cause = next(iter(self._absent_ids))
            raise MarsError(cause, " Add them, or ", Fix(common_rows=True), " to leave them out.")
        lookup = IdLookup(reduce(pd.Index.append, self._absent_ids.values()))
        indices = (np.flatnonzero(lookup.locate(x.ids) < 0) for x in parts)
        return [take_rows(x, rows, x.ids[rows]) for x, rows in zip(parts, indices, strict=True)]

    def _record_absent_rows(self, block: RowBlock, is_missing: np.ndarray) -> None:
        if not is_missing.any():
            return
        rows = f'{is_missing.sum():,} of the {len(is_missing):,} rows of "{block.name}"'
        first_id = block.ids[is_missing.argmax()]
        cause = f"{self.title} has no true label for {rows} (first: id {first_id})."
        if is_missing.all():
            raise _build_join_error(cause)
        self._absent_ids[cause] = block.ids[is_missing]
        self.source.notes.append(f"Left out {rows}: not in {self.title}.")

    def _validate_copy(
        self, table: SourceTable, ignored: Collection[str], block: RowBlock, joined: pd.Categorical
    ) -> None:
        """Detect a wrong join by the table's own true labels. A few may have been corrected."""
        copy = same = table.find(self.column)
        if copy not in ignored and table.options.true_column is None:
            copy = find_column_name(ignored, UNAMBIGUOUS_TRUE)
        if copy is None or copy not in ignored:
            return
        copy_labels = table.read_labels(copy, self.roles.label_space.classes)[block.rows]
        matched = copy_labels.categories.map(
            match_labels(copy_labels.categories, joined.categories)
        )
        codes = remap_codes(copy_labels.codes, joined.categories.get_indexer(matched).tolist())
        differs = (codes >= 0) & (joined.codes >= 0) & (codes != joined.codes)
        if not differs.any():
            return
        cause = (
            f'The "{copy}" of "{block.name}" differs from that in {self.title} in '
            f"{differs.sum():,} of {len(differs):,} rows (first: id {block.ids[differs.argmax()]})."
        )
        if differs.mean() > _MAX_CORRECTED_FRACTION:
            override = "; if the labels are meant to differ, ", Fix(true_column=self.column)
            raise _build_join_error(cause, *(override if copy != same else ()))
        self.source.notes.append(cause)

    def get_notes(self) -> list[str]:
        """Return the notes, once every classifier is joined."""
        unused = np.count_nonzero(self.is_kept & ~self.is_used)
        note = (
            f"Left out {unused:,} of the {self.is_kept.sum():,} rows of {self.title}, for which "
            "there is no prediction."
        )
        return self.source.notes + [note] * bool(unused)

    def _choose_key(self, ids: pd.Index, id_values: pd.Series) -> str | None:
        same = self.source.find(id_values.name)
        key = same or self.roles.columns.get("id")
        if key is None:
            return None
        if not is_possible_counter(id_values):
            return key if same or (self._locate(ids[:100], key) >= 0).any() else None
        if not (is_consecutive(ids) and self._is_shuffle(ids, key)):
            return same  # A counter's 0, 1, 2 are not another table's ids 1, 2, 3.
        if key == self.source.find(self.source.options.id_column):
            return key
        raise MarsError(
            f'Column "{id_values.name}" counts the rows, and "{key}" in {self.title} has the same '
            "numbers shuffled, so rows could be matched in two ways. To match them by number, ",
            Fix(id_column=key),
            f'; to match them by order, remove "{id_values.name}".',
        )

    def _is_shuffle(self, ids: pd.Index, key: str) -> bool:
        if len(ids) != len(self.labels):
            return False
        rows = self._locate(ids, key)
        return bool(rows.min() >= 0 and (np.diff(rows) < 0).any())

    def _locate(self, ids: pd.Index, key: str) -> np.ndarray:
        if key not in self._lookups:
            self._lookups[key] = self._build_lookup(key)
        return self._lookups[key].locate(ids)

    def _build_lookup(self, key: str) -> IdLookup:
        """Index the ids in column `key`. A repeated id must have one true label."""
        ids, codes = read_ids(self.source.columns[key].values.array), self.labels.codes
        lookup = IdLookup(ids)
        if not lookup.are_distinct and (differs := codes[lookup.locate(ids)] != codes).any():
            row = ids[differs.argmax()]
            raise _build_join_error(
                f'{self.title} has conflicting true labels for {row} in "{key}".'
            )
        if not lookup.are_distinct:
            first_values = take_row_values(self._row_values, lookup.locate(ids))
            merge_row_values(
                {"An id's first row": first_values, "a later one": self._row_values}, ids
            )
        return lookup

    def _match_order(
        self, block: RowBlock, id_values: pd.Series | None, positions: pd.Index | None
    ) -> np.ndarray:
        """`positions` is where the rows stood in their table, if that had as many as the truth."""
        name, _, ids = block
        if id_values is not None and not is_consecutive(ids):
            raise MarsError(
                f'The ids of "{name}", in "{id_values.name}", are in no column of {self.title} '
                "that was inferred as its id. Use one id column name in both tables, and ",
                _ID_COLUMN_FIX,
                ".",
            )
        if len(ids) == len(self.labels):
            return np.arange(len(ids))
        if positions is not None:
            return positions.to_numpy()
        if len(ids) == self.is_kept.sum():
            return np.flatnonzero(self.is_kept)
        raise _build_join_error(
            f'"{name}" has {len(ids):,} rows and {self.title} has {len(self.labels):,}, with no '
            "ids to match them by."
        )


def _build_join_error(cause: str, *more: str | Fix) -> MarsError:
    return MarsError(cause, " To match the rows by a column of both, ", _ID_COLUMN_FIX, *more, ".")
