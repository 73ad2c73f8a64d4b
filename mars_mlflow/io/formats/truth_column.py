"""Find the column of true labels."""

from collections.abc import Mapping, Sequence

import pandas as pd

from mars_mlflow.data.labels import MAX_CLASSES
from mars_mlflow.io.formats import column_names
from mars_mlflow.io.formats.label_column import read_labels
from mars_mlflow.io.formats.row_keys import is_integer_column, is_key_like
from mars_mlflow.runtime.labels import to_label_key
from mars_mlflow.runtime.parsing.values import normalize_column_name

_MIN_ROWS = 10  # With fewer rows, all labels may be distinct by chance.


def find_truth_candidates(columns: Mapping[str, pd.Series], keys: Sequence[str]) -> list[str]:
    """Return the column that matches the earliest of `keys`, then those that conflict with it."""
    names = [name for name in columns if normalize_column_name(name) in keys]
    names.sort(key=lambda name: keys.index(normalize_column_name(name)))
    unambiguous = (*column_names.UNAMBIGUOUS_TRUE, keys[0])
    if names and normalize_column_name(names[0]) in unambiguous:
        names = [name for name in names if normalize_column_name(name) in unambiguous]
    elif len(names) > 1 or any(len(columns[name]) > _MIN_ROWS for name in names):
        # SAS names its row numbers "Obs", which is caret's name for the true labels.
        names = [
            x for x in names if not is_integer_column(columns[x]) or not is_key_like(columns[x])
        ]
    conflicts = [x for x in names[1:] if _has_conflicting_labels(columns[names[0]], columns[x])]
    return names[:1] + conflicts


def _has_conflicting_labels(first: pd.Series, second: pd.Series) -> bool:
    """Return whether the columns have mostly the same classes, but differ in some rows."""
    labels = read_labels(first), read_labels(second)
    if any(len(x.categories) > MAX_CLASSES for x in labels):
        return False
    one, other = (pd.Series(x).map(to_label_key, na_action="ignore").astype("str") for x in labels)
    shared = min(one.isin(other.unique()).mean(), other.isin(one.unique()).mean())
    return bool(shared > 0.5) and not one.equals(other)
