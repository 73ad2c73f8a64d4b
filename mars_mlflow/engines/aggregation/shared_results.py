"""The query results that every comparison of one log shares, whatever its positive class."""

from collections.abc import Sequence
from functools import cached_property

import pandas as pd

from mars_mlflow.comparison.reasons.segments import Columns, match_columns, parse_column_names
from mars_mlflow.engines.aggregation.cells import Cells, collect_cells, couple_marginals
from mars_mlflow.engines.aggregation.log_queries import LogQueries
from mars_mlflow.engines.aggregation.row_sample import RowSample, draw_row_sample
from mars_mlflow.engines.aggregation.segments import (
    ColumnValues,
    Segmentation,
    collect_column_values,
)
from mars_mlflow.engines.backends.engine import Frame
from mars_mlflow.errors import Fix, MarsError, Placeholder

MAX_PAIRED_CLASSIFIERS = 200


class SharedResults:
    """A log's cells, segments and sample. Each is queried once, on first use."""

    def __init__(self, queries: LogQueries, by: Columns) -> None:
        self.queries = queries
        time_columns = [queries.time_column] if queries.time_column else []
        self.segment_by = tuple(dict.fromkeys([*self.resolve_columns(by), *time_columns]))
        self._values: dict[str, ColumnValues] = {}
        self._segmentations: dict[str, Segmentation] = {}

    @cached_property
    def patterns(self) -> Cells | None:
        """The cells of all classifiers; None if there are too many."""
        members = range(len(self.queries.log.names))
        return collect_cells(self.queries, members, self.queries.limits.patterns)

    @cached_property
    def cells(self) -> Cells:
        """`patterns`, or else cells in which only single classifiers' counts are the log's."""
        if self.patterns is not None:
            return self.patterns
        limits, count = self.queries.limits, len(self.queries.log.names)
        if count > MAX_PAIRED_CLASSIFIERS:
            raise MarsError(
                f"The log has over {limits.patterns:,} patterns of predictions, so it is counted "
                f"by pair, for at most {MAX_PAIRED_CLASSIFIERS} classifiers; got {count:,}. "
                "Name fewer classifiers."
            )
        parts = [collect_cells(self.queries, [x], limits.gate_cells) for x in range(count)]
        if None in parts:
            raise MarsError(
                f"A classifier has over {limits.gate_cells:,} pairs of a true and a predicted "
                "label, the limit for a log. Check that its column holds class labels."
            )
        return couple_marginals([x for x in parts if x])

    @cached_property
    def sample(self) -> RowSample:
        """The sample, with the code of each row's segment in each of `segment_by`."""
        frame, segments = self.add_segment_codes(self.segment_by)
        code_columns = [column for column, _ in segments.values()]
        return draw_row_sample(self.queries, frame, code_columns, self.patterns)

    @cached_property
    def periods(self) -> tuple[Segmentation, pd.DatetimeIndex]:
        return self._get_values(str(self.queries.time_column)).to_periods()

    def resolve_columns(self, columns: Columns) -> tuple[str, ...]:
        """Return the metadata columns that match `columns`."""
        known_columns = list(self.queries.log.metadata_columns)
        known_keys = {x.casefold() for x in known_columns}
        for name in parse_column_names(columns, known_columns):
            if name.casefold() not in known_keys:
                raise MarsError(
                    f'Column "{name}" was not read from the log. To read it, ',
                    Fix(by=name),
                    " to the comparison; if it is in another table, also ",
                    Fix(data=Placeholder("TABLE")),
                    ".",
                )
        return match_columns(known_columns, columns)

    def get_segmentation(self, name: str) -> Segmentation:
        if name not in self._segmentations:
            self._segmentations[name] = self._get_values(name).to_segmentation()
        return self._segmentations[name]

    def add_segment_codes(
        self, names: Sequence[str]
    ) -> tuple[Frame, dict[str, tuple[str, Sequence[str]]]]:
        """Return the log's frame with codes, and each name's column of codes and conditions."""
        frame, segments = self.queries.log.frame, {}
        for index, name in enumerate(names):
            segmentation = self.get_segmentation(name)
            frame = segmentation.add_codes(frame, f"segment_{index}")
            segments[name] = f"segment_{index}", segmentation.conditions
        return frame, segments

    def _get_values(self, name: str) -> ColumnValues:
        if name not in self._values:
            self._values[name] = collect_column_values(self.queries, name)
        return self._values[name]
