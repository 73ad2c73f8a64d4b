"""Encode class labels, merge their variants and look them up."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mars_mlflow.errors import MarsError
from mars_mlflow.runtime.labels import match_labels, normalize_label, sort_labels, to_label_key

MAX_CLASSES = 30_000

_FRACTION = re.compile(r"[+-]?(?:[0-9]*[.,][0-9]+(?:[eE][+-]?[0-9]+)?|[0-9]+[eE]-[0-9]+)%?")


def is_fraction(label: str) -> bool:
    """Check whether `label` looks like a probability or a measurement rather than a class."""
    return bool(_FRACTION.fullmatch(label))


def encode_labels(values: Any) -> pd.Categorical:
    """Convert a one-dimensional array to a categorical of normalized labels.

    More than `MAX_CLASSES` values are not normalized, so that the caller can reject them quickly.

    >>> list(encode_labels([1, 1.0, " 1", "cat"]))
    ['1', '1', '1', 'cat']
    """
    if isinstance(getattr(values, "dtype", None), np.dtype) and values.dtype.kind in "biu":
        encoded = _encode_small_integers(np.asarray(values))
        if encoded is not None:
            return encoded
    column = pd.Series(values, copy=False)
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, distinct = column.array.codes, column.cat.categories
        if len(distinct) > MAX_CLASSES:
            return column.array.remove_unused_categories()
    else:
        codes, distinct = pd.factorize(column)
        if len(distinct) > MAX_CLASSES:
            return pd.Categorical.from_codes(codes, distinct, validate=False)
    used = find_used_codes(codes, len(distinct))
    texts = dict(zip(used, map(normalize_label, distinct.to_numpy()[used]), strict=True))
    classes = sort_labels(set(texts.values()) - {""})
    code_by_label = {label: code for code, label in enumerate(classes)}
    lookup = [code_by_label.get(texts.get(code, ""), -1) for code in range(len(distinct))]
    return pd.Categorical.from_codes(
        remap_codes(codes, lookup), dtype=_build_categorical_dtype(classes), validate=False
    )


def _encode_small_integers(values: np.ndarray) -> pd.Categorical | None:
    """Encode by subtracting the minimum, which is faster than hashing."""
    if not len(values):
        return None
    low, high = int(values.min()), int(values.max())
    if low < -1 or high > 120:
        return None
    codes: np.ndarray = values.astype(np.int8)
    codes -= low
    used = find_used_codes(codes, high - low + 1)
    if len(used) <= high - low:
        codes = remap_codes(codes, np.searchsorted(used, range(high - low + 1)).tolist())
    label_type = bool if values.dtype.kind == "b" else int
    classes = tuple(str(label_type(low + code)) for code in used)
    return pd.Categorical.from_codes(codes, dtype=_build_categorical_dtype(classes), validate=False)


@lru_cache(maxsize=32)
def _build_categorical_dtype(classes: tuple[str, ...]) -> pd.CategoricalDtype:
    return pd.CategoricalDtype(pd.Index(classes, dtype="str"))


def find_used_codes(codes: NDArray[np.signedinteger], count: int) -> list[int]:
    """Return which of `count` categories occur in `codes`, where -1 is a missing value."""
    if count <= 8:  # A few byte comparisons are faster than one scatter.
        head = codes[:4096]  # Most categories occur early, which saves a pass each.
        return [code for code in range(count) if (head == code).any() or (codes == code).any()]
    seen = np.zeros(count + 1, dtype=bool)
    seen[codes] = True
    return np.flatnonzero(seen[:-1]).tolist()


def remap_codes(
    codes: NDArray[np.signedinteger], lookup: Sequence[int]
) -> NDArray[np.signedinteger]:
    """Replace each code by its entry in `lookup`. A missing value stays -1."""
    if all(new == old for old, new in enumerate(lookup)):
        return codes
    return np.array([*lookup, -1], dtype=np.min_scalar_type(-max(*lookup, 0) - 2))[codes]


def merge_label_variants(counts: Mapping[str, int]) -> dict[str, str]:
    """Map each true label to the most frequent variant of its class.

    Short codes that differ only in case (`a` and `A`, `Bb` and `BB`) are distinct classes.

    >>> merge_label_variants({"yes": 1, "Yes": 9, "a": 5, "A": 5})
    {'Yes': 'Yes', 'a': 'a', 'A': 'A', 'yes': 'Yes'}
    """
    most_frequent: dict[str, str] = {}
    merged = {}
    for label in sorted(counts, key=counts.__getitem__, reverse=True):
        key = to_label_key(label)
        is_code = len(label) <= 2 and label.isalpha() and key not in ("no", "ok")
        merged[label] = most_frequent.setdefault(label if is_code else key, label)
    return merged


def describe_merged_variants(label_mapping: Mapping[str, str]) -> list[str]:
    """Return a note on the labels that `label_mapping` renames, if there are any."""
    renamed = sort_labels(raw for raw, label in label_mapping.items() if raw != label)
    examples = ", ".join(f'"{raw}" as "{label_mapping[raw]}"' for raw in renamed[:5])
    return [f"Merged variants of a label: {examples}."] if renamed else []


def assign_class_codes(
    raw_labels: set[str], label_mapping: dict[str, str]
) -> tuple[tuple[str, ...], dict[str, int]]:
    """Return the sorted classes and each raw label's code. Unmapped labels become new classes."""
    unmapped = dict.fromkeys(sort_labels(raw_labels - label_mapping.keys()), 0)
    label_mapping = merge_label_variants(unmapped) | label_mapping
    classes = sort_labels(set(label_mapping.values()))
    if len(classes) > MAX_CLASSES:
        raise MarsError(f"The cohort has {len(classes):,} classes; the limit is {MAX_CLASSES:,}.")
    code_by_class = {label: code for code, label in enumerate(classes)}
    return classes, {raw: code_by_class[label] for raw, label in label_mapping.items()}


def quote_names(names: Iterable[object], limit: int = 8) -> str:
    """Format at most `limit` quoted names for a message, and count the rest."""
    texts = [str(name) for name in names]
    quoted = ", ".join(f'"{text[:60]}"' for text in texts[:limit])
    return quoted + (f" and {len(texts) - limit:,} more" if len(texts) > limit else "")


def find_label(requested_label: object, classes: Sequence[str]) -> str:
    """Return the class that matches `requested_label` after normalization.

    >>> find_label(True, ["0", "1"]), find_label(">50k", ["<=50K.", ">50K."])
    ('1', '>50K.')
    """
    text = normalize_label(requested_label)
    if matches := match_labels([text], classes):
        return matches[text]
    raise MarsError(f'There is no class "{text}". Choose one of: {quote_names(classes, 20)}.')
