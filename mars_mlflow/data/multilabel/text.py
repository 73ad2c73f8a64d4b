"""Parse and format label lists as text: `['AF', 'RBBB']`, or `AF|RBBB` with a separator."""

import ast
import json
import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mars_mlflow.data.labels import encode_labels, is_fraction
from mars_mlflow.data.multilabel.sets import LabelSets, build_sets_from_lists
from mars_mlflow.errors import MarsError
from mars_mlflow.runtime.labels import to_label_key

_BRACKETS = ("[]", "()", "{}")
_EMPTY_SET = "set()"
_QUOTED_LIST = re.compile(r"""[\[({](['"]).*\1,?[\])}]""", re.DOTALL)
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")
_NUMBERS = re.compile(r"[\d\s.]+")


def are_lists(texts: Collection[Any]) -> bool:
    """Check whether a column's distinct values are lists in Python, NumPy or JSON syntax.

    >>> are_lists(["['AF']", "[]"]), are_lists(["[0, 5]", "(5, 10]"]), are_lists(["[UNK]"])
    (True, False, False)
    """
    return all(map(_is_in_brackets, texts)) and any(
        len(text) == 2 or re.search("[, '\"]", text) for text in texts
    )


def find_label_list(
    labels: Collection[str], known_labels: Collection[str], *, are_true: bool
) -> str | None:
    """Return the first of `labels` that is a list, given the cohort's `known_labels`.

    >>> find_label_list(["AF", "AF|RBBB"], ["AF", "AF|RBBB"], are_true=True)
    'AF|RBBB'
    >>> find_label_list(["(0, 5]", "crane, bird"], ["crane"], are_true=True)
    """
    for label in labels:
        if _QUOTED_LIST.fullmatch(label) or ("|" in label and _has_known_part(label, known_labels)):
            return label
        # Class names may contain commas, and a predicted "yes, no" is merely incorrect.
        parts = re.split(r" ?[,;] ?", label) if are_true and not is_fraction(label) else []
        if len(parts) > 1 and all(part in known_labels for part in parts):
            return label
    return None


def find_joined_label(labels: Collection[str], known_labels: Collection[str]) -> str | None:
    """Return the first label that joins `known_labels` with a separator, if most `labels` do.

    >>> [find_joined_label([x], ["AF", "RBBB"]) for x in ("AF, RBBB", "AF, old")]
    ['AF, RBBB', None]
    """
    keys = set(map(to_label_key, known_labels))
    joined = [x for x in labels if keys.issuperset(map(to_label_key, re.split(" ?[,;|] ?", x)))]
    return joined[0] if len(joined) * 2 > len(labels) else None


def guess_separator(text: str) -> str:
    return next((separator for separator in "|;" if separator in text), ",")


def to_raw_categorical(values: Any) -> pd.Categorical:
    """Factorize `values` without label normalization, which would turn `1,0` into 1."""
    codes, texts = pd.factorize(pd.Series(values, copy=False))
    merged, texts = pd.factorize(pd.Series([str(x).strip() or None for x in texts], dtype=object))
    return pd.Categorical.from_codes(np.append(merged, [-1])[codes], texts)


def to_json_lists(sets: LabelSets) -> pd.Categorical:
    """Format each set as a JSON list, which round-trips any label.

    >>> list(to_json_lists(build_sets_from_lists([["a|b", "c"], []])))
    ['["a|b", "c"]', '[]']
    """
    quoted = pa.array([json.dumps(label, ensure_ascii=False) for label in sets.labels], pa.string())
    lists = pa.ListArray.from_arrays(sets.starts, quoted.take(sets.members))
    texts = pc.binary_join_element_wise("[", pc.binary_join(lists, ", "), "]", "")
    return pd.Categorical(pa.chunked_array([texts.dictionary_encode()]).to_pandas()).copy()


def parse_sets(
    column: pd.Categorical, separator: str | None, *, prefer_indicators: bool | None = None
) -> LabelSets:
    """Parse one set per category. An unused category is empty, so that it adds no label."""
    if prefer_indicators is None:
        prefer_indicators = separator is None and "[]" not in column.categories
    used = set(pd.unique(column.codes).tolist())
    texts = enumerate(column.categories.tolist())
    lists = [split_labels(str(text), separator) if code in used else () for code, text in texts]
    return build_sets_from_lists(lists, prefer_indicators=prefer_indicators)


def flatten_labels(column: pd.Categorical, separator: str | None) -> pd.Categorical:
    """Concatenate the labels of all rows."""
    sets = parse_sets(column, separator)
    return encode_labels(list(sets.labels))[sets.take(column.codes).members]


def split_labels(text: str, separator: str | None) -> list[str]:
    """Split `text` into labels.

    >>> split_labels("AF|RBBB", "|")
    ['AF', 'RBBB']
    >>> [split_labels(text, None) for text in ("['a, b' 'c']", "[1 2]", "a")]
    [['a, b', 'c'], ['1', '2'], ['a']]
    """
    if separator == "":
        raise MarsError(
            'The label separator must not be empty; got "". Give the text between labels, such '
            'as "|".'
        )
    if text == _EMPTY_SET:
        return []
    if _QUOTED_LIST.fullmatch(text):
        return [ast.literal_eval(x) if "\\" in x else x[1:-1] for x in _QUOTED.findall(text)]
    if _is_in_brackets(text) and (separator is None or not re.search(r"[\])}]", text[:-1])):
        inside = text[1:-1]
        parts = inside.split(None if _NUMBERS.fullmatch(inside) else separator or ",")
        return [part for part in parts if part.strip()]
    return text.split(separator) if separator else [text]


def _is_in_brackets(text: Any) -> bool:
    return isinstance(text, str) and (text[:1] + text[-1:] in _BRACKETS or text == _EMPTY_SET)


def _has_known_part(label: str, known_labels: Collection[str]) -> bool:
    """Distinguish `AF|RBBB`, where `AF` also occurs, from paths such as `animal|cat`."""
    return any(part.strip() in known_labels for part in label.split("|"))
