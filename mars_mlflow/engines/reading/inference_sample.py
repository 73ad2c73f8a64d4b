"""The rows on which the in-memory rules decide for a whole table.

A systematic sample is extended by an example of everything that could change a decision or raise an
error: each rare label, a missing value, a score outside [0, 1].
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from mars_mlflow.data.labels import MAX_CLASSES
from mars_mlflow.engines.backends.engine import ROW, Engine, Frame
from mars_mlflow.engines.queries import (
    COUNT,
    compute_scalars,
    count_values,
    count_where,
    is_any_of,
)
from mars_mlflow.errors import MarsError
from mars_mlflow.io.formats.files import prefix_errors

SAMPLE_ROW_COUNT = 20_000
_MAX_SAMPLE_VALUES = 4_000_000
_BLOCK_COUNT = 32
_MAX_PATTERNS = 4_096
_MAX_EXAMPLES_PER_VALUE = 100
_EXAMPLES_PER_COLUMN = 2_000


class InferenceSample:
    def __init__(self, engine: Engine, frame: Frame, row_count: int) -> None:
        """Draw evenly spaced blocks of rows, between which a file's pages can be skipped."""
        self.engine, self.frame, self.row_count = engine, frame, row_count
        size = min(SAMPLE_ROW_COUNT, max(_MAX_SAMPLE_VALUES // len(frame.columns), 1_000))
        block_size = max(size // _BLOCK_COUNT, 1)
        stride = block_size * -(-row_count // size)
        rows = engine.collect(frame.filter(nw.col(ROW) % stride < block_size), 2 * size)
        self.rows = (rows if len(rows) else engine.collect(frame, size)).sort_by(ROW)
        self.value_counts: dict[str, pa.Table] = {}
        """From `count_values`, for the columns that `add_rare_values` was called for."""

    @property
    def is_complete(self) -> bool:
        return len(self.rows) == self.row_count

    def add_rows(self, frame: Frame, limit: int) -> bool:
        """Add at most `limit` rows of `frame`. Return whether any is new."""
        if self.is_complete:
            return False
        new_rows = self.engine.collect(frame.select(self.rows.column_names), limit)
        rows = pa.concat_tables([self.rows, new_rows], promote_options="permissive")
        previous_count = len(self.rows)
        self.rows = rows.take(np.unique(rows[ROW].to_numpy(), return_index=True)[1])
        return len(self.rows) > previous_count

    def add_examples(
        self, conditions: Sequence[nw.Expr], steps: Sequence[Sequence[nw.Expr]] = ()
    ) -> bool:
        """Add a row for each condition that only other rows satisfy. Return whether any is new.

        The conditions may use the columns that `steps` add.
        """
        if self.is_complete or not conditions:
            return False
        rows = apply_steps(nw.from_native(self.rows), steps)
        unmet = [x for x in conditions if rows.filter(x).is_empty()]
        frame = apply_steps(self.frame, steps)
        counts = compute_scalars(self.engine, frame, *map(count_where, unmet)) if unmet else []
        results = [
            self.add_rows(frame.filter(x), 1) for x, n in zip(unmet, counts, strict=True) if n
        ]
        return any(results)

    def add_rare_values(
        self, columns: Sequence[str], source_counts: Mapping[str, pa.Table] = {}
    ) -> bool:
        """Add rows until each value of `columns` has several. Return whether any is new.

        `source_counts` are from before a join. They save a scan if it dropped no row.
        """
        columns = [x for x in dict.fromkeys(columns) if x not in self.value_counts]
        if self.is_complete:
            self.value_counts |= {x: self._count_sample_values(x) for x in columns}
            return False
        for column, counts in source_counts.items():
            if column in columns and counts[COUNT].to_numpy().sum() == self.row_count:
                self.value_counts[column] = counts
        for batch in self._batch_columns([x for x in columns if x not in self.value_counts]):
            self.value_counts |= count_values(self.engine, self.frame, batch)
        return any(list(map(self._add_rare_rows, columns)))

    def get_series(self, column: str, name: str | None = None) -> pd.Series:
        return self.rows[column].to_pandas().rename(name)

    @contextmanager
    def explain_errors(self, title: str | None) -> Iterator[None]:
        """Add `title` to the errors of the in-memory rules, and say what their counts are of."""
        try:
            with prefix_errors(title):
                yield
        except MarsError as error:
            if not self.is_complete and re.search(r"\d rows|data row \d", str(error)):
                error.args += (f" (Row counts refer to a sample of the {self.row_count:,} rows.)",)
            raise

    def _batch_columns(self, columns: Sequence[str]) -> list[list[str]]:
        """Return the columns that have few enough combinations of values to share a scan."""
        batches: list[list[str]] = []
        pattern_count = _MAX_PATTERNS
        for column in columns:
            value_count = max(len(self.rows[column].unique()), 2)
            if (pattern_count := pattern_count * value_count) > _MAX_PATTERNS:
                batches.append([])
                pattern_count = value_count
            batches[-1].append(column)
        return batches

    def _count_sample_values(self, column: str) -> pa.Table:
        counts = self.rows.group_by(column).aggregate([([], "count_all")])
        return counts.select([column, "count_all"]).rename_columns([column, COUNT])

    def _add_rare_rows(self, column: str) -> bool:
        totals = to_dict(self.value_counts[column])
        if len(totals) > MAX_CLASSES:
            return False
        sampled = to_dict(self._count_sample_values(column))
        # With two or more, a value that occurs once in the sample does so in the table.
        quota = min(max(_EXAMPLES_PER_COLUMN // len(totals), 2), _MAX_EXAMPLES_PER_VALUE)
        rare = [x for x, total in totals.items() if sampled.get(x, 0) < min(total, quota // 10 + 2)]
        if not rare:
            return False
        is_first = nw.col(ROW).rank("ordinal").over(column) <= quota
        frame = self.frame.filter(is_any_of(column, rare)).with_columns(is_first=is_first)
        return self.add_rows(frame.filter(nw.col("is_first")), quota * len(rare))


def apply_steps[F: (Frame, nw.DataFrame)](frame: F, steps: Sequence[Sequence[nw.Expr]]) -> F:
    """Add the columns of each step in turn."""
    for step in filter(None, steps):
        frame = frame.with_columns(*step)
    return frame


def to_dict(table: pa.Table) -> dict[object, int]:
    """Return the second column of `table` by its first."""
    return dict(zip(table[0].to_pylist(), table[1].to_pylist(), strict=True))
