"""Conditions on a metadata column: `age < 30`, `region = north` or `income is missing`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mars_mlflow.comparison.reasons.bin_edges import MIN_ROWS, find_bin_edges, to_numeric
from mars_mlflow.comparison.reasons.segments import encode_frequent_values, is_continuous
from mars_mlflow.data.predictions import Mask

_BIN_COUNT = 10
_FINE_BIN_COUNT = 100
MAX_VALUES = 30
_NEGATION_WEIGHT = 0.25
"""The prior weight of `!=` relative to `=`, low so that testing it costs little power."""


@dataclass(frozen=True, eq=False)
class Condition:
    column: str
    predicate_text: str
    values: np.ndarray
    """The column's numeric encoding, for each searched row."""
    operator: Callable[[np.ndarray, float], Mask]
    operand: float
    weight: float = 1

    @property
    def is_threshold(self) -> bool:
        return self.operator in (np.less, np.greater_equal)

    def to_mask(self, rows: np.ndarray | slice = slice(None)) -> Mask:
        return self.operator(self.values[rows], self.operand)

    def __str__(self) -> str:
        return f"{self.column} {self.predicate_text}"


def build_conditions(metadata: pd.DataFrame, rows: np.ndarray) -> list[Condition]:
    """Return the candidate conditions on `rows`, with prior weights that sum to 1.

    Each column has the same total weight, so high cardinality gives it no advantage.
    """
    by_column = [
        list(_generate_conditions(str(name), values, rows)) for name, values in metadata.items()
    ]
    by_column = [conditions for conditions in by_column if conditions]
    weighted = []
    for conditions in by_column:
        total = len(by_column) * sum(condition.weight for condition in conditions)
        weighted += [replace(x, weight=x.weight / total) for x in conditions]
    return weighted


def refine_threshold(
    condition: Condition, metadata: pd.DataFrame, rows: np.ndarray
) -> list[Condition]:
    """Return variants of a threshold `condition` on a finer grid; [] for other conditions."""
    if not condition.is_threshold:
        return []
    thresholds = _generate_thresholds(
        condition.column, metadata[condition.column], rows, _FINE_BIN_COUNT
    )
    return [other for other in thresholds if other.operator is condition.operator]


def _generate_conditions(name: str, column: pd.Series, rows: np.ndarray) -> Iterator[Condition]:
    is_missing = column.isna().to_numpy()[rows]
    if MIN_ROWS <= is_missing.sum() < len(rows):
        yield Condition(name, "is missing", is_missing, np.equal, 1)
        yield Condition(name, "is not missing", is_missing, np.equal, 0, _NEGATION_WEIGHT)
    if not is_continuous(column):
        codes, values = encode_frequent_values(column.iloc[rows], MAX_VALUES)
        has_many_values = len(values) > 2 or ((codes < 0) & ~is_missing).sum() >= MIN_ROWS
        numbers = np.where(is_missing, np.nan, codes)
        for code, value in enumerate(values):
            if (codes != code).any():
                yield Condition(name, f"= {value}", numbers, np.equal, code)
            if has_many_values:
                yield Condition(name, f"!= {value}", numbers, _is_different, code, _NEGATION_WEIGHT)
        if not has_many_values or column.dtype.kind not in "iufM":
            return
    yield from _generate_thresholds(name, column, rows, _BIN_COUNT)


def _generate_thresholds(
    name: str, column: pd.Series, rows: np.ndarray, bin_count: int
) -> Iterator[Condition]:
    numbers = to_numeric(column)[rows]
    # This tolerance makes every round number a candidate; real thresholds tend to be round.
    for edge in find_bin_edges(column, bin_count, tolerance=0.5 / bin_count, rows=rows):
        yield Condition(name, f"< {edge.text}", numbers, np.less, edge.value)
        yield Condition(name, f">= {edge.text}", numbers, np.greater_equal, edge.value)


def _is_different(values: np.ndarray, operand: float) -> Mask:
    return (values != operand) & ~np.isnan(values)
