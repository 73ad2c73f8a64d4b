"""Segments: named row subsets defined by a metadata column, such as `sex=F` and `age<30`."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from mars_mlflow.comparison.reasons.bin_edges import MIN_ROWS, BinEdge, find_bin_edges, to_numeric
from mars_mlflow.data.expansion import count_copies
from mars_mlflow.data.groups import split_words
from mars_mlflow.data.labels import quote_names
from mars_mlflow.data.periods import encode_periods, format_periods
from mars_mlflow.data.predictions import Predictions
from mars_mlflow.errors import Fix, MarsError, Placeholder

type Columns = str | Iterable[str] | None
"""Column names. One string may list several, as in `"sex,age"`."""

MISSING, OTHER = "(missing)", "(other)"
FOLD = "fold"
MAX_CATEGORIES = 100
_MAX_DISCRETE_VALUES = 10
_BIN_COUNT = 4
_MAX_INFERRED_PERIODS = 36
_CALENDAR_NAME = re.compile(
    r"year|(?!.*\bper\b)(\w+ )*(week|wk|month|quarter|day|hour|period)"
    r"( ?of ?(year|month|day))?( ?(number|num|no|index))?"
)
"""The words of a column of period numbers, such as `order_week` but not `hours_per_week`."""


@dataclass(frozen=True, eq=False)
class Segment:
    name: str
    column: str
    rows: np.ndarray
    """Row indices, ascending."""


def has_features(predictions: Predictions) -> bool:
    """Test whether the metadata has any column other than the fold."""
    return predictions.test_set.metadata is not None and list(predictions.test_set.metadata) != [
        FOLD
    ]


def require_metadata(predictions: Predictions, *, for_folds: bool = False) -> pd.DataFrame:
    """Return the metadata, or raise a `MarsError` that explains how to pass it."""
    if predictions.test_set.metadata is None or not (for_folds or has_features(predictions)):
        raise MarsError(
            "The rows have no metadata. To add features or segments, ",
            Fix(data=Placeholder("TABLE")),
            ".",
        )
    return predictions.test_set.metadata


def parse_column_names(columns: Columns, known_columns: Iterable[str] = ()) -> list[str]:
    """Split `columns` at commas, except within a name in `known_columns`."""
    arguments = [columns] if isinstance(columns, str) else [] if columns is None else list(columns)
    known_columns = set(known_columns)
    parts = ([text] if text in known_columns else text.split(",") for text in map(str, arguments))
    return [
        name if name in known_columns else name.strip() for x in parts for name in x if name.strip()
    ]


def resolve_columns(predictions: Predictions, columns: Columns) -> tuple[str, ...]:
    """Return the distinct metadata columns that match `columns`, ignoring case."""
    if not (names := parse_column_names(columns)):
        return ()
    metadata = require_metadata(
        predictions, for_folds={name.casefold() for name in names} == {FOLD}
    )
    return match_columns(metadata.columns.tolist(), columns)


def match_columns(known_columns: list[str], columns: Columns) -> tuple[str, ...]:
    """Return the distinct `known_columns` that match `columns`, ignoring case."""
    by_casefold = {name.casefold(): name for name in known_columns}
    matches = []
    for name in parse_column_names(columns, known_columns):
        if name.casefold() not in by_casefold:
            raise MarsError(
                f'The metadata has no column "{name}". '
                f"Choose from {quote_names(known_columns, 30)}."
            )
        matches.append(name if name in known_columns else by_casefold[name.casefold()])
    return tuple(dict.fromkeys(matches))


def build_segments(predictions: Predictions, columns: Columns) -> list[Segment]:
    """Return the segments of each column, all with at least `MIN_ROWS` rows.

    Numbers are binned near their quartiles, dates by calendar period, and missing values form a
    segment. Rare values are pooled as `(other)`; if still too few, their rows are in no segment.
    """
    segments, test_set = [], predictions.test_set
    for name in resolve_columns(predictions, columns):
        column = require_metadata(predictions, for_folds=True)[name]
        weights = test_set.weights
        parts: Iterable[tuple[str, np.ndarray]]
        if predictions.has_segment_metadata:
            names = column.cat.categories.tolist()
            parts = zip(names, split_rows(column.cat.codes.to_numpy(), len(names)), strict=True)
        elif name == test_set.time_column and test_set.period:
            codes, starts = encode_periods(column, test_set.period)
            names = [f"={x}" for x in format_periods(starts, test_set.period)]
            copies = np.ones(len(codes), int) if test_set.counts is None else test_set.counts
            copies = copies if weights is None else copies * (weights > 0)
            parts = _pool_rare_values(column, codes, names, copies)
        elif weights is None:
            parts = _split_column(column)
        else:  # Minimum sizes and quartiles are those of the repeated rows of nonzero weight.
            sources = np.arange(len(column)).repeat(count_copies(predictions) * (weights > 0))
            parts = (
                (x, np.unique(sources[rows])) for x, rows in _split_column(column.iloc[sources])
            )
        segments += [Segment(name + condition, name, rows) for condition, rows in parts]
    return segments


def encode_frequent_values(column: pd.Series, limit: int) -> tuple[np.ndarray, list[str]]:
    """Return codes and names of the `limit` most frequent values with `MIN_ROWS` rows; else -1."""
    codes, values = pd.factorize(column)
    counts = np.bincount(codes + 1, minlength=len(values) + 1)[1:]
    common = np.flatnonzero(counts >= MIN_ROWS)
    common = common[values[common].argsort()]
    common = common[np.sort(np.argsort(-counts[common], kind="stable")[:limit])]
    lookup = np.full(len(values) + 1, -1)
    lookup[common] = np.arange(len(common))
    names = values[common].astype("str").tolist()
    if column.dtype.kind == "f":
        names = [str(value).removesuffix(".0") for value in values[common].to_numpy()]
    return lookup[codes], names


def is_continuous(column: pd.Series) -> bool:
    """Test whether `column` has numbers or dates with too many values to be categorical."""
    if column.dtype.kind not in "iufM":
        return False
    return (
        column.head(1000).nunique() > _MAX_DISCRETE_VALUES
        or column.nunique() > _MAX_DISCRETE_VALUES
    )


def _split_column(column: pd.Series) -> Iterator[tuple[str, np.ndarray]]:
    if not is_continuous(column) or _has_period_numbers(column):
        codes, values = encode_frequent_values(column, MAX_CATEGORIES)
        names = [f"={value}" for value in values]
    else:
        codes, names = _bin_dates(column) if column.dtype.kind == "M" else _bin_column(column)
    return _pool_rare_values(column, codes, names, np.ones(len(codes), int))


def _pool_rare_values(
    column: pd.Series, codes: np.ndarray, names: list[str], copies: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each segment's name and rows. `copies` is how many times each row occurs."""
    codes[column.isna().to_numpy()] = len(names)
    names = [*names, f"={MISSING}", f"={OTHER}"]
    is_rare = np.bincount(codes + 1, copies)[codes + 1] < MIN_ROWS
    codes[is_rare | (codes < 0)] = len(names) - 1
    codes[copies == 0] = -1
    for name, rows in zip(names, split_rows(codes, len(names)), strict=True):
        if copies[rows].sum() >= MIN_ROWS:
            yield name, rows


def split_rows(codes: np.ndarray, code_count: int) -> list[np.ndarray]:
    """Return the ascending row indices of each code in `range(code_count)`. -1 has none."""
    order = codes.astype(np.min_scalar_type(-code_count - 1)).argsort(kind="stable")  # Radix sort.
    return np.split(order, codes[order].searchsorted(np.arange(code_count)))[1:]


def _has_period_numbers(column: pd.Series) -> bool:
    return bool(
        _CALENDAR_NAME.fullmatch(" ".join(split_words(str(column.name))))
        and column.dtype.kind != "M"
        and column.nunique() <= MAX_CATEGORIES
        and (column.dropna() % 1 == 0).all()
    )


def _bin_dates(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Bin by the shortest calendar period that gives few segments, or else by ranges of periods."""
    max_count = np.clip(column.count() // (2 * MIN_ROWS), _BIN_COUNT, _MAX_INFERRED_PERIODS)
    for period, longer_period in pairwise(["day", "week", "month", "year", ""]):
        codes, starts = encode_periods(column, period)
        labels = format_periods(starts, period)
        if len(starts) == 1:  # No calendar boundary lies within one day.
            return _bin_column(column)
        if len(starts) <= max_count:
            return codes, [f"={label}" for label in labels]
        if not longer_period or len(encode_periods(starts.to_series(), longer_period)[1]) < 3:
            break
    quantiles = np.quantile(
        codes[codes >= 0], np.arange(1, _BIN_COUNT) / _BIN_COUNT, method="higher"
    )
    edges = np.unique(quantiles.clip(min=1)).astype(np.intp)
    return edges.searchsorted(codes, "right"), _name_bins([labels[edge] for edge in edges])


def _name_bins(edges: list[str]) -> list[str]:
    between = [f"=[{low}, {high})" for low, high in pairwise(edges)]
    return [f"<{edges[0]}", *between, f">={edges[-1]}"]


def find_segment_edges(column: pd.Series) -> tuple[list[BinEdge], list[str]]:
    """Return edges near the quartiles of `column`, and the condition of each bin."""
    edges = find_bin_edges(column, min(_BIN_COUNT, column.count() // (2 * MIN_ROWS) + 1))
    return edges, _name_bins([edge.text for edge in edges]) if edges else []


def _bin_column(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    edges, conditions = find_segment_edges(column)
    if not edges:
        return np.full(len(column), -1), []
    values = to_numeric(column)
    codes = np.array([edge.value for edge in edges], values.dtype).searchsorted(values, "right")
    return codes, conditions
