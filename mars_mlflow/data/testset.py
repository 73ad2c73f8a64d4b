"""Everything that is known about each test row, apart from the classifiers' outputs."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mars_mlflow.data.groups import Groups, detect_groups, encode_groups
from mars_mlflow.data.id_lookup import Indices
from mars_mlflow.data.sampling.design import SampleDesign
from mars_mlflow.data.weights import Weights, quantize_weights, validate_counts, validate_weights
from mars_mlflow.errors import MarsError

DEFAULT_WEIGHT_COLUMN = "sample_weight"
NO_GROUPS = "none"
"""The value of `group_column` that turns group detection off."""
NO_GROUP_CODE = -1
"""The group of every row in a run or an export for which group detection is off."""


@dataclass(frozen=True, eq=False, kw_only=True)
class RowColumns:
    """Per-row data from one source, in the order of `Alignment.ids`. None means not provided."""

    metadata: pd.DataFrame | None = None
    group_candidates: pd.DataFrame | None = None
    """Columns that may identify groups. Unlike `metadata`, they are never displayed."""
    group_columns: tuple[str, ...] | None = None
    """Columns of `metadata` that are known to identify groups."""
    fold_column: str | None = None
    """The column of `metadata` that holds the cross-validation fold."""
    sample_weight: pd.Series | None = None
    """Unvalidated, and named after its column. The index is ignored. Likewise the next three."""
    counts: pd.Series | None = None
    miss_cost: pd.Series | None = None
    groups: pd.Series | Literal[False] | None = None
    """False turns group detection off."""
    times: pd.Series | None = None
    """The parsed time column of the predictions' tables, before it is added to `metadata`."""
    time_column: str | None = None
    """The column of `metadata` that holds each row's time, as naive timestamps in UTC."""
    period: str | None = None
    """The calendar period of the trend: "day", "week" or "month"."""
    design: SampleDesign | None = None
    """Set if the rows are a labeled sample of a larger table."""
    notes: tuple[str, ...] = ()
    """How the source was read and joined."""

    def merge(self, other: Self) -> Self:
        """Combine two sources. Each field that `other` provides takes precedence."""
        values: dict[str, Any] = {
            x.name: getattr(self if getattr(other, x.name) is None else other, x.name)
            for x in fields(self)
        }
        values["notes"] = self.notes + other.notes
        return type(self)(**values)


@dataclass(frozen=True, eq=False)
class TestSet:
    """The rows that all classifiers are evaluated on. Built by `Alignment.build`."""

    __test__ = False  # Not a pytest class, despite its name.

    ids: pd.Index
    """Shape (rows,): int64 or text. Unique, except after `expand_counts`."""
    y_true: NDArray[np.signedinteger]
    """Shape (entries,): indices into `Predictions.classes`. Entries are rows, unless multilabel."""
    groups: Groups | None = None
    """None if the rows are independent."""
    metadata: pd.DataFrame | None = None
    """Features, text or segments, with one row per id and a `RangeIndex`."""
    group_columns: tuple[str, ...] = ()
    """See `RowColumns`, as for `fold_column`."""
    fold_column: str | None = None
    sample_weight: NDArray[np.float64] | None = None
    """Shape (rows,): how much of the population each row represents."""
    counts: NDArray[np.int64] | None = None
    """Shape (rows,): how many times each row occurs."""
    miss_cost: NDArray[np.float64] | None = None
    """Shape (rows,): the cost of a false negative on each row."""
    weight_column: str | None = None
    """The source of `sample_weight`: a column name, or else the keyword. Likewise the next two."""
    count_column: str | None = None
    miss_cost_column: str | None = None
    has_explicit_groups: bool = False
    """Whether `groups`, even if None, was specified rather than detected."""
    time_column: str | None = None
    """See `RowColumns`, as for `period`."""
    period: str | None = None
    design: SampleDesign | None = None
    """Set if the rows are a sample. `sample_weight` then includes its expansion factors."""

    @classmethod
    def build(cls, ids: pd.Index, y_true: NDArray[np.signedinteger], columns: RowColumns) -> Self:
        """Validate `columns`. Groups are detected in the metadata, or else in the candidates."""
        group_columns = columns.group_columns or ()
        if columns.groups is None:
            tables = (x for x in (columns.metadata, columns.group_candidates) if x is not None)
            groups = next(filter(None, (detect_groups(x, group_columns) for x in tables)), None)
        elif columns.groups is False or _has_no_groups(columns.groups):
            groups = None
        else:
            groups = encode_groups(columns.groups)
        values: dict[str, Any] = {"has_explicit_groups": columns.groups is not None}
        values |= {"time_column": columns.time_column, "period": columns.period}
        for parameter, name_field, validate in (
            ("sample_weight", "weight_column", validate_weights),
            ("counts", "count_column", validate_counts),
            ("miss_cost", "miss_cost_column", validate_weights),
        ):
            if (column := getattr(columns, parameter)) is not None:
                values[parameter] = validate(column, ids, parameter)
                values[name_field] = parameter if column.name is None else str(column.name)
        if (design := columns.design) and design.labeled_count < design.population_size:
            weights = values.get("sample_weight", 1) * values.pop("counts", 1)
            values |= {"design": design, "sample_weight": weights * design.expansion_factors}
            count_column = values.pop("count_column", None)
            values.setdefault("weight_column", count_column)
        test_set = cls(
            ids, y_true, groups, columns.metadata, group_columns, columns.fold_column, **values
        )
        if test_set.weights is not None and not test_set.total_weight:
            raise MarsError("sample_weight * counts is 0 in every row. One must be positive.")
        return test_set

    @cached_property
    def weights(self) -> Weights | None:
        """Shape (rows,): `sample_weight * counts`, as integers if there are only counts."""
        if self.sample_weight is None:
            return self.counts
        return quantize_weights(self.sample_weight * (1 if self.counts is None else self.counts))

    @cached_property
    def total_weight(self) -> float:
        """The sum of `weights`, or else the row count. An `int` without sample weights."""
        return len(self.ids) if self.weights is None else self.weights.sum().item()

    @property
    def population_weight(self) -> float:
        """`total_weight`, including the strata in which a sample has no label."""
        if self.design is None or self.design.covers_all_rows:
            return self.total_weight
        return sum(self.design.stratum_weights)

    @property
    def weighting(self) -> str:
        """A phrase such as `weighted by "w"`; empty without weights and counts."""
        names = [f'"{x}"' for x in (self.weight_column, self.count_column) if x is not None]
        return f"weighted by {' and '.join(names)}" if names else ""

    def take(self, rows: Indices) -> Self:
        """Return these rows of a single-label test set, in this order."""
        values: dict[str, Any] = {
            x.name: value[rows]
            for x in fields(self)
            if isinstance(value := getattr(self, x.name), np.ndarray | pd.Index)
        }
        if self.groups is not None:
            values["groups"] = replace(self.groups, codes=self.groups.codes[rows])
        if self.metadata is not None:
            values["metadata"] = self.metadata.iloc[rows].reset_index(drop=True)
        return replace(self, **values, design=None)  # The rows keep their weights.


def _has_no_groups(column: pd.Series) -> bool:
    return [str(x) for x in column.unique()[:2]] == [str(NO_GROUP_CODE)]
