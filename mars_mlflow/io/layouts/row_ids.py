"""The id column; and where ids only count the rows, the other columns that identify them."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from mars_mlflow.data.labels import quote_names
from mars_mlflow.errors import Fix, MarsError
from mars_mlflow.io.formats.column_names import AUXILIARY, ROW_NAME, is_id_name
from mars_mlflow.io.formats.row_keys import (
    is_consecutive,
    is_integer_column,
    is_key_like,
    is_possible_counter,
)
from mars_mlflow.io.layouts.classifier_rows import RowBlock, Rows
from mars_mlflow.io.layouts.conventions import OUTPUT_NAME
from mars_mlflow.io.layouts.profiles import SAMPLE_SIZE, Profiles
from mars_mlflow.runtime.parsing.text_columns import has_match
from mars_mlflow.runtime.parsing.values import normalize_column_name

MIN_DISTINCT_ID_FRACTION = 0.9
_COUNTER_ROWS = 100
_MAX_GROUPS = 200
_DIGEST_ROWS = 20
_MAX_DIGESTS = 50


class CandidateKey(NamedTuple):
    """An ignored column that could identify rows whose ids may only count them."""

    source_name: str
    ids: pd.Index
    values: pd.Series
    classifier_count: int = 1
    """How many classifiers share these rows of the table."""


def guess_id_column(
    columns: Profiles, groups: Sequence[Rows], likely_keys: Collection[str]
) -> str | None:
    """Return the column that identifies each group's rows. Try `likely_keys` before the first."""
    values = {name: column.values for name, column in columns.items()}
    counters = sorted((x for x in values if is_possible_counter(values[x])), key=ROW_NAME.__eq__)
    others = [name for name in values if name not in counters]
    named = [
        *filter(is_id_name, others),
        *(x for x in others if normalize_column_name(x) in likely_keys),
    ]
    # Codes such as file names beat a counter. Numbers and prose may be a model's output.
    first = [x for x in others[:1] if not counters or _has_codes(values[x])]
    names = dict.fromkeys([*named, *first, *counters, ROW_NAME])
    return next((x for x in names if x in values and _is_row_key(values[x], groups)), None)


def suggest_unique_id_fixes(
    ignored: Profiles, id_column: pd.Series, rows: Rows, *, has_one_classifier: bool
) -> Iterator[Fix]:
    """Yield the options under which no id is repeated."""
    ids = id_column.iloc[rows]
    for name, column in ignored.items():
        values = column.values.iloc[rows]
        if values.head(SAMPLE_SIZE).nunique() <= _MAX_GROUPS and not values.is_unique:
            if not pd.MultiIndex.from_arrays([ids, values]).has_duplicates:
                if has_one_classifier and normalize_column_name(name) not in AUXILIARY:
                    yield Fix(classifiers=[name])
                yield Fix(where={name: str(values.iloc[0])})
        elif name != ROW_NAME and is_key_like(values) and values.is_unique:
            yield Fix(id_column=name)


def find_candidate_keys(
    ignored: Profiles, id_column: pd.Series | None, block: RowBlock, classifier_count: int = 1
) -> Iterator[CandidateKey]:
    """Yield the columns that could show a join by row number to be wrong."""
    source_name, rows, ids = block
    if not ignored or (id_column is not None and ids.dtype != np.int64):
        return
    if id_column is not None and not isinstance(rows, slice):
        table_order = rows.argsort(kind="stable")  # Undoes `build_row_blocks`.
        ids, rows = ids[table_order], rows[table_order]
    if not (id_column is None or is_possible_counter(id_column) or is_consecutive(ids)):
        return
    for name, column in ignored.items():
        values = column.values.iloc[rows]
        is_varied = values.head(SAMPLE_SIZE).nunique() >= max(3, min(len(values) / 2, 20))
        has_other_role = normalize_column_name(name) in AUXILIARY or is_possible_counter(values)
        if is_varied and not has_other_role and not is_consecutive(values.head(_COUNTER_ROWS)):
            yield CandidateKey(source_name, ids, values, classifier_count)


def validate_row_order(keys: Sequence[CandidateKey]) -> None:
    """Raise `MarsError` if a candidate key has its values in another order for some classifier."""
    first_keys: dict[str, CandidateKey] = {}
    for key in keys:
        first = first_keys.setdefault(normalize_column_name(key.values.name), key)
        is_same = first.ids.equals(key.ids) and first.values.array.equals(key.values.array)
        if not is_same and _has_same_values(first.values, key.values):
            _validate_same_order(first, key)


def compute_column_digests(keys: Sequence[CandidateKey]) -> tuple[dict[str, str], list[str]]:
    """Fingerprint the test set by the columns that describe its rows.

    Returns:
        The digest of each column's first rows, by the digest of its name; and a note if the
        classifiers agree in none of the columns that they have in common.
    """
    counts: dict[str, Counter[str]] = {}
    names = {normalize_column_name(key.values.name): str(key.values.name) for key in keys}
    for key in keys:
        if summary := _summarize_first_rows(key):
            counter = counts.setdefault(normalize_column_name(key.values.name), Counter())
            counter[_hash_text(summary)] += key.classifier_count
    digests, conflicts = {}, []
    for name, counter in counts.items():
        ((digest, count),) = counter.most_common(1)
        may_be_output = OUTPUT_NAME.search(names[name])
        if count > 1 or (len(counter) == 1 and not may_be_output):
            digests[_hash_text(name)] = digest
        elif not may_be_output:
            conflicts.append(names[name])
    note = (
        f"Rows are matched by their numbers, though {quote_names(conflicts)} differs between the "
        "classifiers. Unless that is their own output, they have different test sets."
    )
    return dict(list(digests.items())[:_MAX_DIGESTS]), [note] if conflicts and not digests else []


def _summarize_first_rows(key: CandidateKey) -> str | None:
    """Return the words of text, or the rises and falls of numbers, which survive reformatting.

    Return None for timestamps and other sorted values, which every test set may have.
    """
    ids = key.ids.to_numpy()
    is_first = ids < ids.min() + _DIGEST_ROWS
    values = pd.Series(key.values.array[is_first][np.argsort(ids[is_first])].dropna())
    if isinstance(values.dtype, pd.StringDtype):
        words = [re.findall(r"[^\W\d_]{2,}", text.casefold()) for text in values]
        if len(set(map(tuple, words))) > len(words) / 2:
            return repr(words)
    numbers = pd.to_numeric(values.astype("str").str.replace(",", "."), errors="coerce")
    if numbers.isna().any() or OUTPUT_NAME.search(str(key.values.name)):
        return None
    rises = (numbers.diff() > 0).tolist()[1:]
    return repr(rises) if len(set(rises)) > 1 else None


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _has_same_values(first: pd.Series, other: pd.Series) -> bool:
    """Return whether 90% are shared. Fewer are a coincidence, as among latencies."""
    if first.dtype.kind != other.dtype.kind:
        first, other = first.astype("str"), other.astype("str")
    sample = other.head(SAMPLE_SIZE)
    return bool(sample.isin(first[first.isin(sample.unique())].unique()).mean() > 0.9)


def _validate_same_order(first: CandidateKey, key: CandidateKey) -> None:
    one, other = (pd.Series(x.values.array, x.ids).dropna() for x in (first, key))
    if one.index.has_duplicates or other.index.has_duplicates:
        return
    if one.dtype != other.dtype:
        one, other = one.astype("str"), other.astype("str")
    is_key = one.nunique() > 0.9 * len(one) and is_key_like(one.drop_duplicates())
    if not (is_key or one.value_counts().sort_index().equals(other.value_counts().sort_index())):
        return
    one, other = one.align(other, join="inner")
    is_moved = (one != other) & other.isin(one)
    if is_moved.any():
        row, name = is_moved.idxmax(), str(key.values.name)
        fix: list[str | Fix] = ["To match them by that column, ", Fix(id_column=name), "."]
        raise MarsError(
            f'Rows would be matched by their numbers, but in column "{name}" row {row} is '
            f'{quote_names([one[row]])} for "{first.source_name}" and '
            f'{quote_names([other[row]])} for "{key.source_name}". ',
            *(fix if is_key else ["Save the rows in one order, or with a column of ids."]),
        )


def _has_codes(values: pd.Series) -> bool:
    return not (is_integer_column(values) or has_match(values.head(SAMPLE_SIZE), " ").any())


def _is_row_key(values: pd.Series, groups: Sequence[Rows]) -> bool:
    """Return whether `values` are unique for a classifier, and shared between classifiers."""
    first, is_named = values.iloc[groups[0]], is_id_name(str(values.name))
    if not is_named and values.name != ROW_NAME and not is_key_like(first):
        return False
    # A column named as an id may repeat a few rows, which the join then checks.
    if first.nunique() < len(first) * (MIN_DISTINCT_ID_FRACTION if is_named else 1):
        return False
    return len(groups) == 1 or bool(values.iloc[groups[1]].head(SAMPLE_SIZE).isin(first).any())
