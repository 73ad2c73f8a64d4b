"""Aggregate queries on a prediction log, and the limits on what they return."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from mars_mlflow.data.ids import encode_ids
from mars_mlflow.engines.backends.engine import Engine, Frame
from mars_mlflow.engines.prediction_log import ID, TRUE, PredictionLog
from mars_mlflow.io.time_role import resolve_period
from mars_mlflow.options import TimeOptions

_SUMS_PER_QUERY = 400


@dataclass(frozen=True)
class Limits:
    """The maximum number of rows that each kind of query returns to the driver."""

    sample_rows: int = 200_000
    sample_values: int = 20_000_000
    """Of the sample's rows times its columns."""
    patterns: int = 200_000
    gate_cells: int = 1_000_000
    listed_rows: int = 100_000
    segment_values: int = 50_000
    histogram_bins: int = 1 << 19


class LogQueries:
    """Runs queries on one log, one at a time. All results on that log share it."""

    def __init__(self, log: PredictionLog, limits: Limits, options: TimeOptions) -> None:
        self.log, self.limits = log, limits
        self._lock = threading.RLock()
        self.period, self.time_column = resolve_period(options), log.time_column
        self.has_sample_weight = "sample_weight" in log.value_columns
        self.has_counts = "counts" in log.value_columns
        self.has_groups = "groups" in log.value_columns
        self.is_weighted = self.has_sample_weight or self.has_counts
        self.count = nw.col("counts") if self.has_counts else nw.lit(1, nw.Int64)
        self.weight = self.count * nw.col("sample_weight") if self.has_sample_weight else self.count

    @contextmanager
    def use_engine(self) -> Iterator[Engine]:
        """Wait for other threads' queries, and convert the engine's errors."""
        with self._lock, self.log.engine.convert_errors():
            yield self.log.engine

    def send(self, table: pa.Table) -> Frame:
        """Send a small `table` to the engine."""
        with self.use_engine() as engine:
            return engine.from_arrow(table)

    def collect_arrow(self, frame: Frame, limit: int) -> pa.Table:
        """Run `frame`, and return at most `limit` rows."""
        with self.use_engine() as engine:
            return engine.collect(frame, limit)

    def collect(self, frame: Frame, limit: int) -> pd.DataFrame:
        return self.collect_arrow(frame, limit).to_pandas(date_as_object=False)

    def collect_ids(self, mask: nw.Expr) -> pd.Index:
        """Return the lowest `limits.listed_rows` ids of the rows in `mask`, ascending."""
        frame = self.log.frame.filter(mask).select(ID).sort(ID)
        return encode_ids(self.collect(frame, self.limits.listed_rows)[ID]).rename(None)

    def sum_masks(
        self,
        masks: Sequence[nw.Expr],
        key: nw.Expr | None = None,
        key_count: int = 1,
        frame: Frame | None = None,
    ) -> np.ndarray:
        """Sum the weights in each mask, shape (key_count, masks).

        Args:
            masks: Boolean expressions, never null.
            key: An integer in [0, key_count) to group by. By default, all rows are one group.
            key_count: The number of values of `key`.
            frame: The log's frame, filtered or with more columns.
        """
        frame = self.log.frame if frame is None else frame
        frame = frame.with_columns(key=nw.col(TRUE) * 0 if key is None else key, total=self.weight)
        dtype = nw.Float64 if self.has_sample_weight else nw.Int64
        totals = np.zeros((key_count, len(masks)), float if self.has_sample_weight else np.int64)
        for batch in batched(range(len(masks)), _SUMS_PER_QUERY, strict=False):
            sums = {
                f"sum_{x}": (masks[x].cast(nw.Int64) * nw.col("total")).sum().cast(dtype)
                for x in batch
            }
            table = self.collect(frame.group_by("key").agg(**sums), key_count)
            totals[np.ix_(table["key"].to_numpy(np.intp), batch)] = table[list(sums)].to_numpy()
        return totals

    def join_lookup(self, frame: Frame, key: str, columns: Mapping[str, Any]) -> Frame:
        """Add the other `columns` to the rows of `frame` that match `key`, and drop the rest."""
        return frame.join(self.send(pa.table(dict(columns))), on=key)

    def add_group_keys(self, frame: Frame) -> tuple[Frame, list[str]]:
        """Return `frame` and the columns that identify a group. A row without one is its own."""
        singleton = nw.when(nw.col("groups").is_null()).then(nw.col(ID))
        return frame.with_columns(singleton=singleton), ["groups", "singleton"]

    @cached_property
    def group_statistics(self) -> tuple[int, int]:
        """The number of groups, and the row count of the largest."""
        frame, keys = self.add_group_keys(self.log.frame)
        sizes = frame.group_by(keys).agg(size=nw.len())
        totals = self.collect(sizes.select(count=nw.len(), largest=nw.col("size").max()), 1)
        return int(totals["count"][0]), int(totals["largest"][0])
