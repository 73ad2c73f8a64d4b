"""Reduce a log to cells: one row per combination of labels, with its count.

Weights are kept exactly. A cell's count, sum of weights and sum of squared weights determine every
estimate and variance, and two rows with counts can have the same three moments.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import narwhals as nw
import numpy as np
import pandas as pd

from mars_mlflow.data.groups import Groups
from mars_mlflow.data.predictions import Predictions
from mars_mlflow.data.testset import TestSet
from mars_mlflow.engines.aggregation.log_queries import LogQueries
from mars_mlflow.engines.backends.engine import Frame
from mars_mlflow.engines.prediction_log import TRUE

COST = "cost"
_PROFILE_KEYS = ["profile_1", "profile_2"]
_HASH_RANGE = 2.0**40
_SIGNATURE_RESOLUTION = 2.0**24
"""Sums of weights count as equal if their logarithms differ by less than its inverse."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Cells(Predictions):
    """Aggregated rows, without scores. `ids` are cell indices, and are never shown."""

    abstention_row_counts: np.ndarray

    has_segment_metadata: ClassVar[bool] = True

    @cached_property
    def abstentions(self) -> np.ndarray:
        return self.abstention_row_counts


def collect_cells(
    queries: LogQueries,
    members: Sequence[int],
    limit: int,
    *,
    frame: Frame | None = None,
    segments: Mapping[str, tuple[str, Sequence[str]]] | None = None,
    has_costs: bool = False,
    has_groups: bool = False,
) -> Cells | None:
    """Group by the true label and the predictions of `members`; None beyond `limit` cells.

    Args:
        queries: The log.
        members: Indices of classifiers.
        limit: The maximum number of cells.
        frame: The log's frame, with the columns that `segments` and `has_costs` refer to.
        segments: Metadata column to a column of codes, and the condition of each code.
        has_costs: Whether to keep the miss costs in the column `COST`.
        has_groups: Whether to keep one group for each distinct profile, with its multiplicity.
    """
    log, segments = queries.log, segments or {}
    frame = log.frame if frame is None else frame
    columns = [log.prediction_columns[x] for x in members]
    keys = [TRUE, *columns, *(column for column, _ in segments.values())]
    variable = "sample_weight" if queries.has_sample_weight else COST if has_costs else None
    terms = {"rows": nw.lit(1, nw.Int64), "n": queries.count}
    if has_costs and variable != COST:  # Two rows cannot match the moments of two variables.
        keys.append(COST)
    if variable:
        value = nw.col(variable)
        frame, keys = frame.with_columns(is_zero=value == 0), [*keys, "is_zero"]
        terms |= {"total": queries.count * value, "squares": queries.count * value * value}
    frame = frame.with_columns(**terms)
    sums = [nw.col(x).sum().cast(nw.Int64 if x in ("rows", "n") else nw.Float64) for x in terms]
    if has_groups:
        frame = _add_profiles(queries, frame, keys, sums, ["n", "total"] if variable else ["n"])
        keys, sums = [*_PROFILE_KEYS, *keys], [*sums, nw.len().alias("multiplicity")]
    table = queries.collect(frame.group_by(keys).agg(*sums), limit + 1)
    if len(table) > limit:
        return None

    table = table.sort_values(keys, ignore_index=True)
    abstentions = (table[columns] < 0).to_numpy().T @ table["rows"].to_numpy()
    if variable:
        table = _match_moments(table, variable)
    metadata = {
        name: pd.Categorical.from_codes(table[column], pd.Index(conditions))
        for name, (column, conditions) in segments.items()
    }
    code_type = np.min_scalar_type(-len(log.classes) - 1)
    test_set = TestSet(
        pd.RangeIndex(len(table)),
        table[TRUE].to_numpy(code_type),
        _build_groups(table, log.value_columns["groups"]) if has_groups else None,
        pd.DataFrame(metadata) if metadata else None,
        sample_weight=table["sample_weight"].to_numpy() if queries.has_sample_weight else None,
        counts=table["n"].to_numpy(),
        miss_cost=table[COST].to_numpy() if has_costs else None,
        weight_column=log.value_columns.get("sample_weight"),
        count_column=log.value_columns.get("counts"),
        miss_cost_column=log.value_columns.get("miss_cost"),
    )
    return Cells(
        test_set,
        log.classes,
        tuple(log.names[x] for x in members),
        tuple(log.families[x] for x in members),
        np.ascontiguousarray(table[columns].to_numpy(code_type).T),
        {},
        log.provenance,
        abstention_row_counts=abstentions,
    )


def couple_marginals(parts: Sequence[Cells]) -> Cells:
    """Join the cells of single classifiers, keeping each one's confusion matrix.

    This is the comonotone coupling: the joint counts are not those of the log.
    """
    first = parts[0]
    ends = [np.cumsum(np.asarray(x.test_set.weights)) for x in parts]
    edges = np.unique(np.concatenate([[0], *ends]))
    # The sums of float weights differ by rounding, which would leave slivers between classes.
    edges = edges[np.diff(edges, prepend=-np.inf) > 1e-13 * edges[-1]]
    weights, centers = np.diff(edges), (edges[1:] + edges[:-1]) / 2
    rows = [x.searchsorted(centers) for x in ends]
    is_count = first.test_set.sample_weight is None
    test_set = replace(
        first.test_set.take(rows[0]),
        ids=pd.RangeIndex(len(weights)),
        counts=weights if is_count else None,
        sample_weight=None if is_count else weights,
    )
    return replace(
        first,
        test_set=test_set,
        names=tuple(x.names[0] for x in parts),
        families=tuple(x.families[0] for x in parts),
        y_pred=np.stack([x.y_pred[0, indices] for x, indices in zip(parts, rows, strict=True)]),
        abstention_row_counts=np.concatenate([x.abstentions for x in parts]),
    )


def _add_profiles(
    queries: LogQueries, frame: Frame, keys: list[str], sums: list[nw.Expr], totals: list[str]
) -> Frame:
    """Return a row per group and cell, with an 80-bit hash of all the `totals` of its group."""
    frame, group_keys = queries.add_group_keys(frame)
    frame = frame.group_by(*group_keys, *keys).agg(*sums)
    signatures = {
        f"{x}_signature": ((nw.col(x) + 1e-300).log() * _SIGNATURE_RESOLUTION).floor()
        for x in totals
    }
    add_uniform = queries.log.engine.add_uniform
    frame = add_uniform(frame.with_columns(**signatures), "entry", [*keys, *signatures])
    for seed, name in enumerate(_PROFILE_KEYS, 1):
        frame = add_uniform(frame, name, ["entry"], seed)
    return frame.with_columns(
        (nw.col(x) * _HASH_RANGE).cast(nw.Int64).sum().over(group_keys).cast(nw.Int64)
        for x in _PROFILE_KEYS
    )


def _build_groups(table: pd.DataFrame, column: str) -> Groups:
    profiles = table.groupby(_PROFILE_KEYS)
    multiplicities = profiles["multiplicity"].max().to_numpy()
    return Groups(column, profiles.ngroup().to_numpy(), multiplicities=multiplicities)


def _match_moments(table: pd.DataFrame, variable: str) -> pd.DataFrame:
    """Split each cell into one high value of `variable` and `n - 1` copies of a low one."""
    counts = table["n"].to_numpy()
    mean, mean_square = (table[x].to_numpy() / counts.clip(min=1) for x in ("total", "squares"))
    std, root = np.sqrt((mean_square - mean**2).clip(min=0)), np.sqrt((counts - 1).clip(min=1))
    is_split = (counts > 1) & (std > 1e-7 * mean)  # Less is the rounding error of equal values.
    std = std * is_split
    low = table.assign(
        **{variable: np.maximum(mean - std / root, 1e-9 * mean)}, n=counts - is_split
    )
    high = table.assign(**{variable: mean + std * root}, n=1)
    return pd.concat([low, high[is_split]]).sort_index(kind="stable", ignore_index=True)
