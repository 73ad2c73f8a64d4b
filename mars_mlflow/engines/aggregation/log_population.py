"""A log as the `Population` of a label sample: counts of its patterns, and a few single rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from mars_mlflow.data.id_lookup import Indices
from mars_mlflow.data.sampling.hashing import ID_SUFFIX_SIZE, compute_checksum_terms
from mars_mlflow.data.sampling.population import Population
from mars_mlflow.data.sampling.strata import Strata
from mars_mlflow.engines.aggregation.log_queries import LogQueries
from mars_mlflow.engines.backends.engine import Engine, Frame
from mars_mlflow.engines.backends.part_files import UnsupportedInputError
from mars_mlflow.engines.prediction_log import ID
from mars_mlflow.engines.queries import COUNT

MAX_PATTERNS = 200_000
_INDEX = "id_index"


@dataclass(frozen=True, eq=False, kw_only=True)
class LogPopulation(Population):
    """It has no scores, so its strata have no score bins. `weights` is never None."""

    queries: LogQueries
    totals: pd.DataFrame
    """The aggregates of each entry."""

    @classmethod
    def from_log(cls, queries: LogQueries, ids: pd.Index) -> Self:
        """Aggregate the log. Those of `ids` that it has remain single rows, in this order."""
        log, (frame, ids) = queries.log, _join_ids(queries, ids)
        if frame.collect_schema()[ID] == nw.String:
            frame = log.engine.decode_suffix(frame, ID, "number", ID_SUFFIX_SIZE)
        else:
            frame = frame.with_columns(number=nw.col(ID).abs())
        weight = queries.weight.cast(nw.Float64)
        term = compute_checksum_terms(nw.col("number")).cast(nw.Float64)
        frame = frame.with_columns(term=term, weight=weight, square=weight * weight)
        keys, sums = [_INDEX, *log.prediction_columns], nw.col("term", "weight", "square").sum()
        totals = count_patterns(log.engine, frame, keys, sums, single_row_count=len(ids))
        return cls(
            ids[totals[_INDEX].dropna().to_numpy(np.intp)],
            log.classes,
            log.names,
            totals[keys[1:]].to_numpy(np.int16).T,
            weights=totals["weight"].to_numpy(),
            row_counts=totals[COUNT].to_numpy(),
            queries=queries,
            totals=totals,
        )

    def sum_squared_weights(self, entries: Indices) -> float:
        return self.totals["square"].to_numpy()[entries].sum()

    def sum_checksum_terms(self) -> np.ndarray:
        return self.totals["term"].to_numpy()

    def load_rows(self, strata: Strata, counts: Indices, seed: int) -> Self:
        """Add a Bernoulli sample of each stratum. It is too small with probability under 1e-13."""
        log, expected_counts = self.queries.log, (counts + 10 * np.sqrt(counts) + 30) * (counts > 0)
        rates = (expected_counts / strata.sizes.clip(min=1))[strata.row_blocks]
        keys = list(log.prediction_columns)
        lookup = self.totals[keys].assign(rate=rates)[len(self.ids) :]
        frame = log.frame.join(self.queries.send(pa.table(dict(lookup.items()))), on=keys)
        frame = log.engine.add_uniform(frame, "uniform", [ID], seed % 2**31)
        frame = frame.filter(nw.col("uniform") < nw.col("rate")).select(ID)
        ids = self.queries.collect(frame, int(2 * expected_counts.sum()))[ID].sort_values()
        return self.from_log(self.queries, self.ids.append(pd.Index(ids)))


def select_rows(queries: LogQueries, ids: pd.Index) -> Frame:
    """Return the log's rows that have one of `ids`."""
    return _join_ids(queries, ids)[0].filter(~nw.col(_INDEX).is_null())


def count_patterns(
    engine: Engine, frame: Frame, keys: Sequence[str], *sums: nw.Expr, single_row_count: int = 0
) -> pd.DataFrame:
    """Return `COUNT` and `sums` for each combination of `keys`, sorted with nulls last."""
    limit = MAX_PATTERNS + single_row_count
    table = engine.collect(frame.group_by(keys).agg(nw.len().alias(COUNT), *sums), limit + 1)
    if len(table) > limit:
        raise UnsupportedInputError.build(
            f"over {MAX_PATTERNS:,} patterns of predictions unless every row has a true label",
            "Select fewer classifiers",
        )
    return table.sort_by([(x, "ascending") for x in keys]).to_pandas()


def _join_ids(queries: LogQueries, ids: pd.Index) -> tuple[Frame, pd.Index]:
    """Return the log with each row's index into the distinct `ids` or null, and those ids."""
    log, frame, key, ids = queries.log, queries.log.frame, nw.col(ID), ids.dropna().unique()
    if not (log.provenance.has_ids or log.engine.has_row_order):
        raise UnsupportedInputError.build("a sample of rows without ids", "Add an id column")
    if frame.collect_schema()[ID] == nw.String or ids.dtype != np.int64:
        key, ids = key.cast(nw.String), ids.astype("str")
    if ids.empty:
        return frame.with_columns(nw.lit(None, nw.Int64).alias(_INDEX)), ids
    lookup = queries.send(pa.table({"id_key": ids.array, _INDEX: np.arange(len(ids))}))
    return frame.with_columns(id_key=key).join(lookup, on="id_key", how="left"), ids
