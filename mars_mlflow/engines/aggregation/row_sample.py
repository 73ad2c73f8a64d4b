"""Fetch a bounded number of a log's rows: selected ones, or a weighted sample."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd

from mars_mlflow.data.expansion import allocate_sampling_rates
from mars_mlflow.data.groups import encode_groups
from mars_mlflow.data.ids import encode_ids
from mars_mlflow.data.predictions import Predictions
from mars_mlflow.data.testset import TestSet
from mars_mlflow.engines.aggregation.log_queries import LogQueries
from mars_mlflow.engines.aggregation.outcomes import build_union
from mars_mlflow.engines.backends.engine import Frame
from mars_mlflow.engines.prediction_log import ID, TRUE
from mars_mlflow.io.metadata_types import convert_metadata_types

_MIN_SAMPLED_GROUPS = 200
"""Groups are sampled whole if the sample has room for this many of the largest."""


class RowSample(NamedTuple):
    predictions: Predictions
    """Their sample weights sum to each stratum's total weight in the log."""
    source_weights: np.ndarray | None
    """The weights that the rows have in the log."""
    segment_codes: list[np.ndarray]


def get_sample_size(queries: LogQueries) -> int:
    """Return the expected number of rows in the sample."""
    log, limits = queries.log, queries.limits
    score_count = sum(map(len, log.score_columns.values()))
    column_count = len(log.names) + score_count + len(log.metadata_columns)
    return min(limits.sample_rows, limits.sample_values // column_count)


def collect_rows(
    queries: LogQueries, frame: Frame, limit: int, *, has_details: bool = True
) -> Predictions:
    """Return the `limit` rows with the lowest ids; with `has_details`, scores and metadata too."""
    log = queries.log
    if not has_details:
        frame = frame.select(ID, TRUE, *log.prediction_columns, *log.value_columns)
    return _to_predictions(queries, queries.collect(frame.sort(ID), limit), has_details)


def draw_row_sample(
    queries: LogQueries, frame: Frame, code_columns: Sequence[str], patterns: Predictions | None
) -> RowSample:
    """Draw a Poisson sample by a hash of the id or the group, in proportion to the weights.

    A stratum is a true class, with or without any wrong prediction. Small strata are kept whole.
    `patterns`, the cells of all classifiers, saves the query for the strata's weights.
    """
    log, sample_size = queries.log, get_sample_size(queries)
    has_error = build_union(nw.col(x) != nw.col(TRUE) for x in log.prediction_columns)
    stratum = nw.col(TRUE).cast(nw.Int64) * 2 + has_error.cast(nw.Int64)
    frame, stratum_count = frame.with_columns(stratum=stratum), 2 * len(log.classes)
    if patterns is None or queries.is_weighted:
        sums = frame.with_columns(total=queries.weight).filter(nw.col("total") > 0)
        sums = sums.group_by("stratum").agg(nw.col("total").sum().cast(nw.Float64), rows=nw.len())
        table = queries.collect(sums, stratum_count)
        totals, sizes = (
            np.bincount(table.stratum, table[x], stratum_count) for x in ("total", "rows")
        )
    else:
        strata = 2 * patterns.y_true.astype(int) + (patterns.y_pred != patterns.y_true).any(axis=0)
        totals = sizes = np.bincount(strata, patterns.entry_weights, stratum_count)
    rates = allocate_sampling_rates(sizes, sample_size)
    scales = np.where(rates < 1, rates * sizes / np.where(totals, totals, 1), 1e200)

    keys = [ID]
    if queries.has_groups and queries.group_statistics[1] * _MIN_SAMPLED_GROUPS <= sample_size:
        frame, keys = queries.add_group_keys(frame)
    frame = queries.join_lookup(
        frame, "stratum", {"stratum": np.arange(stratum_count), "scale": scales}
    )
    frame = log.engine.add_uniform(frame, "uniform", keys)
    frame = frame.filter(nw.col("uniform") < nw.col("scale") * queries.weight)
    # Twice the expected size is over ten standard deviations above it.
    table = queries.collect(frame, 2 * sample_size + 100).sort_values(ID, ignore_index=True)

    rows, strata = _to_predictions(queries, table), table["stratum"].to_numpy()
    source_weights = rows.test_set.weights
    weights = np.maximum(1 if source_weights is None else source_weights, 1 / scales[strata])
    weights *= totals[strata] / np.bincount(strata, weights)[strata]
    # The copies of a row enter the sample together, so they are not independent rows.
    test_set = replace(rows.test_set, sample_weight=weights, counts=None)
    return RowSample(
        replace(rows, test_set=test_set),
        source_weights,
        [table[x].to_numpy() for x in code_columns],
    )


def _to_predictions(
    queries: LogQueries, table: pd.DataFrame, has_details: bool = True
) -> Predictions:
    log = queries.log
    names, code_type = log.value_columns, np.min_scalar_type(-len(log.classes) - 1)
    values = {role: table[role].to_numpy() for role in names if role != "groups"}
    metadata, time_column = None, queries.time_column if has_details else None
    if has_details and log.metadata_columns:
        columns = pd.DataFrame({name: table[x] for name, x in log.metadata_columns.items()})
        metadata = convert_metadata_types(columns)
    test_set = TestSet(
        encode_ids(table[ID]).rename(None),
        table[TRUE].to_numpy(code_type),
        encode_groups(table["groups"].rename(names["groups"])) if "groups" in names else None,
        metadata,
        weight_column=names.get("sample_weight"),
        count_column=names.get("counts"),
        miss_cost_column=names.get("miss_cost"),
        has_explicit_groups=log.has_explicit_groups,
        time_column=time_column,
        period=time_column and queries.period,
        **values,
    )
    scores = {
        name: {label: table[x].to_numpy(float) for label, x in columns.items()}
        for name, columns in log.score_columns.items()
        if has_details
    }
    y_pred = np.stack([table[x].to_numpy(code_type) for x in log.prediction_columns])
    return Predictions(
        test_set, log.classes, log.names, log.families, y_pred, scores, log.provenance
    )
