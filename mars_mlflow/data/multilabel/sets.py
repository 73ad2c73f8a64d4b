"""Sparse label sets in CSR layout, built from lists or indicator matrices."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mars_mlflow.data.id_lookup import Indices
from mars_mlflow.data.labels import quote_names
from mars_mlflow.errors import MarsError
from mars_mlflow.runtime.labels import match_labels, normalize_label


@dataclass(frozen=True, eq=False)
class LabelSets:
    """Set `i` holds the labels at `members[starts[i] : starts[i + 1]]`."""

    labels: tuple[str, ...]
    """A column of an indicator matrix may occur in no set. The empty string is not a label."""
    starts: Indices
    members: NDArray[np.signedinteger]
    has_positional_labels: bool = False
    """The labels are the indices of a matrix's unnamed columns."""

    def __len__(self) -> int:
        return len(self.starts) - 1

    def take(self, indices: NDArray[np.signedinteger]) -> LabelSets:
        """Return the sets at `indices`, where -1 gives the empty set.

        >>> taken = build_sets_from_lists([["a"], ["b", "a"]]).take(np.array([1, -1, 0]))
        >>> taken.starts.tolist(), taken.members.tolist()
        ([0, 2, 2, 3], [1, 0, 0])
        """
        if np.array_equal(indices, np.arange(len(self))):
            return self
        sizes = np.append(np.diff(self.starts), [0])[indices]
        starts = np.append([0], sizes.cumsum())
        offsets = np.repeat(self.starts[indices] - starts[:-1], sizes)
        return replace(self, starts=starts, members=self.members[offsets + np.arange(starts[-1])])

    def get_set_indices(self) -> Indices:
        """Return the index of the set that contains each of `members`."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))


def build_sets_from_lists(
    lists: Sequence[Collection[Any]], *, prefer_indicators: bool = False
) -> LabelSets:
    """Build one set per list. Equal-length lists of 0 and 1 are rows of an indicator matrix.

    `[0, 1]` is ambiguous, so if no list repeats a value, `prefer_indicators` decides.
    """
    sizes = np.fromiter(map(len, lists), np.intp, len(lists))
    items = np.fromiter(chain.from_iterable(lists), object, sizes.sum())
    members, distinct = pd.factorize(items, use_na_sentinel=False)
    labels = tuple("" if pd.isna(label) else normalize_label(label) for label in distinct)
    widths = np.unique(sizes[sizes > 0])
    if len(widths) == 1 and widths[0] > 1 and set(labels) <= {"0", "1", "False", "True"}:
        table = np.zeros((len(lists), widths[0]), bool)
        table[sizes > 0] = np.isin(labels, ["1", "True"])[members].reshape(-1, widths[0])
        if prefer_indicators or widths[0] > 2 or (table[:, 0] == table[:, 1])[sizes > 0].any():
            return build_sets_from_indicators(table)
    return LabelSets(labels, np.append([0], sizes.cumsum()), members)


def check_label_columns(
    input_name: str, column_names: Sequence[str], labels: Sequence[str]
) -> None:
    """Reject a table with only some of `labels`: the rest would count as false negatives."""
    present = set(match_labels(column_names, labels).values())
    if present and (absent := [label for label in labels if label not in present]):
        raise MarsError(
            f"There is no column for {quote_names(absent)} in {input_name}, but the true labels "
            "have one. Add a column of 0 for a label that is never predicted, or drop that label "
            "from all tables."
        )


def build_sets_from_indicators(table: Any, labels: Sequence[str] | None = None) -> LabelSets:
    """Build one set per row of a boolean array or sparse matrix, shape (rows, labels)."""
    if hasattr(table, "tocsr"):
        table = table.tocsr()
        table.eliminate_zeros()
        starts, members = table.indptr, table.indices
    else:
        starts, members = np.append([0], table.sum(axis=1).cumsum()), table.nonzero()[1]
    names = map(str, range(table.shape[1])) if labels is None else labels
    return LabelSets(tuple(names), starts, members, has_positional_labels=labels is None)
