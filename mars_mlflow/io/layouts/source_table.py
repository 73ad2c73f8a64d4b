"""A table of predictions or true labels: its selected rows, and its columns by name."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from mars_mlflow.data.ids import encode_ids
from mars_mlflow.data.labels import MAX_CLASSES, encode_labels, quote_names
from mars_mlflow.data.predictions import Scores
from mars_mlflow.data.row_values import DESIGN_ROLE, VALUE_ROLES, RowValues
from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.io.formats.column_formats import read_numbers
from mars_mlflow.io.formats.column_names import find_column_name
from mars_mlflow.io.formats.header import is_number
from mars_mlflow.io.formats.label_column import read_labels
from mars_mlflow.io.formats.table import Table
from mars_mlflow.io.layouts.file_names import TableName
from mars_mlflow.io.layouts.profiles import ColumnProfile, Profiles
from mars_mlflow.io.spreadsheet import unescape_formulas
from mars_mlflow.io.weight_roles import parse_weights
from mars_mlflow.options import ReadOptions, split_names
from mars_mlflow.runtime.labels import match_labels, normalize_label
from mars_mlflow.runtime.parsing.values import (
    NA_VALUES,
    find_unparsable_values,
    normalize_column_name,
)

_PAPER_ORDER = ["instance_id", "classifier", "pred_label", "true_label"]


class SourceTable:
    def __init__(self, table: Table, options: ReadOptions, table_name: TableName) -> None:
        self.table, self.options, self.notes = table, options, list(table.notes)
        self.title, self.name, self.is_file = table_name
        frame = table.frame
        names = unescape_names(frame.columns)
        if not table.has_header and len(names) == 4 and not is_number(str(frame.iloc[0, 1])):
            names = _PAPER_ORDER
            self.notes.append(f"Took the columns in the paper's order: {', '.join(names)}.")
        self.header = names
        """The column names before any column is replaced."""
        self.renamed_columns: dict[str, str] = {}
        """The current name of each renamed column, by its normalized original name."""
        self.rows = frame.index
        """The index in the table of each selected row."""
        self.columns: Profiles = {}
        self.replace_columns((), {name: frame.iloc[:, index] for index, name in enumerate(names)})
        self.hidden_columns: Collection[str] = ()
        """Derived from indicator columns, so the user does not know their names."""
        self.has_positional_scores = False
        """Whether the score columns were given their classes by column index."""
        self._true_labels: dict[str, pd.Categorical] = {}

    def find(self, name: object) -> str | None:
        """Return the column that matches `name`, ignoring case and separators."""
        if name is None or str(name) in self.columns:
            return None if name is None else str(name)
        if renamed := self.renamed_columns.get(normalize_column_name(name)):
            return renamed
        # A list of classifiers is separated by commas, so those in a column's name are ignored.
        normalized = {column.replace(",", ""): column for column in reversed(self.columns)}
        return normalized.get(
            find_column_name(reversed(normalized), [normalize_column_name(name).replace(",", "")])
            or ""
        )

    def find_metadata_columns(self) -> set[str]:
        """Return the columns that `where`, `by` or `show` names."""
        values = (getattr(self.options, x, None) or () for x in ("by", "show"))
        names = [x for value in values for x in ([value] if isinstance(value, str) else value)]
        return {*self.find_all([*self.options.where, *split_names(",".join(map(str, names)))])}

    def find_all(self, names: Iterable[object]) -> list[str]:
        return list(filter(None, map(self.find, names)))

    def exclude(self, names: Iterable[str | None]) -> Profiles:
        """Return the columns that are not in `names`."""
        excluded = set(names)
        return {name: column for name, column in self.columns.items() if name not in excluded}

    def replace_columns(self, old: Iterable[str], new: Mapping[str, pd.Series]) -> None:
        self.columns = self.exclude(old) | {
            name: ColumnProfile(values.rename(name), self.table, self.options)
            for name, values in new.items()
        }

    def expand_list_column(self, name: str) -> dict[str | None, str]:
        """Replace a column of lists by one for each index. Return the new names by index."""
        items = split_lists(self.columns[name].values)
        self.replace_columns([name], {f"{name}_{index}": x for index, x in items.items()})
        return {str(index): f"{name}_{index}" for index in items}

    def select_rows(self, where: Mapping[str, object]) -> None:
        """Keep only the rows that satisfy `where`."""
        if (mask := self.match_rows(where)) is not None:
            self.replace_columns((), {name: x.values[mask] for name, x in self.columns.items()})
            self.rows = self.rows[mask]

    def match_rows(self, where: Mapping[str, object]) -> np.ndarray | None:
        """Return the mask of the rows that satisfy `where`; None if it names no column here."""
        masks, conditions = [], []
        for name, value in where.items():
            if (column := self.find(name)) is None:
                continue
            labels = encode_labels(self.columns[column].values)
            present = [normalize_label(x) for x in labels.categories]
            requested = list(
                map(normalize_label, value if isinstance(value, list | tuple) else [value])
            )
            if len(requested) == 1 and not match_labels(requested, present):
                requested = [normalize_label(x) for x in requested[0].split(",")]
            matched = match_labels(requested, present)
            if unknown := [x for x in requested if x not in matched]:
                raise MarsError(
                    f'No row has {quote_names(unknown)} in column "{column}", which holds '
                    f"{quote_names(present)}. To choose among them, ",
                    Fix(where={column: Placeholder("VALUE")}),
                    ".",
                )
            masks.append(np.isin(labels.codes, [present.index(x) for x in matched.values()]))
            conditions.append(f'"{column}" is {" or ".join(matched.values())}')
        if not masks:
            return None
        mask, condition = np.logical_and.reduce(masks), " and ".join(conditions)
        if not mask.any():
            raise MarsError(f"There is no row where {condition}. Drop a condition.")
        self.notes.append(f"Used the {mask.sum():,} of {len(mask):,} rows where {condition}.")
        return mask

    def read_true_labels(self, name: str) -> pd.Categorical:
        if name not in self._true_labels:
            self._true_labels[name] = self.read_labels(name)
        return self._true_labels[name]

    def read_labels(self, name: str, classes: Sequence[str] = ()) -> pd.Categorical:
        labels = read_labels(self.columns[name].values, self.options.label_separator, classes)
        raw_labels = labels.categories.tolist() if len(labels.categories) <= MAX_CLASSES else []
        if not any(label.startswith("'") for label in raw_labels):
            return labels
        normalized = unescape_formulas(labels.categories)
        # An export escapes a class that reads as a missing value: 'NA.
        is_escaped = normalized.str.lower().isin([f"'{x}" for x in NA_VALUES if x])
        normalized = normalized.where(~is_escaped, normalized.str[1:])
        return labels.rename_categories(normalized) if normalized.is_unique else labels

    def read_scores(self, name: str) -> Scores:
        values = self.columns[name].values
        if values.dtype.kind in "biuf":
            return values.to_numpy(dtype="float64", na_value=np.nan)
        scores = read_numbers(values, self.table)
        if len(unparsable := find_unparsable_values(values, scores)):
            raise MarsError(
                f'Column "{name}" has "{unparsable.iloc[0][:60]}" in data row '
                f"{unparsable.index[0] + 1:,}, which is not a number. Correct the cell, or leave "
                "it empty."
            )
        return scores.to_numpy()

    def read_row_values(self, columns: Mapping[str, str]) -> RowValues:
        """Read the columns of `VALUE_ROLES` among `columns`, which are names by role."""
        row_values = {}
        for role in filter(columns.__contains__, VALUE_ROLES):
            values = self.columns[columns[role]].values
            is_id = role == "groups"
            parsed = encode_ids(values.array) if is_id else parse_weights(values, self.table)
            row_values[role] = pd.Series(parsed, name=values.name, copy=False)
        if name := columns.get(DESIGN_ROLE):
            row_values[DESIGN_ROLE] = self.columns[name].values
        return row_values


def unescape_names(names: Iterable[object]) -> list[str]:
    return unescape_formulas(pd.Index(list(names), dtype="str")).tolist()


def split_lists(lists: pd.Series) -> pd.DataFrame:
    """Parse texts such as `[0.2, 0.8]` into a numeric column for each index."""
    items = lists.astype(object).str.strip("[]").str.split(",", expand=True)
    return items.apply(pd.to_numeric, errors="coerce")
