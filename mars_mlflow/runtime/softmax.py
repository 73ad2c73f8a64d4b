"""Convert logits to probabilities."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np

Key = TypeVar("Key")


def apply_softmax(scores: Mapping[Key, np.ndarray]) -> dict[Key, np.ndarray]:
    """Convert one column of logits per class to probabilities.

    >>> apply_softmax({"a": np.array([7.0]), "b": np.array([7.0])})
    {'a': array([0.5]), 'b': array([0.5])}
    """
    values = np.array(list(scores.values()), dtype=np.float64)
    with np.errstate(invalid="ignore"):
        values -= values.max(axis=0)
        np.exp(values, out=values)
        values /= values.sum(axis=0)
    return dict(zip(scores, values, strict=True))
