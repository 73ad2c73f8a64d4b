"""Detect target leakage."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

LEAKAGE_KAPPA = 0.9
_MIN_ROWS = 20  # With fewer rows, any column may match the target by chance.
_SAMPLE_SIZE = 2_000


def is_target_copy(column: pd.Series, labels: pd.Categorical) -> bool:
    """Return whether `column` maps one-to-one to the classes, in 99% of each class's rows."""
    class_count = len(labels.categories)
    if len(labels) < max(_MIN_ROWS, 4 * class_count) or column.head(200).nunique() > class_count:
        return False
    codes, values = column.factorize()
    if len(values) == class_count - 1:  # Missing values may encode a class.
        codes, values = column.factorize(use_na_sentinel=False)
    is_present = codes >= 0
    if len(values) != class_count or is_present.sum() < max(len(labels) / 2, 0.9 * _MIN_ROWS):
        return False
    pair_codes = codes[is_present] * class_count + labels.codes[is_present]
    pairs = pd.Series(pair_codes).value_counts().head(class_count)
    value, label = np.divmod(pairs.index.to_numpy(), class_count)
    sizes = np.bincount(labels.codes[is_present], minlength=class_count)[label]
    return len(set(value)) == len(set(label)) == class_count and bool((pairs >= 0.99 * sizes).all())


def find_one_hot_target(columns: Mapping[str, pd.Series], labels: pd.Categorical) -> list[str]:
    """Return the columns that one-hot encode the target, for all classes or all but one."""
    class_count = len(labels.categories)
    if class_count < 3 or len(labels) < max(_MIN_ROWS, 4 * class_count):
        return []
    sizes = np.bincount(labels.codes, minlength=class_count)
    marked = {}
    for name, column in columns.items():
        if column.head(200).nunique() > 2:
            continue
        equals_first = column.factorize()[0] == 0
        for rows in (equals_first, ~equals_first):
            code = labels.codes[rows.argmax()]
            if rows.sum() == sizes[code] and (labels.codes[rows] == code).all():
                marked[name] = code
    return list(marked) if len(set(marked.values())) >= class_count - 1 else []


def is_label_determined(
    column: pd.Series, labels: pd.Categorical, min_kappa: float = LEAKAGE_KAPPA
) -> bool:
    """Return whether rows with equal values agree in their label, with at least `min_kappa`."""
    if labels.isna().all():
        return False
    codes = column.factorize()[0]
    order = codes.argsort(kind="stable")
    same_value = (np.diff(codes[order]) == 0) & (codes[order][1:] >= 0)
    same_label = np.diff(labels.codes[order]) == 0
    is_agreement = same_label[same_value]
    return len(is_agreement) >= _MIN_ROWS and _has_min_kappa(is_agreement, labels.codes, min_kappa)


def find_leaking_features(columns: Mapping[str, pd.Series], labels: pd.Categorical) -> list[str]:
    """Return the columns in whose sort order nearly all adjacent rows have the same class."""
    # Shuffle, so that file order breaks no ties; balance, so that rare classes are sampled.
    shuffled = pd.Series(labels.codes).sample(frac=1, random_state=0)
    rows_per_class = max(2, _SAMPLE_SIZE // len(labels.categories))
    sample = shuffled.groupby(shuffled).head(rows_per_class).sample(frac=1, random_state=0)
    rows, codes = sample.index.to_numpy(), sample.to_numpy()
    if len(rows) - np.bincount(codes).max() < _MIN_ROWS:
        return []

    def is_leaking(column: pd.Series) -> bool:
        order = column.array.take(rows).argsort(kind="stable")
        return _has_min_kappa(np.diff(codes[order]) == 0, codes, LEAKAGE_KAPPA)

    return [name for name, column in columns.items() if is_leaking(column)]


def _has_min_kappa(
    is_agreement: NDArray[np.bool_], codes: NDArray[np.integer], min_kappa: float
) -> bool:
    chance = ((np.bincount(codes) / len(codes)) ** 2).sum()
    return bool(is_agreement.mean() - chance >= min_kappa * (1 - chance))
